"""Finds the answered questions that are similar to a question."""

import numpy as np

from threadwise.routing.arrays import Booleans, Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.results import SimilarQuestion
from threadwise.timestamps import format_timestamp

MIN_EMBEDDING_SIMILARITY = 0.35
MIN_LEXICAL_SIMILARITY = 0.12
# One shared term is a coincidence, unless the question has no more terms than this.
MIN_SHARED_TERM_COUNT = 2
MAX_EXCERPT_LENGTH = 100  # The characters of the body that replace a missing title.


def filter_similar_answers(case: Case, answer_rows: Indices) -> tuple[Indices, Floats]:
    """Return those `answer_rows` whose question is similar to `case`, and their similarities."""
    similarities = case.compute_similarities(answer_rows)
    if case.embedding is not None:
        is_similar = similarities >= MIN_EMBEDDING_SIMILARITY
    else:
        is_similar = (similarities >= MIN_LEXICAL_SIMILARITY) & _has_shared_terms(case, answer_rows)
    return answer_rows[is_similar], similarities[is_similar]


def find_similar_threads(case: Case, top: int, solved_only: bool) -> list[SimilarQuestion]:
    """Return up to `top` answered questions, in descending order of similarity."""
    if not case.answer_count:
        return []
    history = case.history
    answer_rows, similarities = filter_similar_answers(case, np.arange(case.answer_count))
    thread_rows, first_indices = np.unique(
        history.answers.thread_row[answer_rows], return_index=True
    )
    similarities = similarities[first_indices]
    is_solved = history.get_solved_flags(answer_rows[first_indices])

    order = np.argsort(-similarities, kind="stable")
    if solved_only:
        order = order[is_solved[order]]
    order = order[:top]
    return [
        SimilarQuestion(
            thread=thread.id,
            title=thread.title or thread.body[:MAX_EXCERPT_LENGTH],
            url=thread.url,
            date=format_timestamp(thread.created or 0),
            solved=bool(is_solved[index]),
            similarity=min(float(similarities[index]), 1.0),
        )
        for index, thread in zip(order, history.read_threads(thread_rows[order]), strict=True)
    ]


def _has_shared_terms(case: Case, answer_rows: Indices) -> Booleans:
    """Return whether the question of each answer shares enough terms with the case's."""
    is_short_query = len(case.query_terms) <= MIN_SHARED_TERM_COUNT
    min_count = 1 if is_short_query else MIN_SHARED_TERM_COUNT
    return case.question_words.count_matched_terms(answer_rows) >= min_count
