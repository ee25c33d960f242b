"""A synthetic forum with vote scores, and settings that train ExpertPLM on it in about a second."""

import random
import shutil

import pytest

from tests.support import synthetic_forum
from tests.support.tiny_bert import save_tiny_bert
from threadwise import Forum
from threadwise.evaluation import splits
from threadwise.text.encoder import NO_ENCODER

BASE_SCORES = {"baker": 20, "chatty": -3}
DEFAULT_BASE_SCORE = 2
# With the default of 0.02, the output at the first position barely depends on the other tokens.
INITIALIZER_RANGE = 0.2
TINY_SETTINGS = {
    "frozen": 0,
    "rate": 1e-3,
    "steps": 8,
    "evaluations": 2,
    "tokens": 48,
    "winners": 8,
}


def generate_scored_threads(thread_count=160):
    """Return the synthetic threads with scores: high for `baker`, and negative for `chatty`."""
    rng = random.Random(0)
    threads = synthetic_forum.generate_threads(thread_count)
    for thread in threads:
        for answer in thread.answers:
            answer.score = BASE_SCORES.get(answer.author, DEFAULT_BASE_SCORE) + rng.randrange(3)
    return threads


def build_training_context(forum):
    return splits.build_training_context(forum.indexes.get_current(NO_ENCODER))


def format_set_options(settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


def route_topic_questions(forum, ranker_name="expertplm"):
    """Route one question on each of `synthetic_forum.TOPICS`, and return the top member ids."""
    top_member_ids = []
    for expert_id in synthetic_forum.VOCABULARY_BY_EXPERT:
        question = synthetic_forum.generate_question(expert_id, random.Random(1))
        suggestions = forum.routing.route_thread(question, ranker_name=ranker_name)
        top_member_ids.append(suggestions.experts[0].user)
    return top_member_ids


@pytest.fixture(scope="session")
def build_settings(tmp_path_factory):
    """A function from overrides to `--set` values, whose checkpoint is one shared tiny BERT."""
    checkpoint_directory = save_tiny_bert(
        tmp_path_factory.mktemp("bert"),
        synthetic_forum.VOCABULARY_BY_EXPERT.values(),
        initializer_range=INITIALIZER_RANGE,
    )

    def apply_overrides(**overrides):
        settings = {"checkpoint": checkpoint_directory} | TINY_SETTINGS | overrides
        return {name: str(value) for name, value in settings.items()}

    return apply_overrides


@pytest.fixture(scope="session")
def scored_forum_template(tmp_path_factory):
    """The directory of a forum of `generate_scored_threads`. Tests change only copies of it."""
    directory = tmp_path_factory.mktemp("scored") / "forum"
    synthetic_forum.create_forum(directory, generate_scored_threads()).close()
    return directory


@pytest.fixture
def scored_forum(scored_forum_template, tmp_path):
    """A copy of the forum with scores, in the directory that the `cli` fixture uses."""
    with Forum(shutil.copytree(scored_forum_template, tmp_path / "forum")) as forum:
        yield forum
