"""Behaviour of the published baselines that the contract of all rankers does not cover."""

import math
import os
import random
import sys
from dataclasses import replace

import pytest

from tests.support import synthetic_forum
from tests.support.published_baselines import (
    build_converging_settings,
    build_minimal_settings,
    fit_baseline,
)
from threadwise import Answer, Thread
from threadwise.errors import InputError, ThreadwiseError
from threadwise.routing.case import Case
from threadwise.routing.ranker import PUBLISHED, get_ranker_class
from threadwise.store import mutations
from threadwise.text.encoder import NO_ENCODER
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

pytestmark = pytest.mark.slow

CUTOFF_DAY = 100
CUTOFF_TIME = synthetic_forum.START_TIME + CUTOFF_DAY * DAY_SECONDS


def compute_scores_by_id(ranker, history, created=None):
    case = Case(history, Thread(title="anchor and sourdough", author="asker1", created=created))
    member_ids = [history.member_ids[member] for member in case.eligible_members]
    return dict(zip(member_ids, ranker.score(case, case.eligible_members), strict=True))


@pytest.fixture(scope="module")
def original_forum(tmp_path_factory):
    """The synthetic forum. Tests must not change it."""
    directory = tmp_path_factory.mktemp("original")
    with synthetic_forum.create_forum(directory, synthetic_forum.generate_threads()) as forum:
        yield forum


@pytest.fixture(scope="module")
def diverged_history(tmp_path_factory):
    """The history of a forum with other posts after the cutoff, and another import order."""
    threads = synthetic_forum.generate_threads()
    for thread in threads[CUTOFF_DAY:]:
        thread.title = "anchor novel words"
        thread.tags = ["novel"]
        thread.answers = [replace(thread.answers[0], author="latecomer")]
    directory = tmp_path_factory.mktemp("diverged")
    with synthetic_forum.create_forum(directory, reversed(threads)) as forum:
        yield forum.indexes.get_current()


@pytest.fixture(scope="module")
def updated_history(tmp_path_factory):
    """The history of the synthetic forum after an edit and a backdated new thread."""
    threads = synthetic_forum.generate_threads()
    edited_thread = replace(threads[-1], title="anchor sourdough", tags=["boat"])
    created = synthetic_forum.START_TIME + 50.5 * DAY_SECONDS
    new_thread = synthetic_forum.generate_question(
        "sailor", random.Random(0), id="new", created=created
    )
    new_thread.answers = [Answer(id="first", author="newcomer", created=created + HOUR_SECONDS)]
    with synthetic_forum.create_forum(tmp_path_factory.mktemp("updated"), threads) as forum:
        forum.indexes.get_current()
        mutations.save_records(forum.directory.store, [edited_thread, new_thread])
        yield forum.indexes.get_current()


@pytest.fixture(scope="module")
def body_only_forum(tmp_path_factory):
    """The synthetic forum without askers, tags or titles, and with one answer per thread."""
    threads = [
        replace(
            thread, title="", body=thread.title, author=None, tags=[], answers=thread.answers[:1]
        )
        for thread in synthetic_forum.generate_threads()
    ]
    with synthetic_forum.create_forum(tmp_path_factory.mktemp("body_only"), threads) as forum:
        yield forum


@pytest.fixture(scope="module", params=PUBLISHED)
def ranker(request, original_forum):
    """Each baseline, trained on the posts of `original_forum` before `CUTOFF_TIME`."""
    return fit_baseline(request.param, original_forum.indexes.get_current(), CUTOFF_TIME)


@pytest.fixture
def forum(tmp_path):
    """An untrained synthetic forum, in the directory that the `cli` fixture uses."""
    with synthetic_forum.create_forum(
        tmp_path / "forum", synthetic_forum.generate_threads()
    ) as forum:
        yield forum


def test_posts_after_cutoff_change_neither_training_nor_scores(
    ranker, original_forum, diverged_history
):
    expected = compute_scores_by_id(ranker, original_forum.indexes.get_current(), CUTOFF_TIME)
    diverged_ranker = fit_baseline(ranker.name.lower(), diverged_history, CUTOFF_TIME)
    actual = compute_scores_by_id(diverged_ranker, diverged_history, CUTOFF_TIME)
    assert len(set(expected.values())) == 5
    assert actual == pytest.approx(expected, abs=1e-4)


def test_incremental_update_matches_freshly_loaded_ranker(ranker, updated_history, tmp_path):
    ranker.save(tmp_path)
    actual = compute_scores_by_id(ranker, updated_history)
    expected = compute_scores_by_id(type(ranker).load(tmp_path), updated_history)
    assert math.isfinite(actual["newcomer"])
    assert actual == pytest.approx(expected, abs=1e-4)


