"""Fixtures for the tests of the papers' experiments."""

from tests.support.expertplm import (  # noqa: F401
    build_settings,
    scored_forum,
    scored_forum_template,
)
from tests.support.torch_overhead import reduce_training_overhead  # noqa: F401
