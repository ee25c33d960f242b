"""Purging the data that was derived from removed or redacted posts."""

import logging
import shutil
from contextlib import suppress

from filelock import FileLock, Timeout

from threadwise.artifacts import ModelRegistry
from threadwise.errors import CorruptModelError, ThreadwiseError
from threadwise.routing.ranker import PUBLISHED
from threadwise.services.directory import ForumDirectory
from threadwise.store import purging, search

logger = logging.getLogger(__name__)

ROUTING_SNAPSHOT_PATTERN = "history-*"
MEMBER_EMBEDDING_PATTERN = "*/*.vectors"


class PurgeService:
    """The step that follows every operation that can delete or replace a post's text."""

    def __init__(self, directory: ForumDirectory) -> None:
        self._directory = directory

    def purge_removed_data(
        self, *, is_thorough: bool = False, is_interactive: bool = False
    ) -> None:
        """Purge removed text from the search index, reviews, caches and write-ahead log.

        Database triggers record which threads lost text, so the cost depends on those threads and
        not on the size of the forum. `is_thorough` adds the steps that do depend on it: rewriting
        a large database, and deleting the rankers' member embeddings. Those steps also run when
        they are overdue, unless `is_interactive` says that a request is waiting. Inside a
        transaction, the purge is deferred to the next call.
        """
        store = self._directory.store
        if store.connection.in_transaction:
            return
        is_overdue = not is_interactive and purging.is_thorough_purge_due(store)
        purge = purging.get_pending_purge(store)
        if purge is not None:
            self._purge_derived_data(purge.thread_ids)
        elif is_overdue:
            purge = purging.PendingPurge(last_id=0, thread_ids=[])
        else:
            return
        is_thorough = is_thorough or is_overdue
        if is_thorough:
            self._delete_cache_files(MEMBER_EMBEDDING_PATTERN)
        self._delete_abandoned_staging()
        purging.complete_purge(store, purge, is_thorough=is_thorough)

    def redact_models(self) -> None:
        """Remove erased members' hashed ids and words from the saved models that hold any.

        Without the `neural` extra, which the redaction imports, those models are deleted instead.
        """
        for registry in self._directory.list_model_registries():
            if registry.directory.name not in PUBLISHED:
                continue
            try:
                # This import loads PyTorch, so it happens only for a forum with such a model.
                from threadwise.services.model_redaction import redact_saved_baseline
            except ThreadwiseError:
                _delete_saved_baseline(registry)
                continue

            # A corrupt model must not stop an erasure, which lists it for retraining.
            with suppress(CorruptModelError):
                redact_saved_baseline(registry, self._directory.store)

    def clear_caches(self) -> None:
        """Delete every cache but the embeddings, which are slow to rebuild and purged by thread."""
        embedding_file_name = self._directory.embedding_cache.path.name
        # A running import stages its rows in the cache directory.
        with FileLock(self._directory.import_lock_path):
            for path in self._directory.cache_directory.glob("*"):
                if path.is_dir():
                    shutil.rmtree(path)
                elif not path.name.startswith(embedding_file_name):
                    path.unlink(missing_ok=True)

    def _purge_derived_data(self, thread_ids: list[str]) -> None:
        if not thread_ids:
            return
        search.reindex_threads(self._directory.store, thread_ids)
        embedding_cache = self._directory.embedding_cache
        if embedding_cache.path.exists():
            embedding_cache.delete_thread_entries(thread_ids)
        self._delete_cache_files(ROUTING_SNAPSHOT_PATTERN)

    def _delete_cache_files(self, pattern: str) -> None:
        for path in list(self._directory.cache_directory.glob(pattern)):
            path.unlink(missing_ok=True)

    def _delete_abandoned_staging(self) -> None:
        """Delete the rows that a killed import left. A running import deletes its own."""
        staging_directory = self._directory.staging_directory
        if staging_directory.exists():
            with suppress(Timeout), FileLock(self._directory.import_lock_path, blocking=False):
                shutil.rmtree(staging_directory, ignore_errors=True)


def _delete_saved_baseline(registry: ModelRegistry) -> None:
    """Delete every version in `registry`, including withdrawn and partly written ones."""
    with registry.lock_versions():
        for path in list(registry.directory.iterdir()):
            if path.is_dir():
                shutil.rmtree(path)
    logger.warning(
        "Deleted the saved %s model: redacting its vocabularies requires the neural extra. "
        "Install the extra and train the model again to use it.",
        registry.directory.name,
    )