def test_each_post_is_encoded_once_across_cutoffs(ranker, original_forum, tmp_path, monkeypatch):
    ranker.save(tmp_path)
    loaded_ranker = type(ranker).load(tmp_path)
    encode_posts = loaded_ranker.encode_posts
    encoded_rows = []

    def record_rows(history, rows):
        encoded_rows.extend(rows.tolist())
        return encode_posts(history, rows)

    monkeypatch.setattr(loaded_ranker, "encode_posts", record_rows)
    history = original_forum.indexes.get_current()
    for day in (10, 11, 30, 20, 31):
        compute_scores_by_id(loaded_ranker, history, synthetic_forum.START_TIME + day * DAY_SECONDS)
    last_view = history.get_view(synthetic_forum.START_TIME + 31 * DAY_SECONDS)
    assert encoded_rows == list(range(len(loaded_ranker.get_post_hashes(last_view))))


@pytest.mark.parametrize("ranker_name", sorted(set(PUBLISHED) - {"tcqr"}))
def test_training_needs_no_askers_tags_titles_or_encoder(ranker_name, body_only_forum):
    settings = build_converging_settings(ranker_name)
    body_only_forum.train(ranker_name, encoder=NO_ENCODER, settings=settings)
    suggestions = body_only_forum.route("", body="boat sail anchor mast", ranker=ranker_name)
    assert suggestions.experts[0].user == "sailor"


@pytest.mark.parametrize("ranker_name", ["doc2vec", "useremb", "rmrn", "nerank"])
def test_score_is_independent_of_other_candidates(ranker_name, long_tail_history):
    ranker = fit_baseline(ranker_name, long_tail_history)
    case = Case(long_tail_history, Thread(title="yeast"))
    subset = slice(None, None, -7)
    expected = ranker.score(case, case.eligible_members)[subset]
    assert ranker.score(case, case.eligible_members[subset]) == pytest.approx(expected, abs=1e-5)


def test_doc2vec_routing_is_independent_of_hash_seed(forum, cli, cli_process):
    forum.train("doc2vec", encoder=NO_ENCODER)
    arguments = ("route", "yeast", "--ranker", "doc2vec", "--json")
    other_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    expected = cli(*arguments).stdout
    assert "baker" in expected
    assert cli_process(*arguments, PYTHONHASHSEED=other_seed).stdout == expected


def test_saved_model_has_no_member_ids_and_erasure_lists_it(forum):
    forum.train("nerank", encoder=NO_ENCODER, settings=build_minimal_settings("nerank"))
    paths = list(forum.directory.get_model_registry("nerank").get_current_version().iterdir())
    assert {path.suffix for path in paths} == {".json", ".safetensors"}
    assert not any(b"gardener" in path.read_bytes() for path in paths)
    assert forum.erasure.erase_member("gardener").retrain == ["nerank"]
    experts = forum.route("compost", ranker="nerank").experts
    assert "gardener" not in [expert.user for expert in experts]


def test_invalid_training_input_is_rejected(forum):
    with pytest.raises(InputError, match="at least 20"):
        forum.train(
            "useremb", encoder=NO_ENCODER, until=synthetic_forum.START_TIME + 12 * DAY_SECONDS
        )
    with pytest.raises(InputError, match="encoder"):
        forum.train("tcqr", encoder=NO_ENCODER)
    with pytest.raises(InputError, match="no setting 'rate'"):
        forum.train("doc2vec", settings={"rate": "1"})
    with pytest.raises(InputError, match="multiple of 4"):
        forum.train("pmef", settings={"width": "7"})


@pytest.mark.parametrize("ranker_name", PUBLISHED)
def test_missing_neural_extra_is_reported_with_install_command(ranker_name, monkeypatch):
    for module_name in list(sys.modules):
        if module_name.startswith(("threadwise.neural", "threadwise.rankers.published")):
            monkeypatch.delitem(sys.modules, module_name)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ThreadwiseError, match=r"neural extra \(torch not found\)\. Install it"):
        get_ranker_class(ranker_name)


def test_evaluate_compares_several_baselines(forum):
    settings = {"cntn.steps": "4", "cntn.batch": "16"}
    report = forum.evaluate(
        ["cntn", "useremb"], protocol="frozen", encoder=NO_ENCODER, settings=settings
    )
    mrr_by_ranker = {
        name: metrics.estimates["mrr"].value for name, metrics in report.metrics_by_ranker.items()
    }
    assert {"cntn", "useremb", "most-answers"} <= set(mrr_by_ranker)
    assert mrr_by_ranker["useremb"] > mrr_by_ranker["most-answers"]
