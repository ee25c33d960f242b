"""The softmax with a newcomer, and its calibration."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from threadwise.routing.calibration import Calibration, CalibrationSample
from threadwise.softmax import compute_log_normalizer, compute_newcomer_softmax


@pytest.mark.parametrize("logits", [[0.5, -2.0], [900.0, 899.0], [-900.0, -np.inf], []])
def test_softmax_equals_scipy_with_an_appended_zero_logit(logits):
    assert compute_newcomer_softmax(np.array(logits)) == pytest.approx(softmax([*logits, 0.0]))
    assert compute_log_normalizer(np.array(logits)).item() == pytest.approx(
        logsumexp([*logits, 0.0])
    )


def test_calibration_recovers_the_true_scale_and_offset():
    rng = np.random.default_rng(0)
    member_count = 12
    samples = []
    for scores in rng.normal(0, 2, (3000, member_count)):
        odds = np.append(np.exp(0.6 * scores - 1), 1)
        target = rng.choice(member_count + 1, p=odds / odds.sum())
        target_score = scores[target] if target < member_count else None
        samples.append(CalibrationSample.from_scores(scores, target_score))
    calibration = Calibration.fit(samples)
    assert calibration.scale == pytest.approx(0.6, abs=0.04)
    assert calibration.offset == pytest.approx(-1, abs=0.2)
