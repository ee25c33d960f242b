"""Percentile bootstrap confidence intervals, for ranking and classification metrics."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

RESAMPLE_COUNT = 2000
INTERVAL_QUANTILES = (0.025, 0.975)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A point estimate with its 95% bootstrap confidence interval. The fields are JSON keys."""

    value: float
    low: float
    high: float

    @classmethod
    def from_resamples(cls, value: float, resampled_values: NDArray[np.float64]) -> Self:
        """Build the estimate from a statistic's `value` on the data and on each resample."""
        low, high = np.quantile(resampled_values, INTERVAL_QUANTILES)
        return cls(float(value), float(low), float(high))


def bootstrap_sums(samples: NDArray[Any]) -> NDArray[Any]:
    """Resample `samples` with replacement, and return the sum of each resample.

    `samples` has shape (n,) or (n, k), and the result (RESAMPLE_COUNT,) or (RESAMPLE_COUNT, k).
    The seed is fixed, so equal inputs give equal intervals.
    """
    sample_count = len(samples)
    # Drawing a multinomial count for each distinct sample is equivalent to drawing n indices,
    # and its cost depends on the number of distinct samples, not on n.
    distinct_samples, counts = np.unique(samples, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    resampled_counts = rng.multinomial(sample_count, counts / sample_count, RESAMPLE_COUNT)
    sums: NDArray[Any] = resampled_counts @ distinct_samples
    return sums
