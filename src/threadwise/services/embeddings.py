"""Encoding a forum's questions in bulk, before training."""

from collections.abc import Iterator
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback
from threadwise.routing.index import build_embedding_text
from threadwise.services.directory import ForumDirectory
from threadwise.services.encoders import EncoderLoader
from threadwise.services.models import ModelService
from threadwise.store import changes, posts
from threadwise.text.embedding_cache import encode_entries
from threadwise.text.encoder import Encoder, is_no_encoder

if TYPE_CHECKING:
    from threadwise.cluster import Cluster

BATCH_SIZE = 256


class EmbeddingService:
    """Fills the embedding cache, locally or on a cluster."""

    def __init__(
        self, directory: ForumDirectory, encoders: EncoderLoader, models: ModelService
    ) -> None:
        self._directory = directory
        self._encoders = encoders
        self._models = models

    def encode_questions(
        self, encoder_name: str | None, cluster: Cluster | None, progress: ProgressCallback
    ) -> int:
        """Cache the embedding of every question, and return the number of new embeddings."""
        encoder_name = encoder_name or self._models.get_encoder_name()
        if is_no_encoder(encoder_name):
            raise InputError(
                "Routing on words only needs no embeddings. Name an encoder with --encoder."
            )
        store = self._directory.store
        start_revision = changes.get_revision(store)
        encoder = self._encoders.load_encoder(encoder_name)

        pending_keys: set[str] = set()
        batches = batched(self._iterate_uncached_texts(encoder, pending_keys, progress), BATCH_SIZE)
        if cluster:
            encoded_batches = cluster.map(encode_entries, encoder, batches)
        else:
            encoded_batches = map(partial(encode_entries, encoder), batches)

        encoded_count = 0
        for entries in encoded_batches:
            # A thread that changed during encoding may have been erased.
            changed_ids = set(changes.list_changed_thread_ids(store, start_revision))
            current_entries = [entry for entry in entries if entry.thread_id not in changed_ids]
            self._directory.embedding_cache.store_entries(current_entries)
            pending_keys.difference_update(entry.key for entry in entries)
            encoded_count += len(entries)
        return encoded_count

    def _iterate_uncached_texts(
        self, encoder: Encoder, pending_keys: set[str], progress: ProgressCallback
    ) -> Iterator[tuple[str, str]]:
        """Yield (thread id, text) pairs to encode, and add their cache keys to `pending_keys`.

        A text whose key is already in `pending_keys` is being encoded, and is skipped.
        """
        store = self._directory.store
        thread_count = posts.count_threads(store)
        for batch_index, threads in enumerate(batched(posts.iterate_threads(store), BATCH_SIZE)):
            progress("Encoding", batch_index * BATCH_SIZE, thread_count)
            texts = [(thread.id, build_embedding_text(thread)) for thread in threads]
            texts_by_key = self._directory.embedding_cache.find_missing_texts(encoder, texts)
            new_texts = [text for key, text in texts_by_key.items() if key not in pending_keys]
            pending_keys.update(texts_by_key)
            yield from new_texts
