"""Synchronizing the store with a live forum.

Each thread is replaced atomically, in its own transaction. A run stores no cursor and lists from
the start, so the next run covers whatever an interrupted one missed.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from threadwise.connectors.http import RefusedError, UnavailableError
from threadwise.connectors.interface import (
    WHOLE_SITE,
    Connector,
    SiteNotPublicError,
    ThreadReference,
)
from threadwise.connectors.results import SyncResult
from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Thread
from threadwise.sources.snapshot import RESTRICTED_CATEGORY_REASON, ThreadSnapshot
from threadwise.store import Store, changes, mutations, posts, site_validation, sync_state
from threadwise.timestamps import DAY_SECONDS

logger = logging.getLogger(__name__)

# A quick sync starts this long before the previous sync, to allow for caches and clock skew.
QUICK_SYNC_OVERLAP_SECONDS = 600
# Only a full sync finds edits, deletions and hidden posts, so quick syncs cannot replace it.
MAX_FULL_SYNC_AGE_SECONDS = DAY_SECONDS
# A site that is reported missing for this long is private or deleted, and not in an outage.
MAX_MISSING_SITE_SECONDS = DAY_SECONDS

SyncStatus = Literal["added", "updated", "unchanged", "removed", "failed"]


class Synchronizer:
    """Applies the threads of `connector` to `store`, and counts the changes of one run."""

    def __init__(self, store: Store, connector: Connector) -> None:
        self._store = store
        self.connector = connector
        self._sync_statuses: dict[str, SyncStatus] = {}
        self._excluded_counts_by_thread: dict[str, Counter[str]] = {}
        self._removed_answer_count = 0

    def sync_threads(
        self, *, quick: bool = False, progress: ProgressCallback = ignore_progress
    ) -> None:
        """Sync every thread. `quick` reads only active ones, if a full sync ended within a day."""
        start_time = time.time()
        since = self._get_quick_sync_start() if quick else None
        self._remove_private_categories()
        listed_ids = self._sync_listed_threads(since, start_time, progress)
        if since is None:
            # Listings shift while they are paged, so an unlisted thread is fetched, not removed.
            for thread_id in sorted(self._get_thread_categories().keys() - listed_ids):
                self._refresh_or_enqueue(ThreadReference(thread_id))
            self._remove_private_categories()
            sync_state.set_full_sync_period(self._store, start_time, time.time())
        sync_state.set_setting(self._store, "synced", start_time)
        self.process_events(due_by=math.inf)

    def process_events(self, due_by: float) -> None:
        """Fetch the thread of each event that is due by the timestamp `due_by`.

        An event has no content, so the order of events and duplicates do not affect the result.
        """
        for event_id, thread_id in sync_state.list_due_events(self._store, due_by):
            read_time = time.time()
            has_failed = self._sync_statuses.get(thread_id) == "failed"
            if thread_id == WHOLE_SITE:
                self._remove_private_categories()
            elif has_failed or not self._try_refresh(ThreadReference(thread_id)):
                sync_state.postpone_event(self._store, event_id)
                continue
            sync_state.finish_event(self._store, event_id, read_time)

    def is_synced_thread(self, thread_id: str) -> bool:
        """Return whether the stored thread came from the connected site."""
        return sync_state.is_synced_thread(self._store, self.connector.site, thread_id)

    def refresh_thread(self, thread_id: str) -> None:
        """Fetch one thread, and update or remove its stored copy."""
        self._refresh_reference(ThreadReference(thread_id))

    def remove_private_site(self, error: SiteNotPublicError) -> int:
        """Remove the site's threads, unless `error` may be transient. Returns their count."""
        if not sync_state.is_site_verified(self._store):
            return 0  # Version 0.1.0 synced private repositories, which must not be lost.
        if not error.is_confirmed:
            missing_since = sync_state.record_missing_site(self._store)
            if time.time() - missing_since < MAX_MISSING_SITE_SECONDS:
                return 0
        thread_ids = list(self._get_thread_categories())
        with self._store.begin_write():
            for thread_id in thread_ids:
                self._apply_snapshot(ThreadSnapshot(thread_id), time.time())
            # Only a full sync restores the threads if the site becomes public again.
            sync_state.set_full_sync_period(self._store, 0, 0)
        return len(thread_ids)

    def build_result(self) -> SyncResult:
        """Summarize the changes that this synchronizer has made."""
        status_counts = Counter(self._sync_statuses.values())
        return SyncResult(
            site=self.connector.site,
            added=status_counts["added"],
            updated=status_counts["updated"],
            unchanged=status_counts["unchanged"],
            removed=status_counts["removed"],
            failed=status_counts["failed"],
            answers_removed=self._removed_answer_count,
            left_out=sum(self._excluded_counts_by_thread.values(), Counter()),
        )

    def _get_quick_sync_start(self) -> float | None:
        """Return the earliest activity time for a quick sync, or None if a full one is required."""
        _, full_sync_end = sync_state.get_full_sync_period(self._store)
        last_start_time: float | None = sync_state.get_setting(self._store, "synced")
        if last_start_time is None or time.time() - full_sync_end > MAX_FULL_SYNC_AGE_SECONDS:
            return None
        return last_start_time - QUICK_SYNC_OVERLAP_SECONDS

    def _get_thread_categories(self) -> dict[str, str | None]:
        return sync_state.get_synced_thread_categories(self._store, self.connector.site)

    def _sync_listed_threads(
        self, since: float | None, start_time: float, progress: ProgressCallback
    ) -> set[str]:
        """Sync each thread that the connector lists, and return their ids."""
        progress("Listing threads", 0, None)
        listed_ids = set()
        for item in self._list_threads(since):
            listed_ids.add(item.id)
            if isinstance(item, ThreadSnapshot):
                self._apply_snapshot(item, start_time)
            elif sync_state.has_version(self._store, item.id, item.version):
                self._sync_statuses.setdefault(item.id, "unchanged")
            else:
                self._refresh_or_enqueue(item)
            progress("Reading threads", len(listed_ids), self.connector.expected_thread_count)
        return listed_ids

    def _list_threads(self, since: float | None) -> Iterator[ThreadSnapshot | ThreadReference]:
        with self._translate_schema_errors():
            yield from self.connector.list_threads(since)

    @contextmanager
    def _translate_schema_errors(self) -> Iterator[None]:
        """Raise `RefusedError` for a response that a version or a plugin has changed."""
        try:
            yield
        except (AttributeError, InputError, KeyError, TypeError) as error:
            raise RefusedError(
                f"{self.connector.site} sent a response with an unexpected structure: {error!r}."
            ) from error

    def _refresh_reference(self, reference: ThreadReference) -> None:
        read_time = time.time()
        with self._translate_schema_errors():
            snapshot = self.connector.fetch_thread(reference.id)
        is_fully_versioned = _get_answer_ids(snapshot.thread) <= reference.versioned_post_ids
        version = reference.version if is_fully_versioned else None
        self._apply_snapshot(snapshot, read_time, version)

    def _refresh_or_enqueue(self, reference: ThreadReference) -> None:
        if not self._try_refresh(reference):
            sync_state.enqueue_events(self._store, [reference.id])

    def _try_refresh(self, reference: ThreadReference) -> bool:
        """Refresh a thread, and return False if it fails. A site-wide failure is raised."""
        try:
            self._refresh_reference(reference)
        except (RefusedError, UnavailableError) as error:
            if isinstance(error, UnavailableError) and error.retry_after > 0:
                raise  # A requested pause applies to every thread.
            # Probe the thread listing, which raises if the failure is site-wide.
            next(self._list_threads(since=time.time()), None)
            logger.warning("Thread %s will be retried. %s", reference.id, error)
            self._sync_statuses[reference.id] = "failed"
            return False
        return True

    def _remove_private_categories(self) -> None:
        categories_by_thread = self._get_thread_categories()
        category_ids = sorted(set(filter(None, categories_by_thread.values())))
        with self._translate_schema_errors():
            self.connector.prefetch_categories(category_ids)
            private_ids = {
                category_id
                for category_id in category_ids
                if not self.connector.is_readable(category_id)
            }
        for thread_id, category_id in categories_by_thread.items():
            if category_id in private_ids:
                snapshot = ThreadSnapshot.from_exclusion(thread_id, RESTRICTED_CATEGORY_REASON)
                self._apply_snapshot(snapshot, time.time())

    def _apply_snapshot(
        self, snapshot: ThreadSnapshot, read_time: float, version: str | None = None
    ) -> None:
        """Store `snapshot`, whose request started at `read_time`, in one transaction."""
        store = self._store
        with store.begin_write():
            previous_read_time = sync_state.get_read_time(store, snapshot.id)
            if read_time < previous_read_time <= time.time():
                return  # An event stored a newer state while this request was in flight.
            old_thread = self._get_stored_thread(snapshot.id)
            old_revision = changes.get_revision(store)
            new_thread = None
            if snapshot.thread:
                if not previous_read_time:
                    site_validation.validate_thread_identity(store, snapshot.thread)
                self._enqueue_move_sources(old_thread, snapshot.thread)
                new_thread = self._save_thread(snapshot.thread, snapshot)
            else:
                mutations.remove_thread(store, snapshot.id)
            if old_thread:
                author_ids = {old_thread.author, *(answer.author for answer in old_thread.answers)}
                sync_state.delete_members_without_posts(store, author_ids)
            sync_state.record_read(store, snapshot.id, read_time, version)
            is_changed = changes.get_revision(store) != old_revision
        self._excluded_counts_by_thread[snapshot.id] = snapshot.excluded_counts
        self._record_status(snapshot.id, old_thread, new_thread, is_changed)

    def _enqueue_move_sources(self, old_thread: Thread | None, new_thread: Thread) -> None:
        """Queue the threads that still store an answer that has moved to `new_thread`."""
        added_ids = _get_answer_ids(new_thread) - _get_answer_ids(old_thread)
        source_ids = sync_state.get_thread_ids_by_answers(self._store, added_ids)
        if source_ids:
            sync_state.enqueue_events(self._store, source_ids)

    def _save_thread(self, thread: Thread, snapshot: ThreadSnapshot) -> Thread | None:
        """Save `thread` and the snapshot's members, and return the thread as it is stored.

        The store omits posts that were erased, or deleted through the API.
        """
        # An admin can mark a member as a bot that the service does not report as one.
        bot_ids = set(posts.list_bot_ids(self._store))
        members = [
            replace(member, bot=member.bot or member.id in bot_ids) for member in snapshot.members
        ]
        mutations.save_records(self._store, members)
        mutations.replace_thread(self._store, thread)
        sync_state.delete_members_without_posts(self._store, [member.id for member in members])
        return self._get_stored_thread(thread.id)

    def _get_stored_thread(self, thread_id: str) -> Thread | None:
        return posts.get_threads(self._store, [thread_id]).get(thread_id)

    def _record_status(
        self, thread_id: str, old_thread: Thread | None, new_thread: Thread | None, is_changed: bool
    ) -> None:
        self._removed_answer_count += len(_get_answer_ids(old_thread) - _get_answer_ids(new_thread))
        if new_thread is None:
            if old_thread:
                self._sync_statuses[thread_id] = "removed"
        elif self._sync_statuses.get(thread_id) in (None, "unchanged", "failed"):
            # A thread can be read twice in one run, and its first change is the one reported.
            if old_thread is None:
                self._sync_statuses[thread_id] = "added"
            else:
                self._sync_statuses[thread_id] = "updated" if is_changed else "unchanged"


def _get_answer_ids(thread: Thread | None) -> set[str]:
    return {answer.id for answer in thread.answers} if thread else set()
