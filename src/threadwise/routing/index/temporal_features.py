"""Computes when and for whom each answer was written. No value depends on a later post."""

import numpy as np

from threadwise.routing.arrays import Floats
from threadwise.routing.index.postings import Postings
from threadwise.routing.index.tables import (
    MISSING_MEMBER,
    AnswerTable,
    TemporalFeatureTable,
    ThreadTable,
)
from threadwise.timestamps import DAY_SECONDS

# Weekdays count from Monday = 0.
EPOCH_WEEKDAY = 3
SATURDAY = 5
DAYS_PER_WEEK = 7


def compute_temporal_features(
    threads: ThreadTable,
    answers: AnswerTable,
    answers_by_member: Postings,
    threads_by_asker: Postings,
    start_row: int,
) -> TemporalFeatureTable:
    """Return the features of the answers from `start_row` on."""
    tail = answers.select_rows(slice(start_row, None))
    askers = threads.asker[tail.thread_row]

    starts, stops = answers_by_member.find_spans(tail.member, np.arange(start_row, len(answers)))
    previous_rows = answers_by_member.get_rows_at(np.maximum(stops - 1, starts))
    idle_seconds = np.where(stops > starts, tail.created - answers.created[previous_rows], np.inf)

    question_starts, question_stops = threads_by_asker.find_spans(askers, tail.thread_row)
    is_first_question = (question_starts == question_stops) & (askers != MISSING_MEMBER)

    return TemporalFeatureTable(
        idle_seconds=idle_seconds.astype(np.float32),
        response_seconds=(tail.created - threads.created[tail.thread_row]).astype(np.float32),
        time_of_day=compute_time_of_day(tail.created).astype(np.float32),
        is_weekend=compute_weekend_flags(tail.created),
        is_self_answer=(askers == tail.member).astype(np.float32),
        is_first_question=is_first_question.astype(np.float32),
        asker=askers,
    )


def compute_time_of_day(timestamps: Floats) -> Floats:
    """Return the UTC time of day in radians, so that it is continuous across midnight."""
    angles: Floats = timestamps % DAY_SECONDS * (2 * np.pi / DAY_SECONDS)
    return angles


def compute_weekend_flags(timestamps: Floats) -> Floats:
    """Return 1 for each timestamp on a Saturday or Sunday in UTC, else 0."""
    weekdays = ((timestamps / DAY_SECONDS).astype(np.int64) + EPOCH_WEEKDAY) % DAYS_PER_WEEK
    return (weekdays >= SATURDAY).astype(np.float32)
