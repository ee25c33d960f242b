"""Activity features: how recently and how often a member has answered and asked."""

import numpy as np

from threadwise.rankers.default.feature_group import (
    Columns,
    FeatureGroup,
    FeatureInputs,
    compute_decay_weights,
)
from threadwise.rankers.default.padded_rows import PaddedRows
from threadwise.routing.arrays import Floats
from threadwise.routing.case import Case
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

HALF_LIFE_SECONDS_BY_COLUMN = {
    "log_count_half_life_30m": HOUR_SECONDS / 2,
    "log_count_half_life_4h": 4 * HOUR_SECONDS,
    "log_count_half_life_1d": DAY_SECONDS,
    "log_count_half_life_5d": 5 * DAY_SECONDS,
    "log_count_half_life_30d": 30 * DAY_SECONDS,
    "log_count_half_life_180d": 180 * DAY_SECONDS,
}
# The index among the member's answers, newest first.
ANSWER_INDEX_BY_COLUMN = {
    "log_age_newest": 0,
    "log_age_2nd_newest": 1,
    "log_age_4th_newest": 3,
    "log_age_10th_newest": 9,
}
MISSING_POST_AGE_SECONDS = 3650 * DAY_SECONDS
COUNT_EPSILON = 0.05
HOURS_EPSILON = 0.1
RATE_PSEUDOCOUNT = 10  # In answers. It limits the rate of a member who has just joined.


def _compute_answering_features(inputs: FeatureInputs) -> Columns:
    """Return decayed answer counts, the ages of some answers, and lifetime totals."""
    case = inputs.case
    answers = inputs.member_answers
    created = case.history.answers.created
    ages = _compute_padded_ages(case, created, answers)

    half_lives = np.array(list(HALF_LIFE_SECONDS_BY_COLUMN.values()), np.float32)
    decayed_counts = answers.reduce_by_member(np.add, compute_decay_weights(ages, half_lives))
    log_counts = np.log(decayed_counts + COUNT_EPSILON)
    answer_indices = list(ANSWER_INDEX_BY_COLUMN.values())
    log_ages = _convert_to_log_hours(ages[answers.first_blocks[:, None], answer_indices])

    first_rows = case.history.first_answer_rows[inputs.members]
    forum_answer_counts = case.answer_count - first_rows + RATE_PSEUDOCOUNT
    return {
        **dict(zip(HALF_LIFE_SECONDS_BY_COLUMN, log_counts, strict=True)),
        **dict(zip(ANSWER_INDEX_BY_COLUMN, log_ages.T, strict=True)),
        "log_age_oldest": _convert_to_log_hours(case.compute_ages(created[first_rows])),
        "log_count": np.log(answers.total_counts),
        "log_rate": np.log(answers.total_counts / forum_answer_counts),
    }


def _compute_asking_features(inputs: FeatureInputs) -> Columns:
    """Asking shows that a member is active, and also that they may be a learner, not an expert."""
    history = inputs.case.history
    questions = PaddedRows.from_postings(history.threads_by_asker, inputs.members, max_count=1)
    ages = _compute_padded_ages(inputs.case, history.threads.created, questions)
    return {
        "log_count": np.log1p(questions.total_counts),
        "log_age_newest": _convert_to_log_hours(ages[:, 0]),
    }


def _compute_padded_ages(case: Case, created: Floats, posts: PaddedRows) -> Floats:
    """Return the age in seconds of each of `posts`, and `MISSING_POST_AGE_SECONDS` for padding."""
    ages = case.compute_ages(created.take(posts.rows))
    return np.where(posts.mask, ages, MISSING_POST_AGE_SECONDS).astype(np.float32)


def _convert_to_log_hours(seconds: Floats) -> Floats:
    return np.log(seconds / HOUR_SECONDS + HOURS_EPSILON)


ANSWERING_FEATURES = FeatureGroup(
    "answering",
    (
        *HALF_LIFE_SECONDS_BY_COLUMN,
        *ANSWER_INDEX_BY_COLUMN,
        "log_age_oldest",
        "log_count",
        "log_rate",
    ),
    _compute_answering_features,
)
ASKING_FEATURES = FeatureGroup("asking", ("log_count", "log_age_newest"), _compute_asking_features)
