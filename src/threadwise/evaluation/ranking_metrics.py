"""Metrics for rankings with exactly one relevant member, and their statistical significance."""

from collections.abc import Sequence

import numpy as np

from threadwise.evaluation.bootstrap import Estimate, bootstrap_sums
from threadwise.routing.arrays import Floats
from threadwise.routing.reciprocal_rank import compute_reciprocal_ranks

HIT_RATE_CUTOFFS = (1, 3, 10)
NDCG_CUTOFF = 20
PERMUTATION_COUNT = 2000
TIE_TOLERANCE = 1e-9  # absorbs rounding when a permuted difference equals the observed one
TOP_MEMBER_COUNT = 5


def compute_question_metrics(ranks: Floats) -> dict[str, Floats]:
    """Compute each metric per question. Every value has the shape of `ranks`.

    `ranks` holds the 1-based rank of the target member, or infinity if they were not ranked.
    The mean of the "mrr" entry is the mean reciprocal rank.
    """
    values_by_metric: dict[str, Floats] = {"mrr": compute_reciprocal_ranks(ranks)}
    for cutoff in HIT_RATE_CUTOFFS:
        values_by_metric[f"hit@{cutoff}"] = (ranks <= cutoff).astype(float)
    values_by_metric[f"ndcg@{NDCG_CUTOFF}"] = (ranks <= NDCG_CUTOFF) / np.log2(ranks + 1)
    return values_by_metric


def estimate_mean(values: Floats) -> Estimate:
    """Return the mean of the per-question `values`, with its bootstrap confidence interval."""
    resampled_means = bootstrap_sums(values) / len(values)
    return Estimate.from_resamples(float(values.mean()), resampled_means)


def compute_p_value(values: Floats, baseline_values: Floats) -> float:
    """Run a paired, two-sided permutation test on the mean of two rankers' per-question values."""
    differences = values - baseline_values
    # A permutation flips the sign of each difference at random. Equal magnitudes are grouped,
    # so one binomial draw per group gives the number that stay positive.
    magnitudes, counts = np.unique(np.abs(differences), return_counts=True)
    rng = np.random.default_rng(0)
    positive_counts = rng.binomial(counts, 0.5, (PERMUTATION_COUNT, len(counts)))
    permuted_sums = (2 * positive_counts - counts) @ magnitudes
    is_as_extreme = np.abs(permuted_sums) >= abs(differences.sum()) - TIE_TOLERANCE
    return float((is_as_extreme.sum() + 1) / (PERMUTATION_COUNT + 1))


def compute_concentration(suggested_members: Sequence[int]) -> float:
    """Return the fraction of suggestions that go to the `TOP_MEMBER_COUNT` most suggested."""
    _, suggestion_counts = np.unique(suggested_members, return_counts=True)
    top_counts = np.sort(suggestion_counts)[-TOP_MEMBER_COUNT:]
    return float(top_counts.sum() / max(len(suggested_members), 1))
