"""Calibrates any ranker's scores into probabilities, with a scaled and shifted softmax."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from threadwise.routing.arrays import Floats
from threadwise.softmax import compute_log_normalizer

# Gaussian priors around the identity, which keep the fit on a small forum close to it.
LOG_SCALE_PRIOR_STD = 0.25
OFFSET_PRIOR_STD = 1.0
BIN_COUNT = 40


@dataclass(frozen=True)
class CalibrationSample:
    """The scores of one validation question, in bins that widen geometrically with rank.

    Binning makes the cost of the fit independent of the number of members.
    """

    mean_scores: Floats  # Shape (BIN_COUNT,).
    member_counts: Floats  # Shape (BIN_COUNT,); 0 for an unused bin.
    target_score: float | None  # None if the target member is a newcomer.

    @classmethod
    def from_scores(cls, scores: Floats, target_score: float | None) -> CalibrationSample:
        """Bin the `scores` of all eligible members. There must be at least one."""
        sorted_scores = np.sort(scores)[::-1]
        bin_starts = np.unique(np.geomspace(1, len(scores), BIN_COUNT).astype(int)) - 1
        member_counts = np.diff(bin_starts, append=len(scores))
        mean_scores = np.add.reduceat(sorted_scores, bin_starts) / member_counts
        padding = (0, BIN_COUNT - len(bin_starts))
        return cls(np.pad(mean_scores, padding), np.pad(member_counts, padding), target_score)


@dataclass(frozen=True)
class Calibration:
    """A softmax over the logits `scale * score + offset` and a newcomer. Stored in the manifest."""

    scale: float = 1.0
    offset: float = 0.0

    def compute_log_probabilities(self, scores: Floats, all_scores: Floats) -> Floats:
        """Return the log-probability of each of `scores`, normalized over `all_scores`."""
        log_normalizer = compute_log_normalizer(self.scale * all_scores + self.offset)
        log_probabilities: Floats = self.scale * scores + self.offset - log_normalizer
        return log_probabilities

    @classmethod
    def fit(cls, samples: Sequence[CalibrationSample]) -> Calibration:
        """Return the maximum a posteriori estimate for `samples`; the identity without any."""
        from scipy.optimize import minimize
        from scipy.special import logsumexp

        if not samples:
            return cls()
        newcomer_column = ((0, 0), (0, 1))
        scores = np.array([sample.mean_scores for sample in samples])
        member_counts = np.array([sample.member_counts for sample in samples])
        member_counts = np.pad(member_counts, newcomer_column, constant_values=1)
        target_scores = np.array(
            [sample.target_score for sample in samples if sample.target_score is not None]
        )

        def compute_negative_log_posterior(parameters: Floats) -> float:
            log_scale, offset = parameters
            scale = np.exp(log_scale)
            logits = np.pad(scale * scores + offset, newcomer_column)
            log_normalizers = logsumexp(logits, b=member_counts, axis=1)
            target_logits = scale * target_scores + offset
            penalty = (
                (log_scale / LOG_SCALE_PRIOR_STD) ** 2 + (offset / OFFSET_PRIOR_STD) ** 2
            ) / 2
            return float(log_normalizers.sum() - target_logits.sum() + penalty)

        result = minimize(compute_negative_log_posterior, np.zeros(2), method="L-BFGS-B")
        log_scale, offset = result.x
        return cls(float(np.exp(log_scale)), float(offset))
