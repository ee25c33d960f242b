"""The cutoff times at which fine-tuning reads the history, and the questions for each."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from threadwise.errors import InputError
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.routing.arrays import Indices
from threadwise.routing.history import History
from threadwise.routing.ranker import TrainingContext
from threadwise.routing.targets import Target, filter_solved_targets

MIN_QUESTION_COUNT = 20
CUTOFF_COUNT = 64
# The position of each cutoff among the questions. They are denser towards the end, where the forum
# is most similar to its state at inference time.
CUTOFF_QUANTILES = np.linspace(0.1, 0.9, CUTOFF_COUNT) ** 0.5
# The fraction of all questions that follows each cutoff, so that the model is trained on both
# fresh and stale histories.
WINDOW_FRACTION = 0.2
THREAD_ROW_BITS = 32

QuestionGroup = list[Target]
"""Questions that have the same target member."""


@dataclass(frozen=True)
class TrainingCutoff:
    """A time at which the members' histories end, and the questions to rank them for."""

    cutoff_time: float
    answer_count: int  # Of answers before `cutoff_time`.
    members: Indices  # The authors of those answers, except bots.
    groups: list[QuestionGroup]

    @classmethod
    def from_targets(
        cls,
        training: TrainingContext,
        cutoff_time: float,
        targets: Sequence[Target],
        max_group_size: int,
    ) -> TrainingCutoff:
        """Shuffle and group those `targets` whose target member answered before `cutoff_time`."""
        answer_count = int(training.history.answers.created.searchsorted(cutoff_time))
        thread_counts = _count_answered_threads(training.history, answer_count)
        targets_by_member = defaultdict(list)
        for index in np.random.default_rng(training.seed).permutation(len(targets)):
            target = targets[index]
            if thread_counts[target.target_member]:
                targets_by_member[target.target_member].append(target)

        groups = []
        for member, member_targets in targets_by_member.items():
            group_size = max_group_size
            if member_targets[0].query_time < cutoff_time:
                # A batch removes its questions from the member's history. One group removes at
                # most half of the history, and all groups together leave at least one thread.
                member_targets = member_targets[: thread_counts[member] - 1]
                group_size = min(group_size, thread_counts[member] // 2)
            for start in range(0, len(member_targets), max(group_size, 1)):
                groups.append(member_targets[start : start + group_size])
        return cls(cutoff_time, answer_count, np.flatnonzero(thread_counts), groups)


def build_training_cutoffs(
    training: TrainingContext, settings: ExpertPLMSettings
) -> list[TrainingCutoff]:
    """Return the cutoffs to sample from. Raises `InputError` if they have too few questions.

    With `point_in_time`, each cutoff precedes its questions. Otherwise, as in the paper, the only
    cutoff is `training.until`, with all earlier questions.
    """
    targets = _select_targets(training, settings)
    windows = [(training.until, targets)]
    if settings.point_in_time and targets:
        starts = np.unique((len(targets) * CUTOFF_QUANTILES).astype(int))
        length = math.ceil(WINDOW_FRACTION * len(targets))
        windows = [(targets[start].query_time, targets[start : start + length]) for start in starts]
    cutoffs = [
        TrainingCutoff.from_targets(training, cutoff_time, window_targets, settings.questions)
        for cutoff_time, window_targets in windows
    ]

    groups = [group for cutoff in cutoffs for group in cutoff.groups]
    question_count = len({target.thread_row for group in groups for target in group})
    if question_count < MIN_QUESTION_COUNT:
        raise InputError(
            f"ExpertPLM needs at least {MIN_QUESTION_COUNT} questions solved by members with other "
            f"answers, and the training data has {question_count}. Import more threads, or use the "
            "default ranker."
        )
    return [cutoff for cutoff in cutoffs if cutoff.groups]


def _select_targets(training: TrainingContext, settings: ExpertPLMSettings) -> list[Target]:
    """Apply the `accepted_only` and `share` settings to the training targets."""
    targets = training.targets
    if settings.accepted_only:
        targets = filter_solved_targets(targets)
    keep_mask = np.random.default_rng(training.seed).random(len(targets)) < settings.share
    return [target for target, is_kept in zip(targets, keep_mask, strict=True) if is_kept]


def _count_answered_threads(history: History, answer_count: int) -> Indices:
    """Count each member's distinct threads in the first `answer_count` answers; 0 for a bot."""
    authors = history.answers.member[:answer_count]
    thread_rows = history.answers.thread_row[:answer_count]
    pair_keys = np.unique(authors << THREAD_ROW_BITS | thread_rows)
    thread_counts = np.bincount(pair_keys >> THREAD_ROW_BITS, minlength=history.member_count)
    thread_counts[history.bot_indices] = 0
    return thread_counts
