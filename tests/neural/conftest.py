"""Fixtures for the tests of the torch toolkit."""

from tests.support.expertplm import scored_forum, scored_forum_template  # noqa: F401
from tests.support.torch_overhead import reduce_training_overhead  # noqa: F401
