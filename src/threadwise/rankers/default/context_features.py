"""Context features, which are equal for all members.

They tell the model how reliable the other features are, and how probable a newcomer is.
"""

import math

import numpy as np

from threadwise.rankers.default.feature_group import Columns, FeatureGroup, FeatureInputs
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

WINDOW_ANSWER_COUNT = 200  # The newest answers, which give the rates of answers and of newcomers.
WINDOW_PADDING_SECONDS = HOUR_SECONDS  # Keeps the interval between answers positive.
STALENESS_ANSWER_UNIT = 10
MAX_FORUM_ANSWER_COUNT = 3000  # All larger forums look alike to the model.

COLUMN_NAMES = (
    "log_staleness_days",
    "log_staleness_answers",
    "log_forum_answer_count",
    "newcomer_fraction",
    "has_known_tag",
    "log_known_term_count",
    "has_embedding",
    "max_similarity",
    "log_asker_question_count",
    "log_asker_answer_count",
)


def _compute_context_features(inputs: FeatureInputs) -> Columns:
    """Describe the forum, the question and its asker. Staleness is the age of the history."""
    case = inputs.case
    history = case.history
    window_count = min(case.answer_count, WINDOW_ANSWER_COUNT)
    window_start_row = case.answer_count - window_count
    window_seconds = float(case.compute_ages(history.answers.created[window_start_row]))
    seconds_per_answer = (window_seconds + WINDOW_PADDING_SECONDS) / window_count
    staleness_seconds = case.query_time - case.reference_time
    staleness_answers = staleness_seconds / seconds_per_answer
    first_rows = history.first_answer_rows
    is_newcomer = (first_rows >= window_start_row) & (first_rows < case.answer_count)
    asker_question_count = len(history.threads_by_asker.find_rows(case.asker_index))
    return {
        "log_staleness_days": math.log1p(staleness_seconds / DAY_SECONDS),
        "log_staleness_answers": math.log1p(staleness_answers / STALENESS_ANSWER_UNIT),
        "log_forum_answer_count": math.log(min(case.answer_count, MAX_FORUM_ANSWER_COUNT)),
        "newcomer_fraction": int(np.count_nonzero(is_newcomer)) / window_count,
        "has_known_tag": len(case.tags.term_weights) > 0,
        "log_known_term_count": math.log1p(len(case.question_words.term_weights)),
        "has_embedding": case.embedding is not None,
        "max_similarity": float(case.recent_similarities.max()),
        "log_asker_question_count": math.log1p(asker_question_count),
        "log_asker_answer_count": math.log1p(len(case.get_answer_rows(case.asker_index))),
    }


CONTEXT_FEATURES = FeatureGroup("context", COLUMN_NAMES, _compute_context_features)
