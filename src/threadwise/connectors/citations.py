"""Keeping the thread titles that requests quote current."""

from dataclasses import replace

from threadwise.connectors.synchronizer import Synchronizer
from threadwise.routing.results import Expert
from threadwise.store import Store, posts


class CitationRefresher:
    """Fetches each cited thread once, since it may have been deleted, renamed or made private."""

    def __init__(self, store: Store, synchronizer: Synchronizer | None) -> None:
        self._store = store
        self._synchronizer = synchronizer
        self._refreshed_ids: set[str] = set()

    def refresh_reasons(self, expert: Expert) -> Expert:
        """Return `expert` with current titles, up to the first reason that a request can quote."""
        reasons = list(expert.reasons)
        for index, reason in enumerate(reasons):
            if reason.kind == "answer" and reason.thread:
                title = self._fetch_current_title(reason.thread)
                reasons[index] = replace(reason, title=title)
                if title:
                    break
        return replace(expert, reasons=reasons)

    def _fetch_current_title(self, thread_id: str) -> str | None:
        if self._synchronizer and thread_id not in self._refreshed_ids:
            if self._synchronizer.is_synced_thread(thread_id):
                self._synchronizer.refresh_thread(thread_id)
            self._refreshed_ids.add(thread_id)
        thread = posts.get_threads(self._store, [thread_id], with_answers=False).get(thread_id)
        return thread.title if thread else None
