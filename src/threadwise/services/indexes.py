"""Keeping the routing index current with the store."""

import threading
import time
from contextlib import suppress

from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.routing import snapshot
from threadwise.routing.history import History
from threadwise.services.directory import ForumDirectory
from threadwise.services.encoders import EncoderLoader
from threadwise.services.models import ModelService
from threadwise.text.encoder import is_no_encoder

# Up to this many revisions are faster to apply again than a snapshot is to write.
MAX_UNSAVED_REVISION_COUNT = 200
SNAPSHOT_CHECK_INTERVAL_SECONDS = 300


class IndexService:
    """Keeps one `History` per encoder in memory, with a snapshot on disk. Thread-safe."""

    def __init__(
        self, directory: ForumDirectory, encoders: EncoderLoader, models: ModelService
    ) -> None:
        self._directory = directory
        self._encoders = encoders
        self._models = models
        self._lock = threading.RLock()
        self._histories: dict[str, History] = {}
        self._snapshot_check_times: dict[str, float] = {}

    def get_current(
        self, encoder_name: str | None = None, progress: ProgressCallback = ignore_progress
    ) -> History:
        """Return the up-to-date index for `encoder_name`, by default the default ranker's."""
        encoder_name = encoder_name or self._models.get_encoder_name()
        with self._lock:
            if encoder_name not in self._histories:
                self._histories[encoder_name] = self._restore_history(encoder_name)
            previous_history = self._histories[encoder_name]
            history = previous_history.apply_changes(self._directory.embedding_cache, progress)
            self._histories[encoder_name] = history

            new_revision_count = history.revision - previous_history.revision
            is_large_change = new_revision_count > MAX_UNSAVED_REVISION_COUNT
            if is_large_change or self._is_snapshot_missing(encoder_name):
                # The snapshot is only a cache, so a full disk must not stop routing.
                with suppress(OSError):
                    snapshot.save_history(history, self._directory.cache_directory)
            return history

    def clear_cache(self) -> None:
        """Discard the indexes in memory. They are rebuilt on the next use."""
        with self._lock:
            self._histories.clear()

    def _restore_history(self, encoder_name: str) -> History:
        store = self._directory.store
        is_lexical = is_no_encoder(encoder_name)
        encoder = None if is_lexical else self._encoders.load_encoder(encoder_name)
        empty_history = History.create_empty(store, encoder)
        return snapshot.restore_history(empty_history, self._directory.cache_directory)

    def _is_snapshot_missing(self, encoder_name: str) -> bool:
        """Return whether a purge deleted the snapshot. The disk is checked once per interval."""
        current_time = time.monotonic()
        last_check_time = self._snapshot_check_times.setdefault(encoder_name, current_time)
        if current_time - last_check_time < SNAPSHOT_CHECK_INTERVAL_SECONDS:
            return False
        self._snapshot_check_times[encoder_name] = current_time
        history = self._histories[encoder_name]
        if history.revision <= MAX_UNSAVED_REVISION_COUNT:
            return False
        return not snapshot.has_snapshot(history, self._directory.cache_directory)
