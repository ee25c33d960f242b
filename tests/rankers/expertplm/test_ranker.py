"""Routing with a trained ExpertPLM, and its cache of expert embeddings."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support import synthetic_forum
from tests.support.expertplm import generate_scored_threads, route_topic_questions
from threadwise import Answer, Thread
from threadwise.errors import ThreadwiseError
from threadwise.extras import build_install_command
from threadwise.rankers.expertplm import ExpertPLM
from threadwise.rankers.expertplm.onnx_model import EXPERT_ENCODER_FILENAME, OnnxModel
from threadwise.routing.case import Case
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS

pytestmark = pytest.mark.slow

EXPERT_IDS = list(synthetic_forum.VOCABULARY_BY_EXPERT)
# Runs a command in an interpreter that cannot import the `neural` extra.
WITHOUT_TORCH_SCRIPT = """
import sys
sys.modules.update(torch=None, transformers=None, accelerate=None, onnx=None)
from threadwise.cli import main
main(sys.argv[1:])
"""


@pytest.fixture
def encoded_sequences(monkeypatch):
    """The list of sequences that the expert encoder has received."""
    sequences = []
    encode_expert = OnnxModel.encode_expert

    def record_sequence(model, sequence):
        sequences.append(sequence)
        return encode_expert(model, sequence)

    monkeypatch.setattr(OnnxModel, "encode_expert", record_sequence)
    return sequences


def get_model_directory(forum):
    return forum.directory.get_model_registry("expertplm").get_current_version()


def score_question(ranker, forum, question):
    case = Case(forum.indexes.get_current("none"), question)
    return ranker.score(case, case.eligible_members)


def build_dated_question(day):
    return Thread(title="compost weeds", created=synthetic_forum.START_TIME + day * DAY_SECONDS)


def test_ranks_each_topic_expert_first(trained_forum):
    assert route_topic_questions(trained_forum) == EXPERT_IDS


def test_routing_needs_no_torch_and_training_names_missing_extra(trained_forum):
    def run_without_torch(*arguments):
        options = ["--ranker=expertplm", f"--forum={trained_forum.path}"]
        command = [sys.executable, "-c", WITHOUT_TORCH_SCRIPT, *arguments, *options]
        return subprocess.run(command, capture_output=True, text=True)

    route_result = run_without_torch("route", "sail keel mast", "--tag=boat", "--json")
    assert json.loads(route_result.stdout)["experts"][0]["user"] == "sailor"
    train_result = run_without_torch("train")
    assert train_result.returncode == 1
    assert build_install_command("neural") in train_result.stderr


def test_new_answer_encodes_only_changed_members(trained_forum, encoded_sequences):
    route_topic_questions(trained_forum)
    assert not encoded_sequences  # Training has saved every embedding.

    query_time = trained_forum.indexes.get_current("none").latest_post_time + 60
    answer = Answer(author="newcomer", created=query_time + 1)
    thread = synthetic_forum.build_thread("new", answer, created=query_time, title="sourdough loaf")
    mutations.save_records(trained_forum.directory.store, [thread])
    experts = trained_forum.route("loaf", top=9, ranker="expertplm").experts
    assert "newcomer" in [expert.user for expert in experts]
    (new_sequence,) = [sequence for sequence in encoded_sequences if len(sequence.token_ids) == 4]
    assert not any(new_sequence.vote_levels)
    assert len(encoded_sequences) <= 3  # The scores of up to two answers have become known.


@pytest.mark.parametrize(
    ("field_name", "value"), [("title", "rudder tide"), ("tags", ["keel"]), ("score", -3)]
)
def test_edit_invalidates_cached_embedding(trained_forum, field_name, value):
    question = Thread(title="bread oven")
    ranker = trained_forum.models.get_current("expertplm").ranker
    original_scores = score_question(ranker, trained_forum, question)

    threads = generate_scored_threads(150)
    thread = next(thread for thread in reversed(threads) if thread.answers[0].author == "baker")
    setattr(thread.answers[0] if field_name == "score" else thread, field_name, value)
    mutations.save_records(trained_forum.directory.store, [thread])

    edited_scores = score_question(ranker, trained_forum, question)
    uncached_ranker = ExpertPLM.load(get_model_directory(trained_forum))
    assert not np.array_equal(edited_scores, original_scores)
    assert np.array_equal(edited_scores, score_question(uncached_ranker, trained_forum, question))


def test_dated_question_ignores_later_posts(trained_forum, tmp_path):
    question = build_dated_question(70)
    ranker = trained_forum.models.get_current("expertplm").ranker
    uncached_ranker = ExpertPLM.load(get_model_directory(trained_forum))
    scores = score_question(ranker, trained_forum, question)
    with synthetic_forum.create_forum(tmp_path / "prefix", generate_scored_threads(70)) as forum:
        assert np.array_equal(scores, score_question(ranker, forum, question))
        assert np.array_equal(scores, score_question(uncached_ranker, forum, question))


def test_scores_do_not_depend_on_earlier_queries(trained_forum):
    ranker = trained_forum.models.get_current("expertplm").ranker
    for day in (40, 41, 150, 70, 159):
        question = build_dated_question(day)
        uncached_ranker = ExpertPLM.load(get_model_directory(trained_forum))
        expected_scores = score_question(uncached_ranker, trained_forum, question)
        scores = score_question(ranker, trained_forum, question)
        assert scores == pytest.approx(expected_scores, abs=1e-5)


def test_truncated_cache_file_is_rebuilt(trained_forum):
    (cache_path,) = (trained_forum.directory.cache_directory / "expertplm").glob("*.vectors")
    original_content = cache_path.read_bytes()
    cache_path.write_bytes(original_content[:100])
    assert route_topic_questions(trained_forum) == EXPERT_IDS
    assert cache_path.read_bytes() == original_content


def test_corrupt_model_error_advises_retraining(trained_forum):
    (get_model_directory(trained_forum) / EXPERT_ENCODER_FILENAME).write_bytes(b"not a network")
    with pytest.raises(ThreadwiseError, match="Train it again"):
        route_topic_questions(trained_forum)
