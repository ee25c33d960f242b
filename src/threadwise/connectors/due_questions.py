"""Selecting the questions that acting applies to."""

import time
from dataclasses import replace

from threadwise.connectors.results import ALL_CATEGORIES, NotificationSettings
from threadwise.store import Store, backlog, sync_state
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

# A question that became due longer ago, for example during an outage, is backlog.
MAX_OVERDUE_SECONDS = 3 * DAY_SECONDS


class DueQuestions:
    """The unanswered questions in enabled categories that are past the delay and have no request.

    Backlog is excluded, unless `backlog_start` gives the earliest creation time to include.
    """

    def __init__(self, store: Store, backlog_start: float | None) -> None:
        self._store = store
        self._backlog_start = backlog_start

    def list_thread_ids(self, settings: NotificationSettings) -> list[str]:
        """List the questions that are due under `settings`, oldest first."""
        end_time = time.time() - settings.delay_hours * HOUR_SECONDS
        start_time = self._backlog_start
        if start_time is None:
            start_time = end_time - MAX_OVERDUE_SECONDS
        unanswered_ids = backlog.list_unanswered_ids(self._store, start_time, end_time)
        return [
            row["id"]
            for row in sync_state.list_threads_without_actions(self._store, unanswered_ids)
            if self._is_enabled(settings, row["category"], row["created"])
        ]

    def is_due(self, thread_id: str) -> bool:
        """Return whether the stored settings are live, and the question is due under them."""
        settings = self._load_settings()
        return settings.live and thread_id in self.list_thread_ids(settings)

    def needs_requests(self, thread_id: str) -> bool:
        """Return whether acting is still live, and a claimed question is still unanswered."""
        return self._load_settings().live and sync_state.is_unanswered(self._store, thread_id)

    def switch_to_dry_run(self) -> None:
        """Store settings that are not live, so that no process sends further requests."""
        sync_state.set_setting(self._store, "acting", replace(self._load_settings(), live=False))

    def _load_settings(self) -> NotificationSettings:
        return NotificationSettings(**sync_state.get_setting(self._store, "acting"))

    def _is_enabled(
        self, settings: NotificationSettings, category_id: str | None, creation_time: float
    ) -> bool:
        start_times = [
            start_time
            for enabled_id, start_time in settings.categories.items()
            if enabled_id in (category_id, ALL_CATEGORIES)
        ]
        if not start_times:
            return False
        return self._backlog_start is not None or creation_time >= min(start_times)
