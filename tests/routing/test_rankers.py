"""The contract that every ranker must satisfy."""

import random
import shutil

import numpy as np
import pytest

from tests.support import synthetic_forum
from tests.support.published_baselines import (
    build_converging_settings,
    build_minimal_settings,
    limit_blas_threads,  # noqa: F401
)
from tests.support.torch_overhead import reduce_training_overhead  # noqa: F401
from threadwise import Forum, Thread
from threadwise.evaluation import splits
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.case import Case
from threadwise.routing.ranker import BASELINES, DEFAULT_RANKER, PUBLISHED

TOPIC_INDEPENDENT_RANKERS = {"most-answers", "recent-activity"}
ANSWERER_COUNT = 5
TORCH_RANKERS = [pytest.param(name, marks=pytest.mark.slow) for name in PUBLISHED]


@pytest.fixture(scope="module", params=[DEFAULT_RANKER, *BASELINES, *TORCH_RANKERS])
def trained(request, embedding_forum_directory, tmp_path_factory):
    """A forum, and the name of a ranker that has been trained on it."""
    ranker_name = request.param
    directory = tmp_path_factory.mktemp("ranker") / "forum"
    with Forum(shutil.copytree(embedding_forum_directory, directory)) as forum:
        if ranker_name != DEFAULT_RANKER:  # The copied forum already has a default model.
            forum.train(ranker_name, settings=build_converging_settings(ranker_name))
        yield forum, ranker_name


def test_topic_expert_is_ranked_first(trained):
    forum, ranker_name = trained
    for expert_id in synthetic_forum.VOCABULARY_BY_EXPERT:
        question = synthetic_forum.generate_question(expert_id, random.Random(1))
        expected_id = "chatty" if ranker_name in TOPIC_INDEPENDENT_RANKERS else expert_id
        suggestions = forum.routing.route_thread(question, ranker_name=ranker_name)
        assert suggestions.experts[0].user == expected_id


def test_probabilities_are_positive_descending_and_sum_below_one(trained):
    forum, ranker_name = trained
    experts = forum.route("bread dough", top=50, ranker=ranker_name).experts
    probabilities = [expert.probability for expert in experts]
    assert len(probabilities) == ANSWERER_COUNT
    assert probabilities == sorted(probabilities, reverse=True)
    assert min(probabilities) > 0
    assert sum(probabilities) < 1


def test_scores_are_equal_after_save_and_load(trained, tmp_path):
    forum, ranker_name = trained
    training = splits.build_training_context(forum.indexes.get_current())
    model = CalibratedRanker.fit(ranker_name, training, build_minimal_settings(ranker_name))
    model.save(tmp_path)
    case = Case(forum.indexes.get_current(), Thread(title="anchor in the harbour", tags=["boat"]))
    expected = model.score(case, case.eligible_members)
    actual = CalibratedRanker.load(tmp_path).score(case, case.eligible_members)
    assert np.array_equal(actual, expected)


def test_reopened_forum_routes_identically(trained):
    forum, ranker_name = trained
    expected = forum.route("yeast", ranker=ranker_name)
    with Forum(forum.path) as reopened_forum:
        assert reopened_forum.route("yeast", ranker=ranker_name) == expected


@pytest.mark.parametrize("title", ["?", "zzyzx", "これは何ですか", "long " * 50_000], ids=range(4))
def test_out_of_vocabulary_question_gets_valid_probabilities(trained, title):
    forum, ranker_name = trained
    experts = forum.route(title, tags=["unknown-tag"], asker="stranger", ranker=ranker_name).experts
    assert len(experts) == ANSWERER_COUNT
    assert all(0 <= expert.probability < 1 for expert in experts)


def test_exactly_the_distinct_candidates_are_ranked(trained):
    forum, ranker_name = trained
    question = Thread(title="loaf", candidates=["unknown", "sailor", "sailor"])
    first, second = forum.routing.route_thread(question, ranker_name=ranker_name).experts
    assert (first.user, second.user) == ("sailor", "unknown")
    assert first.probability > 0
    assert second.probability == 0


def test_question_before_the_first_answer_gets_no_suggestions(trained):
    forum, ranker_name = trained
    suggestions = forum.routing.route_thread(
        Thread(title="loaf", created=synthetic_forum.START_TIME), ranker_name=ranker_name
    )
    assert suggestions.experts == []
    assert not suggestions.good_match
