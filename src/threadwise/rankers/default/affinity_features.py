"""Affinity features: how much more of each signal a member's answers have than the average.

A signal is a per-answer value that measures resemblance to this question, or ability.
"""

import numpy as np

from threadwise.rankers.default.feature_group import (
    Columns,
    FeatureGroup,
    FeatureInputs,
    compute_decay_weights,
)
from threadwise.routing.arrays import Floats, NamedArrays
from threadwise.routing.index import MISSING_MEMBER
from threadwise.routing.index.temporal_features import compute_time_of_day, compute_weekend_flags
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

# Half-lives are counted in answers, so that they adapt to the forum's rate of posting.
HALF_LIVES = (12, 80, 500, 4000)
SMOOTHING_PSEUDOCOUNT = 2.0  # Average answers added to each member, to shrink short histories.
ANSWER_FRACTION_EPSILON = 0.02
MIN_AVERAGE_SIGNAL = 1e-4  # A forum below this lacks the signal, and its lift is 0.

# The scales of the kernels exp(scale * x). A larger scale responds only to closer matches.
BROAD_EMBEDDING_SCALE = 0.5
MEDIUM_EMBEDDING_SCALE = 1.2
NARROW_EMBEDDING_SCALE = 2.2
COMBINED_EMBEDDING_SCALE = 0.6
COMBINED_LEXICAL_SCALE = 2.5
BROAD_TIME_OF_DAY_SCALE = 2
NARROW_TIME_OF_DAY_SCALE = 10

EXPECTED_RESPONSE_SECONDS = HOUR_SECONDS
MAX_FAST_RESPONSE_SECONDS = HOUR_SECONDS / 2
MIN_SLOW_RESPONSE_SECONDS = 3 * DAY_SECONDS
MIN_SESSION_GAP_SECONDS = DAY_SECONDS / 2
MIN_ABSENCE_SECONDS = 7 * DAY_SECONDS

SIGNAL_NAMES = (
    "embedding_broad",
    "embedding_medium",
    "embedding_narrow",
    "embedding_and_lexical",
    "tags",
    "tags_cubed",
    "question_words_squared",
    "answer_words_squared",
    "same_asker",
    "same_asker_experience",
    "time_of_day_broad",
    "time_of_day_narrow",
    "same_day_type",
    "accepted",
    "accepted_and_similar",
    "thread_solved",
    "has_score",
    "sqrt_score",
    "sqrt_length",
    "first_in_thread",
    "fast_response",
    "slow_response",
    "starts_session",
    "ends_absence",
    "self_answer",
)
COLUMN_NAMES = tuple(
    f"{name}_half_life_{half_life}"
    for half_life in HALF_LIVES
    for name in ("answer_fraction", *SIGNAL_NAMES)
)


def _compute_affinity_features(inputs: FeatureInputs) -> Columns:
    """For each half-life: the log fraction of all answers, and the log lift of each signal."""
    sums = _sum_decayed_signals(inputs)
    member_counts = sums[:-1, :, :1]
    member_sums = sums[:-1, :, 1:]
    forum_counts = sums[-1, :, :1]
    forum_averages = sums[-1, :, 1:] / forum_counts

    has_signal = forum_averages > MIN_AVERAGE_SIGNAL
    divisors = np.where(has_signal, forum_averages, 1)
    # The number of average answers that would give the member's sum.
    equivalent_counts = np.where(has_signal, member_sums / divisors, member_counts)
    lifts = (equivalent_counts + SMOOTHING_PSEUDOCOUNT) / (member_counts + SMOOTHING_PSEUDOCOUNT)
    answer_fractions = (member_counts + ANSWER_FRACTION_EPSILON) / forum_counts
    features = np.concatenate([np.log(answer_fractions), np.log(lifts)], axis=2)
    return dict(zip(COLUMN_NAMES, features.reshape(len(features), -1).T, strict=True))


