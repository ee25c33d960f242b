"""An immutable snapshot of a forum's database and embedding cache, for workers to read.

Workers cannot open the live files, because SQLite's locks do not work across machines.
"""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from threadwise.errors import ThreadwiseError
from threadwise.store import Store, backup
from threadwise.text.embedding_cache import CacheEntry, EmbeddingCache

DIRECTORY_PREFIX = "snapshot-"
STORE_FILE_NAME = "posts.sqlite"
EMBEDDINGS_FILE_NAME = "vectors.sqlite"


@contextmanager
def create_snapshot(store: Store, embedding_cache: EmbeddingCache) -> Iterator[Path]:
    """Yield a temporary directory that contains copies of `store` and `embedding_cache`.

    The directory is under the forum's `cache/`, so erasing a member also deletes a snapshot that
    a killed process left behind.
    """
    cache_directory = embedding_cache.path.parent
    cache_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX, dir=cache_directory) as directory:
        backup.write_snapshot(store.path, Path(directory, STORE_FILE_NAME))
        embedding_cache.copy_to(Path(directory, EMBEDDINGS_FILE_NAME))
        yield Path(directory).resolve()


class SnapshotStore(Store):
    """A read-only `Store` over the snapshot in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / STORE_FILE_NAME

    @cached_property
    def connection(self) -> sqlite3.Connection:
        return _open_immutable_database(self.path)

    def close(self) -> None:
        self.connection.close()


class SnapshotEmbeddingCache(EmbeddingCache):
    """An embedding cache that reads the snapshot in `directory`, and buffers writes in memory.

    The worker returns `new_entries` to the driver, which adds them to the forum's cache.
    """

    def __init__(self, directory: Path) -> None:
        self.db = _open_immutable_database(directory / EMBEDDINGS_FILE_NAME)
        self.new_entries: dict[str, CacheEntry] = {}

    def store_entries(self, entries: Sequence[CacheEntry]) -> None:
        self.new_entries.update((entry.key, entry) for entry in entries)

    def close(self) -> None:
        self.db.close()

    def _read_vectors(self, keys: list[str]) -> dict[str, bytes]:
        buffered = {key: self.new_entries[key].vector for key in keys if key in self.new_entries}
        return super()._read_vectors(keys) | buffered

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        yield self.db


def _open_immutable_database(path: Path) -> sqlite3.Connection:
    if not path.exists():
        raise ThreadwiseError(
            f"Snapshot file {path} does not exist. To check answers against a forum, every node "
            "must mount the forum directory at the same path."
        )
    return sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True, isolation_level=None)
