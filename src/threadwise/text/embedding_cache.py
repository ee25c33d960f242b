"""A persistent cache of text embeddings.

The cache can be deleted at any time. A corrupt file is deleted and refilled, and a row that fails
its checksum counts as a cache miss.
"""

import hashlib
import sqlite3
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from threadwise import sqlite
from threadwise.errors import CorruptDatabaseError, ThreadwiseError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.text.encoder import MAX_ENCODED_CHARACTERS, Encoder

BATCH_SIZE = 512  # texts per transaction, which is the most that an interrupted run loses
KEY_BYTES = 12
CHECKSUM_BYTES = 4
# `vector` holds the float16 values, followed by the checksum of the key and those values.
SETUP_STATEMENTS = (
    "PRAGMA synchronous = NORMAL",
    "PRAGMA secure_delete = ON",
    """CREATE TABLE IF NOT EXISTS vectors (
           key TEXT NOT NULL, thread TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (key, thread)
       )""",
    "CREATE INDEX IF NOT EXISTS vectors_by_thread ON vectors (thread)",
)

type ThreadText = tuple[str, str]
"""A thread id and a text from that thread. The id allows deleting a thread's embeddings."""


class CacheEntry(NamedTuple):
    """One embedding, as float16 bytes, with its cache key and thread id."""

    key: str
    thread_id: str
    vector: bytes


def encode_entries(encoder: Encoder, texts: Sequence[ThreadText]) -> list[CacheEntry]:
    """Encode `texts` into cache entries, without storing them."""
    embeddings = encoder.encode([text for _, text in texts]).astype(np.float16)
    return [
        CacheEntry(_compute_key(encoder, text), thread_id, embedding.tobytes())
        for (thread_id, text), embedding in zip(texts, embeddings, strict=True)
    ]


class EmbeddingCache:
    """Embeddings in a SQLite file, keyed by encoder and text. Safe for concurrent use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._thread_local = threading.local()

    def encode(
        self,
        encoder: Encoder,
        texts: Sequence[ThreadText],
        progress: ProgressCallback = ignore_progress,
    ) -> NDArray[np.float16]:
        """Return embeddings of shape (len(texts), dimension), encoding and storing the misses."""
        if not texts:
            return encoder.encode([]).astype(np.float16)
        keys = [_compute_key(encoder, text) for _, text in texts]
        vectors_by_key = self._read_vectors(keys)
        texts_by_key = dict(zip(keys, texts, strict=True))
        missing_texts = [text for key, text in texts_by_key.items() if key not in vectors_by_key]
        encoded_count = 0
        for batch in batched(missing_texts, BATCH_SIZE):
            new_entries = encode_entries(encoder, batch)
            self.store_entries(new_entries)
            vectors_by_key.update((entry.key, entry.vector) for entry in new_entries)
            encoded_count += len(batch)
            progress("Encoding", encoded_count, len(missing_texts))
        buffer = b"".join(vectors_by_key[key] for key in keys)
        return np.frombuffer(buffer, np.float16).reshape(len(keys), -1)

    def find_missing_texts(
        self, encoder: Encoder, texts: Iterable[ThreadText]
    ) -> dict[str, ThreadText]:
        """Return the `texts` that have no cached embedding, by cache key."""
        texts_by_key = {_compute_key(encoder, text): (thread_id, text) for thread_id, text in texts}
        vectors_by_key = self._read_vectors(list(texts_by_key))
        return {key: text for key, text in texts_by_key.items() if key not in vectors_by_key}

    def store_entries(self, new_entries: Sequence[CacheEntry]) -> None:
        """Store `new_entries` in one transaction."""
        rows = [
            (key, thread_id, vector + _compute_checksum(key, vector))
            for key, thread_id, vector in new_entries
        ]
        try:
            self._insert_rows(rows)
        except CorruptDatabaseError:
            self._insert_rows(rows)  # into a new file

    def delete_thread_entries(self, thread_ids: Collection[str]) -> None:
        """Erase every embedding of these threads, including those of earlier edits."""
        query = "DELETE FROM vectors WHERE thread IN (SELECT value FROM json_each(?))"
        # Deleting a corrupt file erases the embeddings too.
        with suppress(CorruptDatabaseError), self._use_connection() as connection:
            connection.execute(query, [orjson.dumps(list(thread_ids)).decode()])
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def copy_to(self, target_path: Path) -> None:
        """Write a verified copy of the cache. A corrupt cache is replaced by an empty one first."""
        try:
            self._copy_database(target_path)
        except CorruptDatabaseError:
            _delete_database(target_path)
            self._copy_database(target_path)

    def close(self) -> None:
        """Close the calling thread's connection."""
        if hasattr(self._thread_local, "connection"):
            self._thread_local.connection.close()
            vars(self._thread_local).clear()

    def _copy_database(self, target_path: Path) -> None:
        with self._use_connection():
            sqlite.copy_database(self.path, target_path)

    def _insert_rows(self, rows: list[tuple[str, str, bytes]]) -> None:
        with self._use_connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.executemany("REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    def _read_vectors(self, keys: list[str]) -> dict[str, bytes]:
        """Return the valid cached vectors for `keys`, by key."""
        query = (
            "SELECT key, CAST(vector AS BLOB) FROM vectors "
            "WHERE key IN (SELECT value FROM json_each(?)) AND length(vector)"
        )
        vectors_by_key = {}
        with suppress(CorruptDatabaseError), self._use_connection() as connection:
            for key, blob in connection.execute(query, [orjson.dumps(keys).decode()]):
                vector = blob[:-CHECKSUM_BYTES]
                if blob[-CHECKSUM_BYTES:] == _compute_checksum(key, vector):
                    vectors_by_key[key] = vector
        return vectors_by_key

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        """Yield this thread's connection. On corruption, delete the file and raise the error."""
        try:
            yield self._get_connection()
        except CorruptDatabaseError:
            self._delete_files()
            raise
        except sqlite3.DatabaseError as error:
            # The statements are fixed, so this generic code means that the schema has changed.
            if sqlite.get_result_code(error) == sqlite3.SQLITE_ERROR:
                self._delete_files()
                raise sqlite.make_corruption_error(self.path, error) from error
            raise ThreadwiseError(
                f"Cannot use {self.path}: {error}. It is a cache, and can be deleted."
            ) from error

    def _get_connection(self) -> sqlite.Connection:
        """Reuse the thread's connection, since closing one waits for the disk.

        A different inode means that the file was deleted or replaced, and must be reopened.
        """
        state = self._thread_local
        if not self.path.exists() or getattr(state, "inode", None) != self.path.stat().st_ino:
            self.close()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            state.connection = sqlite.connect(self.path)
            sqlite.enable_wal(state.connection)
            for statement in SETUP_STATEMENTS:
                state.connection.execute(statement)
            state.inode = self.path.stat().st_ino
        connection: sqlite.Connection = state.connection
        return connection

    def _delete_files(self) -> None:
        self.close()
        _delete_database(self.path)


def _delete_database(path: Path) -> None:
    # The main file goes last, so that a new one cannot be paired with the old log.
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _compute_key(encoder: Encoder, text: str) -> str:
    content = f"{encoder.digest}{text[:MAX_ENCODED_CHARACTERS]}".encode()
    return hashlib.blake2b(content, digest_size=KEY_BYTES).hexdigest()


def _compute_checksum(key: str, vector: bytes) -> bytes:
    return zlib.crc32(vector, zlib.crc32(key.encode())).to_bytes(CHECKSUM_BYTES)
