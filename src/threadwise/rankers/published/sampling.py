"""Training batches: consecutive questions that share one sample of members."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from threadwise.routing.arrays import Booleans, Floats, Indices
from threadwise.routing.history import History
from threadwise.routing.targets import Target


@dataclass(frozen=True)
class SampledBatch:
    """The questions and sampled members of a batch. `RankingBatch` describes the label fields."""

    thread_rows: Indices
    members: Indices
    answer_count: int  # The number of answer rows that are visible to the batch.
    positive_indices: Indices
    is_answerer: Booleans
    negative_weights: Floats


@dataclass(frozen=True)
class TimeWindow:
    """Consecutive questions that see only the `answer_count` answers before the first of them.

    No question of a window is therefore in the history of any member.
    """

    history: History
    answer_count: int
    targets: list[Target]

    def sample_batch(self, negative_count: int, rng: np.random.Generator) -> SampledBatch:
        """Sample the window's answerers and about `negative_count` other members.

        A member's probability is proportional to the square root of their answer count. Inverse
        probability weights make the sample represent all members.
        """
        history = self.history
        authors = history.answers.member[: self.answer_count]
        answer_counts = np.bincount(authors, minlength=history.member_count)
        answer_counts[history.bot_indices] = 0
        activity = np.sqrt(answer_counts)
        probabilities = np.minimum(negative_count * activity / activity.sum(), 1)
        answerers = [member for target in self.targets for member in target.answerers]
        probabilities[answerers] = 1

        candidates = np.flatnonzero(answer_counts)
        # Unlike member indices, the order of first answers does not depend on later posts.
        candidates = candidates[np.argsort(history.first_answer_rows[candidates])]
        members = candidates[rng.random(len(candidates)) < probabilities[candidates]]
        return self._build_batch(members, probabilities[members])

    def _build_batch(self, members: Indices, probabilities: Floats) -> SampledBatch:
        """Label `members`, each of whom was sampled with the given probability."""
        thread_rows = np.array([target.thread_row for target in self.targets])
        target_members = np.array([target.target_member for target in self.targets])
        is_positive = members == target_members[:, None]
        is_asker = members == self.history.threads.asker[thread_rows, None]
        is_negative = ~(is_positive | is_asker)
        member_list = members.tolist()
        is_answerer = [
            [member in target.answerers for member in member_list] for target in self.targets
        ]
        return SampledBatch(
            thread_rows=thread_rows,
            members=members,
            answer_count=self.answer_count,
            positive_indices=is_positive.argmax(axis=1),
            is_answerer=np.array(is_answerer),
            negative_weights=(is_negative / probabilities).astype(np.float32),
        )


def build_time_windows(
    history: History, targets: Sequence[Target], window_size: int, cutoff_time: float = math.inf
) -> list[TimeWindow]:
    """Split `targets` into windows of up to `window_size`, which see nothing past `cutoff_time`.

    A question is omitted if its target member has no visible answer, and so cannot be ranked.
    """
    windows = []
    for start in range(0, len(targets), window_size):
        window_cutoff_time = min(targets[start].query_time, cutoff_time)
        answer_count = int(history.answers.created.searchsorted(window_cutoff_time))
        rankable_targets = [
            target
            for target in targets[start : start + window_size]
            if history.first_answer_rows[target.target_member] < answer_count
        ]
        if rankable_targets:
            windows.append(TimeWindow(history, answer_count, rankable_targets))
    return windows
