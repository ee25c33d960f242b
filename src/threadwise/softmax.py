"""Numerically stable softmax in NumPy. Importing SciPy's would slow down every command.

Routing adds one class whose logit is fixed at 0: the newcomer, who stands for everyone who has not
answered yet. The members' probabilities therefore sum to less than 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]

NEWCOMER_LOGIT = 0.0


class _Exponentials(NamedTuple):
    """The values of `exp(logit - shift)`, where `shift` is the largest logit."""

    terms: Floats  # (..., n)
    extra_term: Floats  # (..., 1)
    total: Floats  # (..., 1)
    shift: Floats  # (..., 1)


def compute_softmax(logits: Floats) -> Floats:
    """Map `logits` of shape (..., n) to probabilities of the same shape."""
    exponentials = _exponentiate(logits, extra_logit=-math.inf)
    return exponentials.terms / exponentials.total


def compute_newcomer_softmax(logits: Floats) -> Floats:
    """Map `logits` of shape (..., n) to probabilities of shape (..., n + 1), the newcomer last."""
    exponentials = _exponentiate(logits, NEWCOMER_LOGIT)
    terms = np.concatenate([exponentials.terms, exponentials.extra_term], axis=-1)
    return terms / exponentials.total


def compute_log_normalizer(logits: Floats) -> Floats:
    """Return the log of the denominator of `compute_newcomer_softmax`, with shape (..., 1)."""
    exponentials = _exponentiate(logits, NEWCOMER_LOGIT)
    log_normalizer: Floats = exponentials.shift + np.log(exponentials.total)
    return log_normalizer


def _exponentiate(logits: Floats, extra_logit: float) -> _Exponentials:
    shift = logits.max(axis=-1, keepdims=True, initial=extra_logit)
    terms = np.exp(logits - shift)
    extra_term = np.exp(extra_logit - shift)
    total = terms.sum(axis=-1, keepdims=True) + extra_term
    return _Exponentials(terms, extra_term, total, shift)
