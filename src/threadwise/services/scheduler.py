"""The periodic background tasks of `serve` and `sync --watch`."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from threadwise.errors import ThreadwiseError
from threadwise.services.directory import ForumDirectory
from threadwise.services.notifications import NotificationService
from threadwise.services.purges import PurgeService
from threadwise.services.sync import SyncService

EVENT_INTERVAL_SECONDS = 1
DISPATCH_INTERVAL_SECONDS = 60
SYNC_INTERVAL_SECONDS = 300
PURGE_INTERVAL_SECONDS = 3600
MIN_RETRY_DELAY_SECONDS = 60

logger = logging.getLogger(__name__)


class Scheduler:
    """Processes webhook events, dispatches requests, syncs and purges, at separate intervals."""

    def __init__(
        self, directory: ForumDirectory, sync: SyncService, notifications: NotificationService
    ) -> None:
        self._directory = directory
        self._sync = sync
        self._notifications = notifications
        self._last_action_messages: list[str] = []

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run the tasks until the block ends.

        Each task has its own thread, so that a long sync or a rate limit delays no other. The
        threads are not joined, because every task is safe to kill.
        """
        stop_event = threading.Event()
        tasks = [
            (self._sync.process_events, EVENT_INTERVAL_SECONDS),
            (self._dispatch_requests, DISPATCH_INTERVAL_SECONDS),
            (self._sync.run_scheduled_sync, SYNC_INTERVAL_SECONDS),
            (self._purge_removed_data, PURGE_INTERVAL_SECONDS),
        ]
        for task, interval_seconds in tasks:
            arguments = (task, interval_seconds, stop_event)
            threading.Thread(target=_repeat_task, args=arguments, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    def _purge_removed_data(self) -> None:
        """Run the purge steps that API requests deferred, once they are due."""
        if self._directory.exists:
            PurgeService(self._directory).purge_removed_data()

    def _dispatch_requests(self) -> None:
        """Dispatch the due requests, and log each action that the previous run did not log."""
        actions = self._notifications.dispatch_due_requests() if self._directory.exists else []
        messages = [str(action) for action in actions]
        for message in messages:
            if message not in self._last_action_messages:
                logger.info("%s", message)
        self._last_action_messages = messages


def _repeat_task(
    task: Callable[[], object], interval_seconds: float, stop_event: threading.Event
) -> None:
    delay_seconds = 0.0
    while not stop_event.wait(delay_seconds):
        delay_seconds = max(interval_seconds, MIN_RETRY_DELAY_SECONDS)
        try:
            task()
        except ThreadwiseError as error:
            logger.warning("%s", error)
        except Exception:
            logger.exception("A background task failed, and will be retried.")
        else:
            delay_seconds = interval_seconds
