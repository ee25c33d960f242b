"""An in-memory table of post embeddings that is updated incrementally as the history changes."""

from collections.abc import Callable

import numpy as np

from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.history import THREAD_BATCH_SIZE

# A replay adds a few posts per question. Spare capacity avoids copying the table each time.
CAPACITY_GROWTH_FACTOR = 2


class PostEmbeddingCache:
    """One embedding per post row. A content hash identifies the post in each row."""

    def __init__(self) -> None:
        self._hashes: Indices = np.empty(0, np.int64)
        self._buffer: Floats = np.empty(0, np.float32)

    @property
    def embeddings(self) -> Floats:
        """The embeddings, with shape (posts, ...). They are valid until the next update."""
        return self._buffer[: len(self._hashes)]

    def update_rows(self, hashes: Indices, encode_rows: Callable[[Indices], Floats]) -> None:
        """Make row `i` the embedding of the post whose content hash is `hashes[i]`.

        `encode_rows` receives only the rows of new and changed posts. If `hashes` is a prefix of
        the cached hashes, as for an earlier cutoff, the later rows are retained.
        """
        start = self._count_unchanged_rows(hashes)
        if start == len(hashes):
            return
        # An insertion or deletion shifts the later posts, so these are looked up by hash.
        cached_hashes = self._hashes[start:].tolist()
        embeddings_by_hash = dict(zip(cached_hashes, self.embeddings[start:], strict=True))
        tail_hashes = hashes[start:].tolist()
        is_missing = [post_hash not in embeddings_by_hash for post_hash in tail_hashes]
        missing_rows = start + np.flatnonzero(is_missing)
        for offset in range(0, len(missing_rows), THREAD_BATCH_SIZE):
            rows = missing_rows[offset : offset + THREAD_BATCH_SIZE]
            embeddings_by_hash.update(zip(hashes[rows].tolist(), encode_rows(rows), strict=True))
        tail = np.array([embeddings_by_hash[post_hash] for post_hash in tail_hashes], np.float32)
        self._write_rows(start, tail)
        self._hashes = hashes

    def _count_unchanged_rows(self, hashes: Indices) -> int:
        """Return the length of the common prefix of `hashes` and the cached hashes."""
        shared_count = min(len(hashes), len(self._hashes))
        is_changed = hashes[:shared_count] != self._hashes[:shared_count]
        return int(is_changed.argmax()) if is_changed.any() else shared_count

    def _write_rows(self, start: int, embeddings: Floats) -> None:
        """Store `embeddings` from row `start` on, and grow the buffer if necessary."""
        stop = start + len(embeddings)
        if stop > len(self._buffer):
            shape = (CAPACITY_GROWTH_FACTOR * stop, *embeddings.shape[1:])
            buffer = np.empty(shape, np.float32)
            if start:
                buffer[:start] = self._buffer[:start]
            self._buffer = buffer
        self._buffer[start:stop] = embeddings
