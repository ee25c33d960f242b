"""Builds the listwise training set: for each past question, a list of members and their labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from threadwise.progress import track_progress
from threadwise.rankers.default.features import FEATURE_NAMES, compute_features
from threadwise.rankers.default.retrieval import RERANK_CANDIDATE_COUNT, compute_retrieval_scores
from threadwise.records import Thread
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.history import History
from threadwise.routing.ranker import TrainingContext
from threadwise.routing.targets import Target, iterate_threads
from threadwise.timestamps import DAY_SECONDS

MAX_QUESTION_COUNT = 12_000  # The newest are used. Older ones add time but no accuracy.
# Members below the rerank candidates are split into strata, each represented by one sample.
STRATUM_COUNT = 12
LIST_LENGTH = RERANK_CANDIDATE_COUNT + STRATUM_COUNT
NEWCOMER_INDEX = LIST_LENGTH  # The label index of a member who had never answered.

# Some questions see a stale history, as they do for users of a quarterly dump.
STALE_HISTORY_PROBABILITY = 0.25
MAX_STALENESS_SECONDS = 730 * DAY_SECONDS
FORUM_AGE_DIVISOR = 3  # Staleness is also limited to the forum's age divided by this.
# Some questions lose their tags, body or asker, as when a user types only a title.
FIELD_DROPOUT_PROBABILITY = 0.15
FIELD_KEEP_PROBABILITY = 0.3


@dataclass(frozen=True)
class RankingDataset:
    """One list of members per question."""

    features: Floats  # Shape (question_count, LIST_LENGTH, feature_count), in float16.
    # Shape (question_count, LIST_LENGTH): the log size of each member's stratum; -inf for padding.
    log_stratum_sizes: Floats
    # Shape (question_count, LIST_LENGTH + 1), the newcomer last. Each row sums to 1.
    target_labels: Floats  # One-hot, for the target member.
    answerer_labels: Floats  # Uniform over all who answered.
    is_accepted: Floats  # Shape (question_count,): 1 if the target member's answer was accepted.

    def __len__(self) -> int:
        return len(self.is_accepted)

    @classmethod
    def concatenate(cls, datasets: Sequence[RankingDataset]) -> RankingDataset:
        """Return one dataset with the questions of all `datasets`."""
        arrays = {
            field.name: np.concatenate([getattr(dataset, field.name) for dataset in datasets])
            for field in fields(cls)
        }
        return cls(**arrays)


def build_dataset(
    training: TrainingContext, max_question_count: int = MAX_QUESTION_COUNT
) -> RankingDataset | None:
    """Replay the newest training questions. Returns None if none has an eligible member."""
    rng = np.random.default_rng(training.seed)
    targets = training.targets[-max_question_count:]
    cases = _iterate_augmented_cases(training.history, targets, rng)
    tracked_targets = track_progress(targets, "Replaying past questions", training.progress)
    examples = [
        _build_example(target, case, rng)
        for target, case in zip(tracked_targets, cases, strict=True)
        if len(case.eligible_members)
    ]
    return RankingDataset.concatenate(examples) if examples else None


def _iterate_augmented_cases(
    history: History, targets: Sequence[Target], rng: np.random.Generator
) -> Iterator[Case]:
    """Yield the case of each target, at random with a stale history or with fields dropped."""
    for target, thread in zip(targets, iterate_threads(history, targets), strict=True):
        cutoff_time = math.inf
        if rng.random() < STALE_HISTORY_PROBABILITY:
            forum_age = target.query_time - history.threads.created[0]
            max_staleness = min(MAX_STALENESS_SECONDS, forum_age / FORUM_AGE_DIVISOR)
            cutoff_time = target.query_time - max_staleness * rng.random() ** 2
        if rng.random() < FIELD_DROPOUT_PROBABILITY:
            thread = _drop_fields(thread, rng)
        yield Case(history, thread, cutoff_time)


def _drop_fields(thread: Thread, rng: np.random.Generator) -> Thread:
    keep_tags, keep_body, keep_author = rng.random(3) < FIELD_KEEP_PROBABILITY
    if not keep_tags:
        thread = replace(thread, tags=[], category=None)
    if not keep_body and thread.title:
        thread = replace(thread, body="")
    if not keep_author:
        thread = replace(thread, author=None)
    return thread


def _build_example(target: Target, case: Case, rng: np.random.Generator) -> RankingDataset:
    """Return the dataset of one question."""
    retrieval_scores = compute_retrieval_scores(case)[case.eligible_members]
    ranked_members = case.eligible_members[np.argsort(-retrieval_scores, kind="stable")]
    edges = _compute_stratum_edges(len(ranked_members))
    sampled_ranks = rng.integers(edges[:-1], edges[1:])

    # An answerer replaces the sample of their stratum. The target member comes last, so that no
    # other answerer replaces them.
    answerer_labels = np.zeros((1, LIST_LENGTH + 1), np.float32)
    label_indices = {}
    for member in reversed(target.answerers):
        label_index = NEWCOMER_INDEX
        ranks = np.flatnonzero(ranked_members == member)
        if len(ranks):
            label_index = int(edges.searchsorted(ranks[0], side="right")) - 1
            sampled_ranks[label_index] = ranks[0]
        answerer_labels[0, label_index] += 1 / len(target.answerers)
        label_indices[member] = label_index
    target_labels = np.zeros_like(answerer_labels)
    target_labels[0, label_indices[target.target_member]] = 1

    sample_count = len(sampled_ranks)
    features = np.zeros((1, LIST_LENGTH, len(FEATURE_NAMES)), np.float16)
    features[0, :sample_count] = compute_features(case, ranked_members[sampled_ranks])
    log_stratum_sizes = np.full((1, LIST_LENGTH), -np.inf, np.float32)
    log_stratum_sizes[0, :sample_count] = np.log(np.diff(edges))
    is_accepted = np.array([target.is_accepted], np.float32)
    return RankingDataset(features, log_stratum_sizes, target_labels, answerer_labels, is_accepted)


def _compute_stratum_edges(member_count: int) -> Indices:
    """Return the ranks that bound the strata: one per candidate, then geometrically larger ones."""
    if member_count <= LIST_LENGTH:
        return np.arange(member_count + 1)
    geometric_edges = np.geomspace(RERANK_CANDIDATE_COUNT, member_count, STRATUM_COUNT + 1)
    return np.union1d(np.arange(RERANK_CANDIDATE_COUNT), geometric_edges.round().astype(int))
