"""Similarity features: a member's best-matching answers, and their coverage of each query term."""

from collections.abc import Callable

import numpy as np

from threadwise.rankers.default.feature_group import (
    SIMILARITY_NAMES,
    Columns,
    FeatureGroup,
    FeatureInputs,
)
from threadwise.routing.arrays import Indices
from threadwise.routing.case import Case
from threadwise.routing.term_matching import TermMatches

Z_SCORE_DIVISOR = 4  # Brings z-scores to about the range of the lexical similarities.
RECENT_MATCH_ANSWER_COUNT = 5
COVERAGE_PSEUDOCOUNT = 0.3

BEST_MATCH_COLUMN_NAMES = tuple(
    f"{name}_{scope}" for scope in ("max", "recent_max", "newest") for name in SIMILARITY_NAMES
)
COVERAGE_COLUMN_NAMES = (
    "mean_log_lift",
    "min_log_lift",
    "max_log_lift",
    "most_frequent_term_log_lift",
    "covered_fraction",
    "mean_log_count",
    "mean_sqrt_fraction",
)


def _compute_best_match_features(inputs: FeatureInputs) -> Columns:
    """Return each similarity's maximum over all and over recent answers, and its newest value."""
    answers = inputs.member_answers
    similarities = inputs.similarities[:, : len(answers.rows)] * answers.mask
    similarities[SIMILARITY_NAMES.index("embedding")] /= Z_SCORE_DIVISOR
    recent_similarities = similarities[:, answers.first_blocks, :RECENT_MATCH_ANSWER_COUNT]
    values_by_scope = {
        "max": answers.reduce_by_member(np.maximum, similarities),
        "recent_max": recent_similarities.max(axis=2),
        "newest": recent_similarities[..., 0],
    }
    return {
        f"{name}_{scope}": column
        for scope, values in values_by_scope.items()
        for name, column in zip(SIMILARITY_NAMES, values, strict=True)
    }


def _compute_coverage_features(inputs: FeatureInputs, matches: TermMatches) -> Columns:
    """Aggregate per-term statistics, which tell broad coverage from depth in one term.

    The lift of a term is the member's number of matching answers over the number expected from
    their activity. Means are weighted by `matches.term_weights`.
    """
    if not len(matches.term_weights):
        return dict.fromkeys(COVERAGE_COLUMN_NAMES, 0.0)
    case = inputs.case
    counts = _count_matches(case, inputs.members, matches)
    first_rows = matches.first_searched_rows
    searched_counts = inputs.member_answers.total_counts[:, None]
    if first_rows.any():
        postings = case.history.answers_by_member
        searched_counts = searched_counts - postings.count_rows(inputs.members[:, None], first_rows)
    expected_counts = searched_counts * matches.match_counts / (case.answer_count - first_rows)
    log_lifts = np.log((counts + COVERAGE_PSEUDOCOUNT) / (expected_counts + COVERAGE_PSEUDOCOUNT))
    weights = matches.term_weights / matches.term_weights.sum()
    return {
        "mean_log_lift": log_lifts @ weights,
        "min_log_lift": log_lifts.min(axis=1),
        "max_log_lift": log_lifts.max(axis=1),
        "most_frequent_term_log_lift": log_lifts[:, matches.match_counts.argmax()],
        "covered_fraction": (counts > 0) @ weights,
        "mean_log_count": np.log1p(counts) @ weights,
        "mean_sqrt_fraction": np.sqrt(counts / matches.match_counts) @ weights,
    }


def _count_matches(case: Case, members: Indices, matches: TermMatches) -> Indices:
    """Count the matches by author and term, with shape (len(members), term_count)."""
    term_count = len(matches.term_weights)
    # The matches of all other members go to one extra row, which is dropped.
    extra_row = len(members)
    rows_by_member = np.full(case.history.member_count, extra_row)
    rows_by_member[members] = np.arange(len(members))
    authors = case.history.answers.member.take(matches.answer_rows)
    flat_indices = rows_by_member.take(authors) * term_count + matches.term_indices
    counts = np.bincount(flat_indices, minlength=(extra_row + 1) * term_count)
    return counts.reshape(-1, term_count)[:extra_row]


def _create_coverage_group(name: str, get_matches: Callable[[Case], TermMatches]) -> FeatureGroup:
    def compute_features(inputs: FeatureInputs) -> Columns:
        return _compute_coverage_features(inputs, get_matches(inputs.case))

    return FeatureGroup(name, COVERAGE_COLUMN_NAMES, compute_features)


BEST_MATCH_FEATURES = FeatureGroup(
    "best_match", BEST_MATCH_COLUMN_NAMES, _compute_best_match_features
)
TAG_COVERAGE_FEATURES = _create_coverage_group("tag_coverage", lambda case: case.tags)
QUESTION_COVERAGE_FEATURES = _create_coverage_group(
    "question_coverage", lambda case: case.question_words
)
ANSWER_COVERAGE_FEATURES = _create_coverage_group("answer_coverage", lambda case: case.answer_words)
