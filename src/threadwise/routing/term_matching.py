"""Lexical retrieval: the past answers that share IDF-weighted terms with a question."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.index.postings import PostingsView

MAX_QUERY_TERM_COUNT = 24  # A longer question is matched by its most discriminative terms.
# A term matches only its newest answers. Their count is the number of its recent answers (from
# `first_recent_row` on), clipped to this range.
MIN_MATCHES_PER_TERM = 12_000
MAX_MATCHES_PER_TERM = 20_000
# Lowers the selection priority of the rarest terms, which are mostly names and typos.
RARE_TERM_PSEUDOCOUNT = 2


@dataclass(frozen=True)
class TermMatches:
    """The matches of a question in one text field. A match is a pair of a term and an answer."""

    # One value per selected query term:
    term_weights: Floats  # The IDF times the term's weight in the query.
    match_counts: Indices
    first_searched_rows: Indices  # The answer row from which no match was omitted.
    # One value per match:
    term_indices: Indices  # Into the arrays above.
    answer_rows: Indices
    contributions: Floats  # What the match adds to the answer's similarity.
    # One value per visible answer, from 0 to about 1:
    similarity: Floats

    def count_matched_terms(self, answer_rows: Indices) -> Indices:
        """Return the number of query terms that each of `answer_rows` matches."""
        starts = self._sorted_rows.searchsorted(answer_rows, side="left")
        stops = self._sorted_rows.searchsorted(answer_rows, side="right")
        return stops - starts

    @cached_property
    def _sorted_rows(self) -> Indices:
        return np.sort(self.answer_rows)


def match_terms(
    query_weights: Mapping[int, float],
    postings: PostingsView,
    field_lengths: Floats,
    first_recent_row: int,
) -> TermMatches:
    """Match the terms of `query_weights` against `postings`.

    `field_lengths` holds the number of terms in the field for each visible answer. The answers
    from `first_recent_row` on count as recent.
    """
    answer_count = len(field_lengths)
    terms = np.array(sorted(query_weights), np.int64)
    frequencies = postings.count_rows(terms)
    inverse_frequencies = np.log1p(answer_count / (frequencies + 1))
    weights = inverse_frequencies * [query_weights[term] for term in terms.tolist()]

    selected_indices = _select_terms(weights, frequencies)
    terms = terms[selected_indices]
    frequencies = frequencies[selected_indices]
    weights = weights[selected_indices]

    match_counts = frequencies
    if answer_count > MIN_MATCHES_PER_TERM:
        recent_counts = frequencies - postings.count_rows(terms, first_recent_row)
        max_counts = recent_counts.clip(MIN_MATCHES_PER_TERM, MAX_MATCHES_PER_TERM)
        match_counts = np.minimum(max_counts, frequencies)
    answer_rows = postings.find_newest_rows(terms, match_counts)
    term_indices = np.arange(len(terms)).repeat(match_counts)
    oldest_matched_rows = answer_rows[match_counts.cumsum() - match_counts]

    unit_weights = (weights / np.linalg.norm(weights)).astype(np.float32)
    contributions = unit_weights[term_indices] / np.sqrt(field_lengths.take(answer_rows))
    similarity = np.zeros(answer_count, np.float32)
    np.add.at(similarity, answer_rows, contributions)
    return TermMatches(
        term_weights=weights,
        match_counts=match_counts,
        first_searched_rows=np.where(match_counts < frequencies, oldest_matched_rows, 0),
        term_indices=term_indices,
        answer_rows=answer_rows,
        contributions=contributions,
        similarity=similarity,
    )


def _select_terms(weights: Floats, frequencies: Indices) -> Indices:
    """Return the indices of the most discriminative terms that occur in the forum."""
    priorities = weights * frequencies / (frequencies + RARE_TERM_PSEUDOCOUNT)
    term_count = min(MAX_QUERY_TERM_COUNT, np.count_nonzero(frequencies))
    return (-priorities).argsort(kind="stable")[:term_count]