def _sum_decayed_signals(inputs: FeatureInputs) -> Floats:
    """Return sums of shape (member_count + 1, len(HALF_LIVES), 1 + len(SIGNAL_NAMES)).

    The last row is the whole forum. The first signal is constant, so its sum counts answers.
    """
    signals = _compute_content_signals(inputs) | _compute_timing_signals(inputs)
    constant = np.ones(inputs.answer_rows.shape, np.float32)
    signal_array = np.array([constant, *(signals[name] for name in SIGNAL_NAMES)], np.float32)
    ages = (inputs.case.answer_count - inputs.answer_rows).astype(np.float32)
    weights = compute_decay_weights(ages, np.array(HALF_LIVES, np.float32)) * inputs.mask
    # (block, half-life, cell) @ (block, cell, signal)
    block_sums = weights.transpose(1, 0, 2) @ signal_array.transpose(1, 2, 0)
    first_background_block = len(inputs.member_answers.rows)
    group_starts = np.append(inputs.member_answers.first_blocks, first_background_block)
    sums: Floats = np.add.reduceat(block_sums, group_starts)
    return sums


def _compute_content_signals(inputs: FeatureInputs) -> NamedArrays:
    """Return the signals of topical similarity and of answer quality."""
    history = inputs.case.history
    rows = inputs.answer_rows
    z_scores, tags, question_words, answer_words = inputs.similarities
    outcomes = history.get_outcomes(rows)
    medium_kernel = np.exp(MEDIUM_EMBEDDING_SCALE * z_scores)
    lexical_exponents = COMBINED_LEXICAL_SCALE * (tags + question_words)
    return {
        "embedding_broad": np.exp(BROAD_EMBEDDING_SCALE * z_scores),
        "embedding_medium": medium_kernel,
        "embedding_narrow": np.exp(NARROW_EMBEDDING_SCALE * z_scores),
        "embedding_and_lexical": np.exp(COMBINED_EMBEDDING_SCALE * z_scores + lexical_exponents),
        "tags": tags,
        "tags_cubed": tags * tags * tags,
        "question_words_squared": question_words * question_words,
        "answer_words_squared": answer_words * answer_words,
        "accepted": outcomes.is_accepted,
        "accepted_and_similar": outcomes.is_accepted * medium_kernel,
        "thread_solved": outcomes.is_solved,
        "has_score": outcomes.has_score,
        "sqrt_score": np.sqrt(np.maximum(outcomes.score, 0)),
        "sqrt_length": np.sqrt(history.answers.body_length.take(rows)),
        "first_in_thread": history.answers.position.take(rows) == 0,
    }


def _compute_timing_signals(inputs: FeatureInputs) -> NamedArrays:
    """Return the signals of when and for whom each answer was written."""
    case = inputs.case
    rows = inputs.answer_rows
    features = case.history.temporal_features.map_columns(lambda _, column: column.take(rows))
    query_times = np.array([case.query_time])
    response_angle = np.float32(compute_time_of_day(query_times + EXPECTED_RESPONSE_SECONDS)[0])
    # 0 at the expected time of day of the response, and -2 twelve hours from it.
    time_proximity = np.cos(features.time_of_day - response_angle) - 1
    is_first_question = not len(case.history.threads_by_asker.find_rows(case.asker_index))
    has_asker = case.thread.author is not None
    return {
        "same_asker": (features.asker == case.asker_index) & (case.asker_index != MISSING_MEMBER),
        "same_asker_experience": (features.is_first_question == is_first_question) & has_asker,
        "time_of_day_broad": np.exp(BROAD_TIME_OF_DAY_SCALE * time_proximity),
        "time_of_day_narrow": np.exp(NARROW_TIME_OF_DAY_SCALE * time_proximity),
        "same_day_type": features.is_weekend == compute_weekend_flags(query_times)[0],
        "fast_response": features.response_seconds < MAX_FAST_RESPONSE_SECONDS,
        "slow_response": features.response_seconds > MIN_SLOW_RESPONSE_SECONDS,
        "starts_session": features.idle_seconds > MIN_SESSION_GAP_SECONDS,
        "ends_absence": features.idle_seconds > MIN_ABSENCE_SECONDS,
        "self_answer": features.is_self_answer,
    }


AFFINITY_FEATURES = FeatureGroup("affinity", COLUMN_NAMES, _compute_affinity_features)
