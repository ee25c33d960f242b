"""Queries for the state of syncing and acting: settings, read times, events and actions."""

import time
from collections.abc import Collection, Iterable
from typing import Any

import orjson

from threadwise.store.backlog import IS_UNANSWERED
from threadwise.store.database import Store
from threadwise.store.rows import Row, encode_json_array, fetch_column, fetch_rows, fetch_value

IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
# True for a thread that was synced, or imported with a URL of :site that ends in its id.
IS_SYNCED_THREAD = """(id IN (SELECT thread FROM readings)
    OR instr(lower(url), '://' || :site || '/') AND substr(url, -length(id) - 1) = '/' || id)"""
INITIAL_EVENT_DELAY_SECONDS = 60
MAX_EVENT_DELAY_DOUBLINGS = 6  # The longest delay is about an hour.


def get_setting(store: Store, name: str) -> Any:
    """Return the JSON value that is stored under `name`, or None."""
    query = "SELECT value FROM connection WHERE name = ?"
    encoded_value = fetch_value(store, query, [name])
    return None if encoded_value is None else orjson.loads(encoded_value)


def set_setting(store: Store, name: str, value: object) -> None:
    with store.begin_write() as connection:
        connection.execute(
            "REPLACE INTO connection VALUES (?, ?)", [name, orjson.dumps(value).decode()]
        )


def get_full_sync_period(store: Store) -> tuple[float, float]:
    """Return the start and end timestamps of the last complete full sync, or zeros."""
    start_time, end_time = get_setting(store, "swept") or (0, 0)
    return start_time, end_time


def set_full_sync_period(store: Store, start_time: float, end_time: float) -> None:
    set_setting(store, "swept", [start_time, end_time])


def record_missing_site(store: Store) -> float:
    """Record that the site is reported missing, and return the time of the first such report."""
    with store.begin_write():
        missing_since: float = get_setting(store, "missing_since") or time.time()
        set_setting(store, "missing_since", missing_since)
    return missing_since


def is_site_verified(store: Store) -> bool:
    """Return whether the site has ever been verified as public, or explicitly included."""
    return bool(get_setting(store, "verified"))


def record_verified_site(store: Store) -> None:
    """Record that the site exists and may be read. The caller holds a write transaction."""
    set_setting(store, "verified", True)
    store.connection.execute("DELETE FROM connection WHERE name = 'missing_since'")


def get_pause_end(store: Store, scope: str) -> float:
    """Return the timestamp until which the service accepts no requests of `scope`, or 0."""
    end_times = get_setting(store, "pauses") or {}
    return float(end_times.get(scope, 0))


def extend_pause(store: Store, scope: str, end_time: float) -> None:
    """Pause `scope` until the timestamp `end_time`, unless it is already paused for longer."""
    with store.begin_write():
        end_times = get_setting(store, "pauses") or {}
        end_times[scope] = max(end_time, end_times.get(scope, 0))
        set_setting(store, "pauses", end_times)


def reset_site_url(store: Store) -> None:
    """Allow a new site URL, and make the next sync fetch and validate every thread again."""
    store.connection.execute("DELETE FROM facts WHERE name = 'site'")
    store.connection.execute("DELETE FROM connection WHERE name IN ('synced', 'pauses')")
    store.connection.execute("UPDATE readings SET as_of = 0, version = NULL")


def get_read_time(store: Store, thread_id: str) -> float:
    """Return the timestamp at which the thread was last fetched from the site, or 0."""
    query = "SELECT as_of FROM readings WHERE thread = ?"
    return float(fetch_value(store, query, [thread_id]) or 0)


def has_version(store: Store, thread_id: str, version: str | None) -> bool:
    """Return whether the thread was last fetched at `version`, and has no local change since."""
    query = """SELECT 1 FROM readings LEFT JOIN changes USING (thread)
               WHERE thread = ? AND version = ? AND readings.revision IS changes.revision"""
    return fetch_value(store, query, [thread_id, version]) is not None


def record_read(store: Store, thread_id: str, read_time: float, version: str | None) -> None:
    """Store when and at which `version` the thread was fetched, with its current revision."""
    query = """REPLACE INTO readings
               VALUES (?1, ?2, ?3, (SELECT revision FROM changes WHERE thread = ?1))"""
    store.connection.execute(query, [thread_id, read_time, version])


def get_synced_thread_categories(store: Store, site: str) -> dict[str, str | None]:
    """Return the category of each thread from `site`. Manually added threads are omitted."""
    query = f"SELECT id, category FROM threads WHERE {IS_SYNCED_THREAD}"
    return dict(store.connection.execute(query, {"site": site}))


def get_newest_open_thread_ids(store: Store, site: str) -> dict[str, str]:
    """Return the id of the newest open thread from `site` in each category."""
    query = f"""SELECT category, id, max(created) FROM threads
                WHERE NOT closed AND category != '' AND {IS_SYNCED_THREAD} GROUP BY category"""
    rows = store.connection.execute(query, {"site": site})
    return {category_id: thread_id for category_id, thread_id, _ in rows}


