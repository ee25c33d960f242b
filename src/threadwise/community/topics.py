"""The topics of questions, and how many active members answer each topic."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from threadwise.store.activity import QuestionRow
from threadwise.text.tokenization import hash_words

# In a smaller topic, one member can answer most of the questions by chance.
MIN_TOPIC_QUESTION_COUNT = 4
# Punctuation is a token, so that it ends a sequence of capitalized words.
TITLE_TOKEN_PATTERN = re.compile(r"\w[\w-]+|[,:;/()?]")

CoverageLevel = Literal["nobody", "one person", "several"]


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicCoverage:
    """Who answers one topic.

    Of its `questions`, `covered` have an answer by an active member. `mainstay` is the id of the
    active member who answered the most, and `by_mainstay` is their count.
    """

    topic: str
    questions: int
    covered: int
    mainstay: str | None
    by_mainstay: int
    rests_on: CoverageLevel


def extract_topics(title: str, tags: Sequence[str]) -> set[str]:
    """Return `tags`, or without any, the proper nouns in `title`, such as "Kuala Lumpur"."""
    if tags:
        return set(tags)
    tokens = TITLE_TOKEN_PATTERN.findall(title)[1:]  # The first word is always capitalized.
    is_title_case = sum(token.istitle() for token in tokens) > len(tokens) / 2
    if is_title_case:
        return set()  # Capitalization does not identify proper nouns here.
    token_groups = groupby(tokens, _is_proper_noun)
    return {" ".join(group) for is_proper_noun, group in token_groups if is_proper_noun}


def compute_coverage(
    questions: Iterable[QuestionRow], active_ids: Container[str]
) -> list[TopicCoverage]:
    """Compute the coverage of each topic of `questions`, in descending order of question count."""
    answerers_by_topic = defaultdict(list)
    for question in questions:
        active_answerer_ids = {
            member_id for member_id in question.answerer_ids if member_id in active_ids
        }
        for topic in extract_topics(question.title, question.tags):
            answerers_by_topic[topic].append(active_answerer_ids)
    coverages = [
        _compute_topic_coverage(topic, answerer_sets)
        for topic, answerer_sets in answerers_by_topic.items()
        if len(answerer_sets) >= MIN_TOPIC_QUESTION_COUNT
    ]
    return sorted(coverages, key=lambda coverage: (-coverage.questions, coverage.topic))


def _is_proper_noun(token: str) -> bool:
    """Return whether `token` is capitalized and is not a stop word."""
    return token[0].isupper() and bool(hash_words(token))


def _compute_topic_coverage(topic: str, answerer_sets: list[set[str]]) -> TopicCoverage:
    """Summarize one topic. `answerer_sets` holds the active answerers of each of its questions.

    The level is "nobody" if under half of the questions are covered. It is "one person" if the top
    answerer answered most of the covered questions, and the level would be "nobody" without them.
    """
    # Sorting makes the choice between tied members deterministic.
    answer_counts = Counter(member_id for ids in answerer_sets for member_id in sorted(ids))
    top_answerer_id = None
    top_answer_count = 0
    if answer_counts:
        [(top_answerer_id, top_answer_count)] = answer_counts.most_common(1)
    covered_count = sum(bool(ids) for ids in answerer_sets)
    covered_by_others_count = sum(bool(ids - {top_answerer_id}) for ids in answerer_sets)
    min_covered_count = len(answerer_sets) / 2

    level: CoverageLevel = "several"
    if covered_count < min_covered_count:
        level = "nobody"
    elif top_answer_count > covered_count / 2 and covered_by_others_count < min_covered_count:
        level = "one person"
    return TopicCoverage(
        topic=topic,
        questions=len(answerer_sets),
        covered=covered_count,
        mainstay=top_answerer_id,
        by_mainstay=top_answer_count,
        rests_on=level,
    )
