"""Fixtures for the tests of file imports."""

import itertools

import pytest

from tests.support.synthetic_dumps import write_file


@pytest.fixture
def import_content(forum, tmp_path):
    """A function that writes text or bytes to a file in a new directory, and imports it."""
    directory_numbers = itertools.count()

    def write_and_import(content, name="Posts.xml", **options):
        path = write_file(tmp_path / f"in{next(directory_numbers)}" / name, content)
        return forum.import_(path, **options)

    return write_and_import
