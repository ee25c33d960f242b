"""Ranking losses and reciprocal ranks, computed from the scores of a weighted member sample."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

MIN_OUTRANKING_PROBABILITY = 1e-9  # Avoids a division by zero.

type PairwiseLoss = Callable[[Tensor], Tensor]
"""An elementwise function of the preferred member's score minus the other member's score."""


@dataclass(frozen=True)
class RankingBatch:
    """The scores and labels of a batch of questions that share one sample of members.

    The papers sample negatives uniformly for each question. A sum over the shared sample, weighted
    by `negative_weights`, has the same expectation.

    Attributes:
        scores: Shape (questions, members).
        positive_indices: The column of each question's target member, with shape (questions,).
        is_answerer: Whether the member answered the question, with shape (questions, members).
        negative_weights: The number of forum members that each sampled member represents, with
            shape (questions, members). It is 0 for the target member and the asker.
    """

    scores: Tensor
    positive_indices: Tensor
    is_answerer: Tensor
    negative_weights: Tensor

    @property
    def positive_scores(self) -> Tensor:
        """The score of each question's target member, with shape (questions, 1)."""
        return self.scores.gather(1, self.positive_indices[:, None])

    def compute_negative_mean(self, values: Tensor) -> Tensor:
        """Average `values`, with shape (questions, members), over uniformly sampled negatives."""
        return _compute_weighted_mean(values, self.negative_weights)

    def compute_cross_entropy(self, negative_count: int | None = None) -> Tensor:
        """Return the softmax loss against `negative_count` random members; all members if None."""
        weights = self.negative_weights
        if negative_count is not None:
            weights = negative_count * _normalize_weights(weights)
        logits = torch.cat([self.positive_scores, self.scores + weights.log()], dim=1)
        return -logits.log_softmax(dim=1)[:, 0].mean()

    def compute_pairwise_loss(self, pairwise_loss: PairwiseLoss) -> Tensor:
        """Return the loss for ranking the target member above a random other member."""
        return self.compute_negative_mean(pairwise_loss(self.positive_scores - self.scores))

    def compute_answerer_loss(self, pairwise_loss: PairwiseLoss) -> Tensor:
        """Return the loss for ranking each answerer above a random member who did not answer."""
        question_indices, member_indices = self.is_answerer.nonzero(as_tuple=True)
        answerer_scores = self.scores[question_indices, member_indices, None]
        differences = answerer_scores - self.scores[question_indices]
        weights = (self.negative_weights * ~self.is_answerer)[question_indices]
        return _compute_weighted_mean(pairwise_loss(differences), weights)

    def compute_best_answerer_loss(self, pairwise_loss: PairwiseLoss) -> Tensor:
        """Return the loss for ranking the target member above the question's other answerers."""
        losses = pairwise_loss(self.positive_scores - self.scores)
        return _compute_weighted_mean(losses, self.negative_weights * self.is_answerer)

    def estimate_reciprocal_ranks(self, candidate_count: int | None) -> Tensor:
        """Estimate the reciprocal rank of each question's target member.

        The rank is within a random list of `candidate_count` members, or among all members if None.
        """
        is_outranking = self.scores >= self.positive_scores
        if candidate_count is None:
            return 1 / (1 + (self.negative_weights * is_outranking).sum(dim=1))
        probabilities = (_normalize_weights(self.negative_weights) * is_outranking).sum(dim=1)
        probabilities = probabilities.double().clamp(MIN_OUTRANKING_PROBABILITY, 1)
        # The expectation of 1 / (1 + X) for X ~ Binomial(candidate_count - 1, probability).
        return (1 - (1 - probabilities).pow(candidate_count)) / (candidate_count * probabilities)


def make_hinge_loss(margin: float) -> PairwiseLoss:
    """Return the loss `max(0, margin - difference)`."""
    return lambda differences: (margin - differences).relu()


def _normalize_weights(weights: Tensor) -> Tensor:
    """Scale each row to sum to 1. Nonzero weights are at least 1, and a zero row stays zero."""
    return weights / weights.sum(dim=1, keepdim=True).clamp(min=1)


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (_normalize_weights(weights) * values).sum(dim=1).mean()
