"""Fine-tuning batches. A batch encodes each of its members once, for all of its questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from threadwise.rankers.expertplm.activity import ACTIVITY_FEATURE_COUNT, ActivityIndex
from threadwise.rankers.expertplm.inputs import InputBuilder, TokenSequence
from threadwise.rankers.expertplm.training.cutoffs import (
    QuestionGroup,
    TrainingCutoff,
    build_training_cutoffs,
)
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.ranker import TrainingContext
from threadwise.routing.targets import Target

MAX_VALIDATION_QUESTION_COUNT = 400
VALIDATION_NEGATIVE_COUNT = 100


@dataclass(frozen=True)
class FinetuningBatch:
    """Questions, and one shared set of candidate members for a sampled softmax."""

    questions: list[TokenSequence]
    chunks: list[TokenSequence]  # Of the members' histories.
    pooling_weights: Floats  # (members, chunks): each chunk's weight in each member's embedding.
    target_columns: Indices  # (questions,): the index of the target among the batch's members.
    # (questions, members): the sampling correction, or -inf for a member who is not a candidate.
    logit_offsets: Floats
    activity_features: Floats  # (questions, members, ACTIVITY_FEATURE_COUNT)
    # The loss is divided by this instead of the actual count, to weight all questions equally.
    expected_question_count: float


class BatchSampler:
    """Builds the training and validation batches of one run."""

    def __init__(self, training: TrainingContext, input_builder: InputBuilder) -> None:
        self.training = training
        self.settings = input_builder.settings
        self._history = training.history
        self._input_builder = input_builder
        self._activity_index = ActivityIndex()
        self._cutoffs = build_training_cutoffs(training, self.settings)

    def sample_batch(self, batch_index: int) -> FinetuningBatch:
        """Return the training batch that `batch_index` and the run's seed determine."""
        rng = np.random.default_rng([self.training.seed, batch_index])
        cutoff = self._cutoffs[rng.integers(len(self._cutoffs))]
        group_count = min(self.settings.winners, len(cutoff.groups))
        group_indices = rng.choice(len(cutoff.groups), group_count, replace=False)
        groups = [cutoff.groups[index] for index in group_indices]
        return self._build_batch(cutoff, groups, rng, is_validation=False)

    def build_validation_batch(self) -> FinetuningBatch | None:
        """Return the validation questions, with the histories as of `training.until`.

        The result is None if no target member had answered by then.
        """
        training = self.training
        stride = math.ceil(len(training.validation_targets) / MAX_VALIDATION_QUESTION_COUNT)
        targets = training.validation_targets[:: max(stride, 1)]
        cutoff = TrainingCutoff.from_targets(training, training.until, targets, len(targets))
        if not cutoff.groups:
            return None
        rng = np.random.default_rng(0)
        return self._build_batch(cutoff, cutoff.groups, rng, is_validation=True)

    def _build_batch(
        self,
        cutoff: TrainingCutoff,
        groups: Sequence[QuestionGroup],
        rng: np.random.Generator,
        *,
        is_validation: bool,
    ) -> FinetuningBatch:
        targets = [target for group in groups for target in group]
        target_members = np.array([target.target_member for target in targets])
        thread_rows = np.array([target.thread_row for target in targets])

        negative_count = VALIDATION_NEGATIVE_COUNT if is_validation else self.settings.negatives
        negative_count = min(negative_count, len(cutoff.members))
        negatives = rng.choice(cutoff.members, negative_count, replace=False)
        members = np.union1d(negatives, target_members)
        target_columns = np.array(members.searchsorted(target_members))
        log_weights = self._compute_log_weights(cutoff, members, negatives, len(groups))
        logit_offsets = np.tile(log_weights.astype(np.float32), (len(targets), 1))
        logit_offsets[self._history.threads.asker[thread_rows, None] == members] = -np.inf

        # No candidate's history may contain the question. It is removed from the history of its
        # target member, and its other answerers are not candidates for it.
        answer_rows_by_column = []
        for column, member in enumerate(members.tolist()):
            answer_rows = self._history.answers_by_member.find_rows(member, cutoff.answer_count)
            answered_thread_rows = self._history.answers.thread_row[answer_rows]
            is_target_answer = np.isin(answered_thread_rows, thread_rows[target_members == member])
            answer_rows_by_column.append(answer_rows[~is_target_answer])
            logit_offsets[np.isin(thread_rows, answered_thread_rows), column] = -np.inf
        logit_offsets[np.arange(len(targets)), target_columns] = 0

        training_rng = None if is_validation else rng
        chunks, pooling_weights = self._build_chunks(cutoff, answer_rows_by_column, training_rng)
        questions = self._input_builder.build_question_sequences(
            self._history, thread_rows.tolist()
        )
        cutoff_question_count = sum(len(group) for group in cutoff.groups)
        return FinetuningBatch(
            questions=questions,
            chunks=chunks,
            pooling_weights=pooling_weights,
            target_columns=target_columns,
            logit_offsets=logit_offsets,
            activity_features=self._compute_activity(cutoff, targets, members, training_rng),
            expected_question_count=len(groups) * cutoff_question_count / len(cutoff.groups),
        )

    def _compute_log_weights(
        self, cutoff: TrainingCutoff, members: Indices, negatives: Indices, group_count: int
    ) -> Floats:
        """Return the log weight of each of `members` as a negative.

        With `in_batch`, the weight is the inverse of the probability of being in the batch, so the
        sampled softmax estimates the full one. Otherwise, only the sampled `negatives` count.
        """
        if not self.settings.in_batch:
            return np.where(np.isin(members, negatives), 0, -np.inf)
        group_members = [group[0].target_member for group in cutoff.groups]
        member_group_counts = np.bincount(group_members, minlength=members[-1] + 1)[members]
        not_negative_probability = 1 - len(negatives) / len(cutoff.members)
        not_target_probabilities = (1 - group_count / len(cutoff.groups)) ** member_group_counts
        log_weights: Floats = -np.log1p(-not_negative_probability * not_target_probabilities)
        return log_weights

    def _build_chunks(
        self,
        cutoff: TrainingCutoff,
        answer_rows_by_column: Sequence[Indices],
        rng: np.random.Generator | None,
    ) -> tuple[list[TokenSequence], Floats]:
        """Return the chunks' sequences, and their pooling weights of shape (members, chunks).

        With `rng`, a sample of `settings.draws` chunks estimates each member's embedding.
        """
        draw_count = self.settings.draws
        sequences = []
        member_columns = []
        sequence_weights = []
        for column, rows in enumerate(answer_rows_by_column):
            chunks = self._input_builder.split_answers(self._history, rows, cutoff.cutoff_time)
            weights = np.array([chunk.weight for chunk in chunks])
            if rng is not None and len(chunks) > draw_count:
                weights = rng.multinomial(draw_count, weights) / draw_count
            for chunk, weight in zip(chunks, weights.tolist(), strict=True):
                if weight:
                    sequences.append(self._input_builder.build_chunk_sequence(self._history, chunk))
                    member_columns.append(column)
                    sequence_weights.append(weight)
        pooling_weights = np.zeros((len(answer_rows_by_column), len(sequences)), np.float32)
        pooling_weights[member_columns, np.arange(len(sequences))] = sequence_weights
        return sequences, pooling_weights

    def _compute_activity(
        self,
        cutoff: TrainingCutoff,
        targets: Sequence[Target],
        members: Indices,
        rng: np.random.Generator | None,
    ) -> Floats:
        """Return features of shape (questions, members, ACTIVITY_FEATURE_COUNT).

        A staleness of 0 reads the activity at the query time, and 1 at the cutoff. With `rng`, it
        is 0 for half of the questions and uniform for the rest. Otherwise the protocol sets it.
        """
        if not self.settings.activity:
            return np.zeros((len(targets), len(members), ACTIVITY_FEATURE_COUNT), np.float32)
        query_times = np.array([target.query_time for target in targets])
        if rng is None:
            staleness = np.full(len(targets), float(self.training.is_frozen))
        else:
            staleness = rng.uniform(-1, 1, len(targets)).clip(min=0)
        observation_times = query_times - (query_times - cutoff.cutoff_time) * staleness
        answer_counts = self._history.answers.created.searchsorted(observation_times)
        answer_counts = answer_counts.clip(min=cutoff.answer_count)
        features = [
            self._activity_index.compute_features(self._history, members, answer_count, query_time)
            for answer_count, query_time in zip(answer_counts, query_times, strict=True)
        ]
        return np.stack(features)
