"""Vote scores and reputation as known at a cutoff time, and their quantization into levels."""

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.history import History
from threadwise.routing.history_view import HistoryView
from threadwise.routing.index.label_availability import LABEL_DELAY_SECONDS

NO_VOTE_LEVEL = 0  # For special tokens, questions, and answers whose score is not yet known.
MIN_VOTE_LEVEL = 1
MAX_VOTE_LEVEL = 10
MAX_REPUTATION_LEVEL = 11
REPUTATION_PER_VOTE = 10
REPUTATION_PER_ACCEPTANCE = 15.0


def quantize_log_scale(
    values: Floats, min_value: float, max_value: float, min_level: int, max_level: int
) -> Indices:
    """Map `log1p(values - min_value)` linearly to the integers from `min_level` to `max_level`.

    `values` are clipped to their range. If that range is one value, all get the middle level.
    """
    if min_value == max_value:
        return np.full(len(values), (min_level + max_level) // 2)
    shifted_values = np.clip(values, min_value, max_value) - min_value
    fractions = np.log1p(shifted_values) / np.log1p(max_value - min_value)
    levels: Indices = np.rint(min_level + (max_level - min_level) * fractions).astype(np.int64)
    return levels


def count_scored_answers(history: HistoryView, cutoff_time: float) -> int:
    """Count the answers whose score is known at `cutoff_time`. They are the first rows."""
    return int(history.answers.created.searchsorted(cutoff_time - LABEL_DELAY_SECONDS))


def compute_score_range(history: HistoryView, cutoff_time: float) -> tuple[float, float]:
    """Return the minimum and maximum score known at `cutoff_time`, or zeros if none is."""
    scores = history.get_outcomes(slice(count_scored_answers(history, cutoff_time))).score
    if not len(scores):
        return 0.0, 0.0
    return float(scores.min()), float(scores.max())


def compute_reputations(history: History, cutoff_time: float) -> Floats:
    """Return the reputation at `cutoff_time` by member index, by Stack Exchange's answer rules.

    The reputation in a dump is not used, since it includes later votes.
    """
    answers = history.answers
    points = REPUTATION_PER_ACCEPTANCE * (answers.accepted_time < cutoff_time)
    scored_count = count_scored_answers(history, cutoff_time)
    points[:scored_count] += REPUTATION_PER_VOTE * answers.score[:scored_count]
    return np.maximum(np.bincount(answers.member, points, history.member_count), 0)
