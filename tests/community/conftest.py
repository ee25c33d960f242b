"""Provides the trained community forum to the tests in this directory."""

from tests.support.community_forum import community_forum_directory, forum  # noqa: F401
