"""Recent answering activity, measured from the forum's reference time."""

import math
import time

import numpy as np

from threadwise.community.eligibility import compute_activity_start
from threadwise.community.policy import Policy
from threadwise.routing.arrays import Floats
from threadwise.routing.reference_time import (
    WINDOW_SIZE,
    compute_reference_time,
    get_future_threshold,
)
from threadwise.services.directory import ForumDirectory
from threadwise.store import activity
from threadwise.timestamps import DAY_SECONDS


class ActivityService:
    """Counts recent answers and finds the active members. Future-dated answers are ignored."""

    def __init__(self, directory: ForumDirectory) -> None:
        self._directory = directory

    def get_reference_time(self) -> float:
        """Return the timestamp of the newest answer, excluding future dates and outliers."""
        return min(compute_reference_time(self._get_newest_answer_times()), time.time())

    def get_window_start(self, day_count: float) -> float:
        """Return the timestamp `day_count` days before the reference time."""
        return self.get_reference_time() - day_count * DAY_SECONDS

    def get_active_ids(self, policy: Policy) -> set[str]:
        """Return the ids of the members who answered within `policy.quiet_days`."""
        start_time = compute_activity_start(self._get_newest_answer_times(), policy, time.time())
        return set(self.count_answers_since(start_time))

    def count_answers_since(self, start_time: float) -> dict[str, int]:
        """Count each member's answers from `start_time` on. Bots are excluded."""
        return activity.count_answers_by_member(
            self._directory.store, start_time, self.get_future_threshold()
        )

    def _get_newest_answer_times(self) -> Floats:
        timestamps = activity.list_newest_answer_times(
            self._directory.store, self.get_future_threshold(), WINDOW_SIZE
        )
        return np.array(timestamps)

    def get_future_threshold(self) -> float:
        """Return the timestamp from which a post counts as dated in the future.

        If every answer is past it, the system time is probably wrong, and the result is infinity.
        """
        threshold = get_future_threshold()
        has_past_answer = activity.list_newest_answer_times(self._directory.store, threshold, 1)
        return threshold if has_past_answer else math.inf
