"""The first stage: a cheap score for every member, which selects the candidates to rerank."""

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case

RERANK_CANDIDATE_COUNT = 64

# The relevance of an answer is the sum of a base value, its weighted squared lexical
# similarities, and the exponential of its scaled z-score.
BASE_RELEVANCE = 1
TAG_SIMILARITY_WEIGHT = 100
WORD_SIMILARITY_WEIGHT = 60
Z_SCORE_SCALE = 1.2
AVERAGE_RELEVANCE = 2  # Of an answer with no shared term and a z-score of 0.
AGE_OFFSET = 30  # In answers. It limits the weight of the very newest ones.


def compute_retrieval_scores(case: Case) -> Floats:
    """Return, by member index, the sum over their answers of relevance divided by age."""
    recent_rows = slice(case.first_recent_row, None)
    tag_similarities = case.tags.similarity[recent_rows]
    question_similarities = case.question_words.similarity[recent_rows]
    answer_similarities = case.answer_words.similarity[recent_rows]
    z_scores = case.compute_z_scores(case.recent_similarities)
    relevance = (
        BASE_RELEVANCE
        + TAG_SIMILARITY_WEIGHT * tag_similarities**2
        + WORD_SIMILARITY_WEIGHT * (question_similarities**2 + answer_similarities**2)
        + np.exp(Z_SCORE_SCALE * z_scores)
    )
    ages = _count_later_answers(case, np.arange(case.first_recent_row, case.answer_count))
    scores = case.by_member(relevance / ages, recent_rows)
    if case.first_recent_row:
        _add_old_answer_scores(case, scores)
    return scores


def select_top_indices(scores: Floats, max_count: int) -> Indices:
    """Return the indices of the `max_count` largest `scores`, descending. Ties keep their order."""
    threshold = np.partition(scores, -max_count)[-max_count] if len(scores) > max_count else -np.inf
    candidate_indices = np.flatnonzero(scores >= threshold)
    order = np.argsort(-scores[candidate_indices], kind="stable")
    return candidate_indices[order[:max_count]]


def _add_old_answer_scores(case: Case, scores: Floats) -> None:
    """Add to `scores` the answers before `case.first_recent_row` that match a query term."""
    weighted_matches = [
        (TAG_SIMILARITY_WEIGHT, case.tags),
        (WORD_SIMILARITY_WEIGHT, case.question_words),
        (WORD_SIMILARITY_WEIGHT, case.answer_words),
    ]
    for weight, matches in weighted_matches:
        is_old = matches.answer_rows < case.first_recent_row
        rows = matches.answer_rows[is_old]
        # Over all matches of an answer, these products sum to its squared similarity.
        products = matches.contributions[is_old] * matches.similarity.take(rows)
        scores += case.by_member(weight * products / _count_later_answers(case, rows), rows)
    # A member's first answer always counts, so that every score is positive.
    first_rows = case.history.first_answer_rows
    has_old_answer = first_rows < case.first_recent_row
    ages = _count_later_answers(case, first_rows.clip(max=case.first_recent_row))
    scores += has_old_answer * AVERAGE_RELEVANCE / ages


def _count_later_answers(case: Case, answer_rows: Indices) -> Floats:
    """Return the age of each of `answer_rows` in answers, plus `AGE_OFFSET`."""
    return (case.answer_count + AGE_OFFSET - answer_rows).astype(np.float32)
