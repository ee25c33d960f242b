"""Runs a checker's jobs on a Ray cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

from threadwise.checking.checker import Checker
from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.features import make_encode_function
from threadwise.cluster.connection import Cluster
from threadwise.cluster.snapshot import SnapshotEmbeddingCache, SnapshotStore, create_snapshot
from threadwise.store import Store, changes
from threadwise.text.embedding_cache import CacheEntry, EmbeddingCache
from threadwise.text.encoder import Encoder

THREADS_PER_BATCH = 32


@dataclass(frozen=True)
class DistributedChecker:
    """A distributed `Checker.map`. Each batch gets its own checker, over a forum snapshot."""

    cluster: Cluster
    classifier: LinearClassifier
    encoder: Encoder
    store: Store | None  # None to check threads without a forum
    embedding_cache: EmbeddingCache

    def map[T, R](self, job: Callable[[Checker, T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `job(checker, item)` for each item, in order, and cache the new embeddings."""
        store = self.store
        start_revision = changes.get_revision(store) if store else 0
        snapshot = create_snapshot(store, self.embedding_cache) if store else nullcontext()
        with snapshot as snapshot_directory:
            check_batch = partial(_check_batch, job, self.classifier, snapshot_directory)
            batches = batched(items, THREADS_PER_BATCH)
            for results, new_entries in self.cluster.map(check_batch, self.encoder, batches):
                if store and new_entries:
                    self._cache_embeddings(store, new_entries, start_revision)
                yield from results

    def _cache_embeddings(
        self, store: Store, entries: list[CacheEntry], start_revision: int
    ) -> None:
        """Cache `entries`, except those of threads changed or erased since `start_revision`."""
        changed_thread_ids = set(changes.list_changed_thread_ids(store, start_revision))
        current_entries = [entry for entry in entries if entry.thread_id not in changed_thread_ids]
        self.embedding_cache.store_entries(current_entries)


def _check_batch[T, R](
    job: Callable[[Checker, T], R],
    classifier: LinearClassifier,
    snapshot_directory: Path | None,
    encoder: Encoder,
    batch: Iterable[T],
) -> tuple[list[R], list[CacheEntry]]:
    """Run on a worker. Return the results of `job`, and the embeddings that the snapshot lacked."""
    if snapshot_directory is None:
        checker = Checker(classifier, make_encode_function(encoder))
        return list(checker.map(job, batch)), []
    with (
        closing(SnapshotStore(snapshot_directory)) as store,
        closing(SnapshotEmbeddingCache(snapshot_directory)) as embedding_cache,
    ):
        encode_with_cache = partial(embedding_cache.encode, encoder)
        checker = Checker(classifier, make_encode_function(encoder), store, encode_with_cache)
        results = list(checker.map(job, batch))
        return results, list(embedding_cache.new_entries.values())
