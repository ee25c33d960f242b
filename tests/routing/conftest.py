"""Synthetic forums that are trained once per session, and copied for each test."""

import shutil

import pytest

from tests.support import synthetic_forum
from threadwise import Forum


def create_trained_forum(tmp_path_factory, encoder_name):
    with synthetic_forum.create_forum(
        tmp_path_factory.mktemp("trained"), synthetic_forum.generate_threads()
    ) as forum:
        forum.train(encoder=encoder_name)
    return forum.path


@pytest.fixture(scope="session")
def embedding_forum_directory(tmp_path_factory):
    return create_trained_forum(tmp_path_factory, encoder_name=None)


@pytest.fixture(scope="session")
def lexical_forum_directory(tmp_path_factory):
    return create_trained_forum(tmp_path_factory, encoder_name="none")


@pytest.fixture
def forum(embedding_forum_directory, tmp_path):
    """A forum trained with the default encoder, in the directory that `cli` uses."""
    with Forum(shutil.copytree(embedding_forum_directory, tmp_path / "forum")) as forum:
        yield forum


@pytest.fixture
def lexical_forum(lexical_forum_directory, tmp_path):
    """A forum trained without an encoder, in the directory that `cli` uses."""
    with Forum(shutil.copytree(lexical_forum_directory, tmp_path / "forum")) as forum:
        yield forum
