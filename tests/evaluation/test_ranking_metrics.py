"""Ranks, metrics, confidence intervals and significance tests."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from threadwise.evaluation import ranking_metrics
from threadwise.evaluation.replay import RankingRun
from threadwise.routing.reciprocal_rank import compute_mrr


def test_mrr_counts_unranked_target_as_zero():
    assert compute_mrr([1, 2, 4, math.inf]) == 0.4375


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.data())
def test_target_member_ranks_last_among_ties(scores, data):
    target_member = data.draw(st.integers(0, len(scores) - 1))
    run = RankingRun()
    run.add_ranking(np.arange(len(scores)), np.array(scores, float), target_member)
    assert run.ranks == [sum(score >= scores[target_member] for score in scores)]


def test_confidence_interval_and_p_value_match_scipy():
    rng = np.random.default_rng(0)
    values = 1 / rng.integers(1, 8, 300)
    baseline_values = 1 / rng.integers(1, 9, 300)

    bootstrap_result = stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    expected_interval = tuple(bootstrap_result.confidence_interval)
    estimate = ranking_metrics.estimate_mean(values)
    assert (estimate.low, estimate.high) == pytest.approx(expected_interval, abs=0.004)

    permutation_result = stats.permutation_test(
        [values - baseline_values], np.mean, permutation_type="samples", random_state=0
    )
    p_value = ranking_metrics.compute_p_value(values, baseline_values)
    assert p_value == pytest.approx(permutation_result.pvalue, abs=0.04)
    assert ranking_metrics.compute_p_value(values, values) == 1
