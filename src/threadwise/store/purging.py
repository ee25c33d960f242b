"""Clearing the copies of removed text that remain inside the database after a deletion or edit.

`secure_delete` zeroes deleted rows, but SQLite can leave a stale copy of a row in the unused space
of a page when it rebalances a table. Only rewriting the whole file clears those.
"""

import sqlite3
import time
from dataclasses import dataclass

from threadwise.store.database import Store
from threadwise.timestamps import DAY_SECONDS

# A waiting checkpoint blocks other writers, so it must not wait long for a reader.
CHECKPOINT_TIMEOUT_MILLISECONDS = 1000
MAX_ROUTINE_REWRITE_BYTES = 16 * 2**20
# A larger file is rewritten once for all the removals in this interval.
REWRITE_DELAY_SECONDS = DAY_SECONDS


@dataclass(frozen=True, slots=True)
class PendingPurge:
    """The threads in `pending_purges`, up to and including the row `last_id`."""

    last_id: int
    thread_ids: list[str]


def get_pending_purge(store: Store) -> PendingPurge | None:
    """Return the threads that have lost text since the last completed purge, if there are any."""
    with store.begin_read() as connection:
        (last_id,) = connection.execute("SELECT max(id) FROM pending_purges").fetchone()
        query = "SELECT DISTINCT thread FROM pending_purges WHERE thread NOT NULL"
        rows = connection.execute(query).fetchall()
    if last_id is None:
        return None
    return PendingPurge(last_id, [thread_id for (thread_id,) in rows])


def is_thorough_purge_due(store: Store) -> bool:
    """Return whether a removal has had only a routine purge for `REWRITE_DELAY_SECONDS`."""
    query = "SELECT 1 FROM facts WHERE name = 'first_routine_purge' AND value <= ?"
    cutoff_time = time.time() - REWRITE_DELAY_SECONDS
    return store.connection.execute(query, [cutoff_time]).fetchone() is not None


def complete_purge(store: Store, purge: PendingPurge, *, is_thorough: bool) -> None:
    """Truncate the write-ahead log and dequeue `purge`, unless a reader still needs the log.

    The file is also rewritten if it is small or `is_thorough` is set.
    """
    should_rewrite = is_thorough or store.path.stat().st_size <= MAX_ROUTINE_REWRITE_BYTES
    (busy_timeout,) = store.connection.execute("PRAGMA busy_timeout").fetchone()
    store.connection.execute(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MILLISECONDS}")
    try:
        is_complete = _truncate_log(store)
        if is_complete and should_rewrite:
            is_complete = rewrite_database(store)
    finally:
        store.connection.execute(f"PRAGMA busy_timeout = {busy_timeout}")
    if not is_complete:
        return
    with store.begin_write() as connection:
        connection.execute("DELETE FROM pending_purges WHERE id <= ?", [purge.last_id])
        if is_thorough:
            connection.execute("DELETE FROM facts WHERE name = 'first_routine_purge'")
        else:
            connection.execute(
                "INSERT OR IGNORE INTO facts VALUES ('first_routine_purge', ?)", [time.time()]
            )


def rewrite_database(store: Store) -> bool:
    """Rewrite the whole file and truncate its log. Return False if busy or if the disk is full."""
    try:
        store.connection.execute("VACUUM")
        return _truncate_log(store)
    except sqlite3.OperationalError:
        return False


def _truncate_log(store: Store) -> bool:
    is_blocked = store.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    return not is_blocked