def is_synced_thread(store: Store, site: str, thread_id: str) -> bool:
    query = f"SELECT 1 FROM threads WHERE id = :id AND {IS_SYNCED_THREAD}"
    return fetch_value(store, query, {"site": site, "id": thread_id}) is not None


def list_categories(store: Store) -> list[str]:
    query = "SELECT DISTINCT category FROM threads WHERE category != ''"
    return fetch_column(store, query)


def get_thread_ids_by_answers(store: Store, answer_ids: Collection[str]) -> set[str]:
    """Return the synced threads that contain any of `answer_ids`."""
    query = f"SELECT thread FROM answers JOIN readings USING (thread) WHERE id {IN_JSON_ARRAY}"
    return set(fetch_column(store, query, [encode_json_array(answer_ids)]))


def has_answer_by(store: Store, member_ids: Collection[str]) -> bool:
    """Return whether any of `member_ids` has written an answer."""
    query = f"SELECT 1 FROM answers WHERE author {IN_JSON_ARRAY}"
    return fetch_value(store, query, [encode_json_array(member_ids)]) is not None


def delete_members_without_posts(store: Store, member_ids: Collection[str | None]) -> None:
    """Delete each of `member_ids` who is the author of no stored post."""
    query = f"""DELETE FROM members WHERE id {IN_JSON_ARRAY}
                AND NOT EXISTS (SELECT 1 FROM threads WHERE author = members.id)
                AND NOT EXISTS (SELECT 1 FROM answers WHERE author = members.id)"""
    store.connection.execute(query, [encode_json_array(member_ids)])


def enqueue_events(store: Store, thread_ids: Iterable[str], recheck_time: float = 0) -> None:
    """Queue `thread_ids` to be fetched now, and again at `recheck_time` if it is in the future."""
    query = """
        REPLACE INTO events (thread, recheck_at)
        VALUES (?1, max(?2, coalesce((SELECT recheck_at FROM events WHERE thread = ?1), 0)))"""
    with store.begin_write() as connection:
        connection.executemany(query, ([thread_id, recheck_time] for thread_id in thread_ids))


def list_due_events(store: Store, due_by: float) -> list[tuple[int, str]]:
    """List the (event id, thread id) pairs that are due by the timestamp `due_by`, oldest first."""
    query = "SELECT id, thread FROM events WHERE due <= ? ORDER BY id"
    return store.connection.execute(query, [due_by]).fetchall()


def finish_event(store: Store, event_id: int, read_time: float) -> None:
    """Delete the event, or reschedule it if `read_time` precedes its recheck time."""
    with store.begin_write() as connection:
        delete_query = "DELETE FROM events WHERE id = ? AND recheck_at <= ?"
        connection.execute(delete_query, [event_id, read_time])
        connection.execute("UPDATE events SET due = recheck_at WHERE id = ?", [event_id])


def postpone_event(store: Store, event_id: int) -> None:
    """Reschedule a failed event with exponential backoff."""
    query = f"""
        UPDATE events SET
            due = ? + ({INITIAL_EVENT_DELAY_SECONDS} << min(attempts, {MAX_EVENT_DELAY_DOUBLINGS})),
            attempts = attempts + 1
        WHERE id = ?"""
    with store.begin_write() as connection:
        connection.execute(query, [time.time(), event_id])


def create_action(store: Store, thread_id: str, method: str, outcome: str) -> None:
    query = "INSERT INTO actions VALUES (?, ?, ?, ?)"
    store.connection.execute(query, [thread_id, time.time(), method, outcome])


def set_action_outcome(store: Store, thread_id: str, outcome: str) -> None:
    query = "UPDATE actions SET outcome = ? WHERE thread = ?"
    store.connection.execute(query, [outcome, thread_id])


def delete_action(store: Store, thread_id: str) -> None:
    store.connection.execute("DELETE FROM actions WHERE thread = ?", [thread_id])


def list_actions(store: Store, since: float) -> list[Row]:
    """List the actions after the timestamp `since`, newest first."""
    return fetch_rows(store, "SELECT * FROM actions WHERE at > ? ORDER BY at DESC", [since])


def list_threads_without_actions(store: Store, thread_ids: Collection[str]) -> list[Row]:
    """List those of `thread_ids` that have neither an action nor a request, oldest first."""
    query = f"""SELECT id, category, created FROM threads WHERE id {IN_JSON_ARRAY}
                AND id NOT IN (SELECT thread FROM actions)
                AND id NOT IN (SELECT thread FROM requests)
                ORDER BY created, id"""
    return fetch_rows(store, query, [encode_json_array(thread_ids)])


def is_unanswered(store: Store, thread_id: str) -> bool:
    query = f"SELECT 1 FROM threads WHERE id = ? AND {IS_UNANSWERED}"
    return fetch_value(store, query, [thread_id]) is not None
