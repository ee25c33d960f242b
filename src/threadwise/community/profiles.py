"""A member's answer counts by topic and by month."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from threadwise.community.results import AnswerCounts
from threadwise.community.topics import extract_topics
from threadwise.store.activity import AnswerRow
from threadwise.timestamps import format_timestamp

PROFILE_MONTH_COUNT = 36
MAX_PROFILE_TOPIC_COUNT = 10


def count_answers_by_topic(answers: Sequence[AnswerRow]) -> list[AnswerCounts]:
    """Return the counts of the `MAX_PROFILE_TOPIC_COUNT` topics with the most `answers`."""
    answer_counts: Counter[str] = Counter()
    accepted_counts: Counter[str] = Counter()
    for answer in answers:
        topics = extract_topics(answer.title, answer.tags)
        answer_counts.update(topics)
        if answer.is_accepted:
            accepted_counts.update(topics)
    topic_counts = [
        AnswerCounts(name=topic, answers=answer_count, accepted=accepted_counts[topic])
        for topic, answer_count in answer_counts.items()
    ]
    topic_counts.sort(key=lambda counts: (-counts.answers, -counts.accepted, counts.name))
    return topic_counts[:MAX_PROFILE_TOPIC_COUNT]


def count_answers_by_month(answers: Sequence[AnswerRow], end_time: float) -> list[AnswerCounts]:
    """Return the counts of the `PROFILE_MONTH_COUNT` months up to `end_time`, oldest first.

    Months without answers are included.
    """
    answer_counts = Counter(_format_month(answer.created) for answer in answers)
    accepted_counts = Counter(
        _format_month(answer.created) for answer in answers if answer.is_accepted
    )
    last_month = np.datetime64(_format_month(end_time))
    months = map(str, last_month + np.arange(1 - PROFILE_MONTH_COUNT, 1))
    return [
        AnswerCounts(name=month, answers=answer_counts[month], accepted=accepted_counts[month])
        for month in months
    ]


def _format_month(timestamp: float) -> str:
    return format_timestamp(timestamp)[: len("YYYY-MM")]
