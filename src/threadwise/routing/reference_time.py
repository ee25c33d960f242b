"""The reference time: the timestamp from which the age of a forum's posts is measured.

It is the time of the newest post, excluding outliers and posts dated in the future. The system time
is not used, because it would make every member of an old dump inactive.
"""

import time

import numpy as np

from threadwise.routing.arrays import Floats
from threadwise.timestamps import DAY_SECONDS

MAX_CLOCK_SKEW_SECONDS = DAY_SECONDS  # Covers local times that were read as UTC.
MAX_OUTLIER_COUNT = 10
MIN_OUTLIER_GAP_SECONDS = 30 * DAY_SECONDS
# A gap is compared with the time spanned by the posts that precede it.
MIN_BASELINE_COUNT = 10
MAX_BASELINE_COUNT = 100
WINDOW_SIZE = MAX_BASELINE_COUNT + MAX_OUTLIER_COUNT


def get_future_threshold() -> float:
    """Return the timestamp from which a post counts as dated in the future."""
    return time.time() + MAX_CLOCK_SKEW_SECONDS


def compute_reference_time(timestamps: Floats) -> float:
    """Return the newest of the ascending `timestamps` that is not an outlier, or 0 if it is empty.

    Outliers are the last `MAX_OUTLIER_COUNT` or fewer timestamps, if they follow a gap longer than
    both `MIN_OUTLIER_GAP_SECONDS` and the span of the `MAX_BASELINE_COUNT` timestamps before it.
    Only the last `WINDOW_SIZE` timestamps are read.
    """
    if not len(timestamps):
        return 0.0
    first_index = max(len(timestamps) - MAX_OUTLIER_COUNT, MIN_BASELINE_COUNT) - 1
    tail = timestamps[first_index:]
    if not len(tail) or tail[-1] - tail[0] <= MIN_OUTLIER_GAP_SECONDS:
        return float(timestamps[-1])
    gaps = np.diff(tail)
    for index in first_index + np.flatnonzero(gaps > MIN_OUTLIER_GAP_SECONDS):
        baseline_start = max(int(index) + 1 - MAX_BASELINE_COUNT, 0)
        baseline_span = timestamps[index] - timestamps[baseline_start]
        if gaps[index - first_index] > baseline_span:
            return float(timestamps[index])
    return float(timestamps[-1])
