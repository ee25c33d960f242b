"""Fixtures for the tests of ExpertPLM."""

import shutil

import pytest

from tests.support.expertplm import (  # noqa: F401
    build_settings,
    scored_forum,
    scored_forum_template,
)
from tests.support.torch_overhead import reduce_training_overhead, use_one_torch_thread  # noqa: F401
from threadwise import Forum


@pytest.fixture(scope="session")
def trained_forum_template(scored_forum_template, build_settings, tmp_path_factory):  # noqa: F811
    """The directory of the forum with scores and an ExpertPLM model."""
    directory = shutil.copytree(scored_forum_template, tmp_path_factory.mktemp("trained") / "forum")
    with use_one_torch_thread(), Forum(directory) as forum:
        forum.train("expertplm", encoder="none", settings=build_settings())
    return directory


@pytest.fixture
def trained_forum(trained_forum_template, tmp_path):
    """A copy of the forum with an ExpertPLM model."""
    with Forum(shutil.copytree(trained_forum_template, tmp_path / "forum")) as forum:
        yield forum
