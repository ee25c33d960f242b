"""The features, the gradients and the weights file of the default ranker."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.support import synthetic_forum
from threadwise import Thread, ThreadwiseError
from threadwise.rankers.default import weights_file
from threadwise.rankers.default.dataset import LIST_LENGTH
from threadwise.rankers.default.feature_group import FeatureInputs
from threadwise.rankers.default.features import FEATURE_GROUPS, FEATURE_NAMES, compute_features
from threadwise.rankers.default.mlp import MLPScorer
from threadwise.rankers.default.ranker import PRIOR_PATH, WEIGHTS_FILE_NAME, TwoStageRanker
from threadwise.routing.case import Case
from threadwise.softmax import compute_newcomer_softmax

SWAPPED_FEATURE_NAMES = (FEATURE_NAMES[1], FEATURE_NAMES[0], *FEATURE_NAMES[2:])


def test_each_group_computes_exactly_its_declared_columns(lexical_forum):
    case = Case(lexical_forum.indexes.get_current(), Thread(title="bread dough", tags=["bread"]))
    inputs = FeatureInputs.from_case(case, case.eligible_members)
    for group in FEATURE_GROUPS:
        assert set(group.compute(inputs)) == set(group.column_names), group.name
    assert len(set(FEATURE_NAMES)) == len(FEATURE_NAMES)


def test_feature_names_identify_their_columns(lexical_forum):
    history = lexical_forum.indexes.get_current()
    case = Case(history, Thread(title="bread dough", tags=["bread"]))
    members = np.array([history.get_member_index("baker"), history.get_member_index("sailor")])
    columns = dict(zip(FEATURE_NAMES, compute_features(case, members).T.tolist(), strict=True))
    answer_count = sum(
        thread.answers[0].author == "baker" for thread in synthetic_forum.generate_threads()
    )
    assert columns["answering.log_count"][0] == pytest.approx(math.log(answer_count))
    assert columns["tag_coverage.covered_fraction"] == [1, 0]
    assert columns["best_match.tags_max"] == [1, 0]
    assert columns["context.has_embedding"] == [0, 0]
    baker_lift, sailor_lift = columns["affinity.tags_half_life_500"]
    assert baker_lift > 0 > sailor_lift


def test_feature_names_are_saved_with_the_weights(tmp_path):
    TwoStageRanker().save(tmp_path)
    with safe_open(tmp_path / WEIGHTS_FILE_NAME, framework="numpy") as file:
        assert tuple(json.loads(file.metadata()["feature_names"])) == FEATURE_NAMES


def test_model_saved_with_another_feature_order_is_refused(lexical_forum, monkeypatch):
    monkeypatch.setattr(weights_file, "FEATURE_NAMES", SWAPPED_FEATURE_NAMES)
    with pytest.raises(ThreadwiseError, match=f"feature 0 was saved as '{FEATURE_NAMES[0]}'"):
        lexical_forum.route("bread")


def test_weights_without_feature_names_load_only_in_the_original_order(tmp_path, monkeypatch):
    path = tmp_path / WEIGHTS_FILE_NAME
    tensors = load_file(PRIOR_PATH)
    save_file(tensors, path)
    assert np.array_equal(weights_file.load_scorer(path).hidden_weights, tensors["inner"])
    monkeypatch.setattr(weights_file, "FEATURE_NAMES", SWAPPED_FEATURE_NAMES)
    with pytest.raises(ValueError, match="feature 0"):
        weights_file.load_scorer(path)


@pytest.mark.parametrize(
    ("tensor_name", "values", "message"),
    [
        ("direct", np.zeros(3), "has shape"),
        ("base", np.array([np.nan]), "not finite"),
        ("spread", np.zeros(len(FEATURE_NAMES)), "not positive"),
    ],
)
def test_invalid_tensor_is_refused(tmp_path, tensor_name, values, message):
    path = tmp_path / WEIGHTS_FILE_NAME
    save_file(load_file(PRIOR_PATH) | {tensor_name: values}, path)
    with pytest.raises(ValueError, match=message):
        weights_file.load_scorer(path)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    question_count = 2
    prior_parameters = TwoStageRanker().scorer.get_parameters()
    parameters = {name: array.astype(np.float64) for name, array in prior_parameters.items()}
    scorer = MLPScorer(**parameters)
    shape = (question_count, LIST_LENGTH, len(FEATURE_NAMES))
    features = rng.normal(scorer.feature_mean, scorer.feature_std, shape)
    log_stratum_sizes = rng.normal(size=(question_count, LIST_LENGTH))
    labels = rng.random((question_count, LIST_LENGTH + 1))

    def compute_loss(scorer):
        probabilities = compute_newcomer_softmax(scorer.score(features) + log_stratum_sizes)
        return -(labels * np.log(probabilities)).sum() / question_count

    for name, gradient in scorer.compute_gradients(features, log_stratum_sizes, labels).items():
        step = rng.normal(size=gradient.shape) * 1e-8
        perturbed_scorer = replace(scorer, **{name: parameters[name] + step})
        loss_change = compute_loss(perturbed_scorer) - compute_loss(scorer)
        assert loss_change == pytest.approx((gradient * step).sum(), rel=1e-2)
