"""Baseline rankers that need no training."""

from abc import abstractmethod

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.ranker import Ranker
from threadwise.timestamps import DAY_SECONDS

SHORT_HALF_LIFE_SECONDS = 30 * DAY_SECONDS
LONG_HALF_LIFE_SECONDS = 180 * DAY_SECONDS
TIE_BREAK_WEIGHT = 1e-6
LOG_EPSILON = 1e-30
NEIGHBOR_COUNT = 100
BM25_K1 = 1.2
BM25_B = 0.75


class WeightedCountRanker(Ranker):
    """Scores a member by the logarithm of the total weight of their answers."""

    @abstractmethod
    def compute_weights(self, case: Case) -> Floats:
        """Return the weight of each visible answer."""

    def score(self, case: Case, members: Indices) -> Floats:
        # Evaluation counts a tie against the ranker, so recent activity breaks ties.
        tie_breakers = TIE_BREAK_WEIGHT * _compute_time_decay(case, LONG_HALF_LIFE_SECONDS)
        totals = case.by_member(self.compute_weights(case) + tie_breakers)
        scores: Floats = np.log(totals[members] + LOG_EPSILON)
        return scores


class MostAnswersRanker(WeightedCountRanker):
    """Counts all answers equally."""

    def compute_weights(self, case: Case) -> Floats:
        return np.ones(case.answer_count)


class RecentActivityRanker(WeightedCountRanker):
    """Weights answers by recency."""

    def compute_weights(self, case: Case) -> Floats:
        return _compute_time_decay(case, SHORT_HALF_LIFE_SECONDS)


class RecentTagsRanker(WeightedCountRanker):
    """Weights answers by recency and by the tags that they share with the question."""

    def compute_weights(self, case: Case) -> Floats:
        return case.tags.similarity * _compute_time_decay(case, LONG_HALF_LIFE_SECONDS)


class RecentWordsRanker(WeightedCountRanker):
    """Weights answers by recency and by the lexical similarity of their questions."""

    def compute_weights(self, case: Case) -> Floats:
        return case.question_words.similarity * _compute_time_decay(case, LONG_HALF_LIFE_SECONDS)


class NearestQuestionsRanker(WeightedCountRanker):
    """Weights the `NEIGHBOR_COUNT` answers with the most similar questions by that similarity."""

    def compute_weights(self, case: Case) -> Floats:
        similarities = case.compute_similarities(np.arange(case.answer_count))
        if case.answer_count <= NEIGHBOR_COUNT:
            return np.maximum(similarities, 0)
        threshold = max(np.partition(similarities, -NEIGHBOR_COUNT)[-NEIGHBOR_COUNT], 0)
        return np.where(similarities >= threshold, similarities, 0)


class BM25Ranker(Ranker):
    """Okapi BM25, in which a member's document consists of the questions that they answered."""

    def score(self, case: Case, members: Indices) -> Floats:
        term_frequencies = _count_terms_by_member(case)
        document_lengths = case.by_member(case.history.answers.question_term_count)
        document_count = max(int(np.count_nonzero(document_lengths)), 1)
        document_frequencies = np.count_nonzero(term_frequencies, axis=1)
        idf = np.log1p((document_count - document_frequencies + 0.5) / (document_frequencies + 0.5))

        total_length = max(float(document_lengths.sum()), 1)
        relative_lengths = document_lengths[members] * document_count / total_length
        length_norms = BM25_K1 * (1 - BM25_B + BM25_B * relative_lengths)
        frequencies = term_frequencies[:, members]
        saturated_frequencies = frequencies * (BM25_K1 + 1) / (frequencies + length_norms)
        scores: Floats = (idf[:, None] * saturated_frequencies).sum(axis=0)
        return scores


def _count_terms_by_member(case: Case) -> Indices:
    """Return the answers that match each query term, with shape (term_count, member_count)."""
    matches = case.question_words
    member_count = case.history.member_count
    authors = case.history.answers.member[matches.answer_rows]
    flat_indices = matches.term_indices * member_count + authors
    counts = np.bincount(flat_indices, minlength=len(matches.term_weights) * member_count)
    return counts.reshape(-1, member_count)


def _compute_time_decay(case: Case, half_life_seconds: float) -> Floats:
    """Return the exponentially decayed weight of each visible answer."""
    return np.exp2(-case.compute_ages(case.history.answers.created) / half_life_seconds)
