"""The embedding cache, and its recovery from corruption."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.support import corruption
from threadwise.text.embedding_cache import EmbeddingCache

TEXTS = [(f"thread{index}", f"text {index}") for index in range(20)]
FILE_CORRUPTIONS = [
    corruption.empty_file,
    corruption.truncate_file,
    corruption.zero_file,
    corruption.randomize_file,
    corruption.overwrite_table_pages,
    lambda path: corruption.replace_bytes(path, b"vector BLOB", b"vectos BLOB"),
    lambda path: corruption.replace_bytes(path, b"CREATE TABLE", b"CREATE \xffABLE"),
]


class RecordingEncoder:
    """Maps each text to a fixed random vector, and records the texts that it encodes."""

    digest = "recording"

    def __init__(self):
        self.encoded_texts = []

    def encode(self, texts):
        self.encoded_texts += texts
        return np.array([np.random.default_rng(list(text.encode())).random(64) for text in texts])


@pytest.fixture
def cache(tmp_path):
    """A closed cache that holds the embeddings of `TEXTS`."""
    with closing(EmbeddingCache(tmp_path / "vectors.sqlite")) as cache:
        cache.encode(RecordingEncoder(), TEXTS)
        cache.close()
        yield cache


def encode_and_verify(cache):
    """Assert that `cache` returns the right embeddings, and return the texts that it missed."""
    expected = RecordingEncoder().encode([text for _, text in TEXTS]).astype(np.float16)
    encoder = RecordingEncoder()
    np.testing.assert_array_equal(cache.encode(encoder, TEXTS), expected)
    return encoder.encoded_texts


def test_only_dropped_threads_are_encoded_again(cache):
    assert encode_and_verify(cache) == []
    cache.delete_thread_entries(["thread3"])
    assert encode_and_verify(cache) == ["text 3"]


@pytest.mark.parametrize("corrupt_file", FILE_CORRUPTIONS)
def test_corrupt_file_is_rebuilt(cache, corrupt_file):
    corrupt_file(cache.path)
    assert len(encode_and_verify(cache)) == len(TEXTS)
    assert encode_and_verify(cache) == []


@pytest.mark.parametrize(
    "expression",
    [
        "zeroblob(length(vector))",
        "substr(vector, 1, 128)",
        "x''",
        "7",
        "(SELECT vector FROM vectors WHERE thread = 'thread4')",
    ],
)
def test_altered_vector_is_encoded_again(cache, expression):
    with closing(sqlite3.connect(cache.path, autocommit=True)) as connection:
        connection.execute(f"UPDATE vectors SET vector = {expression} WHERE thread = 'thread3'")
    assert encode_and_verify(cache) == ["text 3"]
    assert encode_and_verify(cache) == []


def test_drop_deletes_corrupt_file(cache):
    corruption.overwrite_table_pages(cache.path)
    cache.delete_thread_entries(["thread3"])
    assert not cache.path.exists()


@pytest.mark.parametrize("corrupt_file", FILE_CORRUPTIONS)
def test_copy_of_corrupt_cache_is_usable(cache, corrupt_file, tmp_path):
    corrupt_file(cache.path)
    cache.copy_to(tmp_path / "copy.sqlite")
    with closing(EmbeddingCache(tmp_path / "copy.sqlite")) as cache_copy:
        assert len(encode_and_verify(cache_copy)) == len(TEXTS)


def test_open_connection_follows_deleted_file(cache):
    assert encode_and_verify(cache) == []
    for path in cache.path.parent.iterdir():
        path.unlink()
    assert len(encode_and_verify(cache)) == len(TEXTS)
    assert encode_and_verify(cache) == []
