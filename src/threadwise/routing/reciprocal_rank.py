"""Mean reciprocal rank (MRR), for model selection and for evaluation reports."""

import numpy as np
from numpy.typing import ArrayLike

from threadwise.routing.arrays import Floats


def compute_reciprocal_ranks(ranks: ArrayLike) -> Floats:
    """Return 1 / rank for each 1-based rank. Infinity, for an unranked target, gives 0."""
    return np.reciprocal(np.asarray(ranks, dtype=np.float64))


def compute_mrr(ranks: ArrayLike) -> float:
    """Return the mean reciprocal rank of the non-empty, 1-based `ranks`."""
    return float(compute_reciprocal_ranks(ranks).mean())
