"""Features of each member's recent activity, which the titles of their questions do not show."""

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.history_view import HistoryView
from threadwise.routing.reference_time import compute_reference_time
from threadwise.timestamps import DAY_SECONDS

MONTH_SECONDS = 30 * DAY_SECONDS
HALF_LIVES_SECONDS = np.array([1, 7, 30, 180, 720, np.inf]) * DAY_SECONDS
DECAY_RATES = (np.log(2) / HALF_LIVES_SECONDS).astype(np.float32)  # Per second.
# One decayed answer count per half-life, the member's idle time and the forum's idle time.
ACTIVITY_FEATURE_COUNT = len(HALF_LIVES_SECONDS) + 2
MAX_DECAY_EXPONENT = 50.0  # A count that is multiplied by exp(-50) is negligible.
# These offsets keep the logarithms finite.
COUNT_OFFSET = 0.05
MEMBER_IDLE_OFFSET_MONTHS = 0.01
FORUM_IDLE_OFFSET_MONTHS = 0.05
LOG_FEATURE_SCALE = 0.5


class ActivityIndex:
    """For each answer row, its author's decayed answer counts at the time of that answer.

    A row depends on earlier rows only. All views that start with the same answers therefore share
    their rows, and a later cutoff computes only the new ones. This class is not thread-safe.
    """

    def __init__(self) -> None:
        self._history: HistoryView | None = None
        self._content_hashes: Indices = np.empty(0, np.int64)  # One for each computed row.
        self._log_counts: Floats = np.empty((0, len(HALF_LIVES_SECONDS)))  # With spare capacity.

    def compute_features(
        self, history: HistoryView, members: Indices, answer_count: int, query_time: float
    ) -> Floats:
        """Return features of shape (members, ACTIVITY_FEATURE_COUNT).

        Only the first `answer_count` answers are used. Each of `members` must have one of them.
        """
        if history is not self._history:
            self._synchronize_rows(history)
        created = history.answers.created
        last_rows = history.answers_by_member.find_newest_rows(members, 1, answer_count)
        reference_time = compute_reference_time(created[:answer_count])
        member_idle_seconds = np.maximum(reference_time - created[last_rows, None], 0)
        member_idle_seconds = member_idle_seconds.astype(np.float32)
        forum_idle_seconds = np.full_like(member_idle_seconds, max(query_time - reference_time, 0))

        log_counts = self._log_counts.take(last_rows, axis=0).astype(np.float32)
        log_counts -= member_idle_seconds * DECAY_RATES
        counts = np.exp(np.maximum(log_counts, -MAX_DECAY_EXPONENT))
        features: Floats = np.hstack(
            [
                counts + COUNT_OFFSET,
                member_idle_seconds / MONTH_SECONDS + MEMBER_IDLE_OFFSET_MONTHS,
                forum_idle_seconds / MONTH_SECONDS + FORUM_IDLE_OFFSET_MONTHS,
            ]
        )
        return np.log(features) * LOG_FEATURE_SCALE

    def _synchronize_rows(self, history: HistoryView) -> None:
        """Compute the rows of `history` from the first one that is new or has changed."""
        content_hashes = history.answers.content_hash  # Covers the author and the time.
        shared_count = min(len(content_hashes), len(self._content_hashes))
        is_changed = content_hashes[:shared_count] != self._content_hashes[:shared_count]
        first_row = int(is_changed.argmax()) if is_changed.any() else shared_count
        if first_row < history.answer_count:
            self._reserve_rows(history.answer_count)
            self._compute_rows(history, first_row)
            self._content_hashes = content_hashes
        self._history = history

    def _reserve_rows(self, row_count: int) -> None:
        capacity = len(self._log_counts)
        if row_count > capacity:
            added_count = max(row_count - capacity, capacity)
            self._log_counts = np.pad(self._log_counts, [(0, added_count), (0, 0)])

    def _compute_rows(self, history: HistoryView, first_row: int) -> None:
        """Compute the rows from `first_row` on, in one cumulative sum over all their authors."""
        answers = history.answers
        authors, new_row_counts = np.unique(answers.member[first_row:], return_counts=True)
        # Each author's sum starts from their last computed row, if they have one.
        rows = history.answers_by_member.find_newest_rows(authors, new_row_counts + 1)
        is_new = rows >= first_row
        log_increments = np.where(is_new[:, None], 0, self._log_counts[rows])

        gap_seconds = np.diff(answers.created[rows], prepend=0)
        decay_exponents = gap_seconds[:, None] * np.log(2) / HALF_LIVES_SECONDS
        # A full decay at each change of author resets the sum.
        is_author_start = np.diff(answers.member[rows], prepend=-1) != 0
        decay_exponents[is_author_start] = MAX_DECAY_EXPONENT
        total_exponents = np.minimum(decay_exponents, MAX_DECAY_EXPONENT).cumsum(axis=0)
        log_counts = np.logaddexp.accumulate(total_exponents + log_increments) - total_exponents
        self._log_counts[rows[is_new]] = log_counts[is_new]
