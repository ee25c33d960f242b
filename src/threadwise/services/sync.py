"""Synchronizing with a live Discourse site or GitHub repository."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from threadwise.connectors.results import Connection, SyncResult
from threadwise.errors import NotFoundError, ThreadwiseError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.services.directory import ForumDirectory
from threadwise.services.purges import PurgeService
from threadwise.store import site_validation, sync_state
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

if TYPE_CHECKING:
    from threadwise.connectors.interface import Connector
    from threadwise.connectors.synchronizer import Synchronizer

# The interval between scheduled full syncs is this multiple of the last one's duration.
FULL_SYNC_INTERVAL_FACTOR = 10
MIN_FULL_SYNC_INTERVAL_SECONDS = HOUR_SECONDS
MAX_FULL_SYNC_INTERVAL_SECONDS = DAY_SECONDS


class SyncService:
    """Keeps the store equal to the connected site, by polling and through webhook events."""

    def __init__(self, directory: ForumDirectory, purges: PurgeService) -> None:
        self._directory = directory
        self._purges = purges

    def get_connection(self) -> Connection | None:
        """Return the saved connection, or None if the forum was never synced."""
        if not self._directory.exists:
            return None
        fields = sync_state.get_setting(self._directory.store, "connection")
        return Connection(**fields) if fields else None

    def resolve_connection(self, address: str | None, service: str | None) -> Connection | None:
        """Return the saved connection if `address` is None or denotes it, else a new one."""
        from threadwise.connectors.services import parse_connection

        saved_connection = self.get_connection()
        saved_address = saved_connection.address if saved_connection else None
        if not address or address == saved_address:
            return saved_connection
        connection = parse_connection(address, service)
        return saved_connection if connection.address == saved_address else connection

    def sync_site(
        self,
        address: str | None = None,
        *,
        service: str | None = None,
        quick: bool = False,
        moved: bool = False,
        per_minute: float | None = None,
        restricted: Sequence[str] | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> SyncResult:
        """Add, update and remove threads until the store matches the site.

        `address`, the rate limit `per_minute` and the `restricted` categories to include are saved
        for later calls. `quick` reads only recently active threads. `moved` states that `address`
        is the new URL of the same site.
        """
        connection = self.resolve_connection(address, service)
        if not connection:
            raise NotFoundError(
                "This forum is not connected yet. Give the URL of the site or repository."
            )
        saved_connection = self.get_connection()
        if moved and saved_connection:
            connection = replace(
                saved_connection, service=connection.service, address=connection.address
            )
        if per_minute is not None:
            connection = replace(connection, per_minute=per_minute)
        if restricted is not None:
            connection = replace(connection, restricted=restricted)
            quick = False  # Threads of any age may have become visible or hidden.
        self._save_connection(connection, moved)

        try:
            with (
                FileLock(self._directory.sync_lock_path, blocking=False),
                self.open_synchronizer(connection) as synchronizer,
            ):
                synchronizer.sync_threads(quick=quick, progress=progress)
                return synchronizer.build_result()
        except Timeout:
            raise ThreadwiseError("Another sync of this forum is running.") from None

    def run_scheduled_sync(self) -> SyncResult | None:
        """Run a full sync if one is due, else a quick one. Returns None if syncing is paused.

        An overdue purge runs first, even if the forum is not connected.
        """
        if self._directory.exists:
            self._purges.purge_removed_data()
        if not self.get_connection() or self._describe_read_pause():
            return None
        start_time, end_time = sync_state.get_full_sync_period(self._directory.store)
        interval: float = FULL_SYNC_INTERVAL_FACTOR * (end_time - start_time)
        interval = max(interval, MIN_FULL_SYNC_INTERVAL_SECONDS)
        interval = min(interval, MAX_FULL_SYNC_INTERVAL_SECONDS)
        return self.sync_site(quick=time.time() < end_time + interval)

    def receive_event(self, service: str, headers: Mapping[str, str], body: bytes) -> bool:
        """Verify a webhook delivery and queue its thread. Returns False if it names no thread."""
        from threadwise.connectors import events, services

        connector_class = services.get_connector_class(service)
        events.verify_signature(connector_class, headers, body)
        thread_id = events.parse_thread_id(connector_class, body)
        connection = self.get_connection()
        if not connection or connection.service != service:
            raise NotFoundError(
                f"This forum is not connected to {service}. Run `threadwise sync ADDRESS`."
            )
        if not thread_id:
            return False
        recheck_delay = connector_class.get_recheck_delay(headers)
        recheck_time = time.time() + recheck_delay if recheck_delay else 0
        sync_state.enqueue_events(self._directory.store, [thread_id], recheck_time)
        return True

    def process_events(self) -> None:
        """Fetch the threads of the queued events that are due."""
        connection = self.get_connection()
        if not connection or not sync_state.list_due_events(self._directory.store, time.time()):
            return
        if not self._describe_read_pause():
            with self.open_synchronizer(connection) as synchronizer:
                synchronizer.process_events(due_by=time.time())

    @contextmanager
    def open_synchronizer(self, connection: Connection) -> Iterator[Synchronizer]:
        """Yield a synchronizer for `connection`, and purge what it removed when the block ends."""
        from threadwise.connectors.services import create_connector
        from threadwise.connectors.synchronizer import Synchronizer

        with closing(create_connector(connection)) as connector, self._track_site(connector):
            try:
                yield Synchronizer(self._directory.store, connector)
            finally:
                self._purges.purge_removed_data()

    @contextmanager
    def _track_site(self, connector: Connector) -> Iterator[None]:
        """Record a rate-limit pause that ends the block, and empty a site that became private."""
        from threadwise.connectors import rate_limits
        from threadwise.connectors.interface import SiteNotPublicError
        from threadwise.connectors.synchronizer import Synchronizer

        store = self._directory.store
        try:
            with rate_limits.record_read_pauses(store):
                yield
        except SiteNotPublicError as error:
            # A withdrawn opt-in must be saved, or the next sync would read the site again.
            sync_state.set_setting(store, "connection", connector.connection)
            removed_count = Synchronizer(store, connector).remove_private_site(error)
            if not removed_count:
                raise
            self._purges.purge_removed_data()
            raise ThreadwiseError(f"{error} Removed its {removed_count:,} threads.") from error

    def _save_connection(self, connection: Connection, moved: bool) -> None:
        """Verify `connection` against the site, then save it. A new URL that fails is not saved."""
        from threadwise.connectors.services import create_connector

        saved_connection = self.get_connection()
        is_same_site = saved_connection and saved_connection.address == connection.address
        pause_note = self._describe_read_pause() if is_same_site else None
        if pause_note:
            raise ThreadwiseError(pause_note)
        with closing(create_connector(connection)) as connector:
            with self._track_site(connector) if is_same_site else nullcontext():
                connector.verify_connection()
            store = self._directory.create_store()
            with store.begin_write():
                if moved:
                    sync_state.reset_site_url(store)
                site_validation.set_site(store, connector.site)
                sync_state.set_setting(store, "connection", connection)
                sync_state.record_verified_site(store)

    def _describe_read_pause(self) -> str | None:
        from threadwise.connectors import rate_limits

        return rate_limits.describe_pause(self._directory.store, rate_limits.READ_SCOPE)
