"""The log of requests: which member was asked about which question, and the feedback on it."""

from collections.abc import Iterable
from typing import NamedTuple

from threadwise.store.database import Store
from threadwise.store.rows import fetch_column, fetch_rows, fetch_value
from threadwise.timestamps import HOUR_SECONDS


class NewRequest(NamedTuple):
    """A row of the `requests` table, in column order."""

    thread_id: str
    member_id: str
    request_time: float
    via: str
    probability: float
    is_newcomer: bool


class RequestRow(NamedTuple):
    """A logged request with its outcome. `title` and `url` are None for a removed thread."""

    thread_id: str
    title: str | None
    url: str | None
    member_id: str
    member_name: str
    request_time: float
    via: str
    probability: float
    is_newcomer: int  # 0 or 1.
    feedback: str | None
    hours_to_answer: float | None
    outcome: str


def add_requests(store: Store, requests: Iterable[NewRequest]) -> None:
    """Append `requests` to the log."""
    store.connection.executemany("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)", requests)


def remove_requests(store: Store, thread_id: str, member_id: str | None) -> int:
    """Delete a thread's request to `member_id`, or all if that is None. Returns their count."""
    query = "DELETE FROM requests WHERE thread = ? AND member = coalesce(?, member)"
    return store.connection.execute(query, [thread_id, member_id]).rowcount


def set_feedback(store: Store, thread_id: str, member_id: str, verdict: str) -> None:
    """Store or replace the feedback on suggesting `member_id` for `thread_id`."""
    query = "REPLACE INTO feedback VALUES (?, ?, ?)"
    store.connection.execute(query, [thread_id, member_id, verdict])


def count_requests(store: Store) -> tuple[int, int]:
    """Return the count of all requests, and the count of those to newcomers."""
    query = "SELECT count(*), total(newcomer) FROM requests"
    request_count, newcomer_request_count = store.connection.execute(query).fetchone()
    return request_count, int(newcomer_request_count)


def count_requests_by_member(store: Store, since: float) -> dict[str, int]:
    """Count each member's requests after the timestamp `since`."""
    query = "SELECT member, count(*) FROM requests WHERE asked > ? GROUP BY member"
    return dict(store.connection.execute(query, [since]))


def get_request_time(store: Store, thread_id: str) -> float | None:
    """Return the timestamp of the newest request for a thread, or None if it has none."""
    query = "SELECT max(asked) FROM requests WHERE thread = ?"
    request_time: float | None = fetch_value(store, query, [thread_id])
    return request_time


def get_asked_member_ids(store: Store, thread_id: str) -> set[str]:
    """Return the ids of the members who have a request for `thread_id`."""
    return set(fetch_column(store, "SELECT member FROM requests WHERE thread = ?", [thread_id]))


def get_excluded_member_ids(store: Store, thread_id: str) -> set[str]:
    """Return the members who answered `thread_id`, or have `bad` or `declined` feedback for it."""
    query = """
        SELECT author FROM answers WHERE thread = ?1
        UNION SELECT member FROM feedback WHERE thread = ?1 AND verdict != 'good'"""
    return set(fetch_column(store, query, [thread_id]))


def list_requests(
    store: Store, thread_id: str | None, member_id: str | None, limit: int, offset: int
) -> list[RequestRow]:
    """List requests, newest first. A `thread_id` or `member_id` of None matches all.

    Outcomes are derived from the posts at query time, so they cannot become stale.
    """
    # The unary plus keeps SQLite from using the index on `author` in place of that on `thread`.
    query = f"""
        SELECT r.thread AS thread_id, t.title, t.url,
            r.member AS member_id, coalesce(m.name, r.member) AS member_name,
            r.asked AS request_time, r.via, r.probability, r.newcomer AS is_newcomer,
            f.verdict AS feedback,
            max(0, min(a.created) - r.asked) / {HOUR_SECONDS} AS hours_to_answer,
            CASE WHEN max(a.accepted) THEN 'accepted'
                 WHEN count(a.id) THEN 'answered'
                 WHEN f.verdict = 'declined' THEN 'declined'
                 WHEN t.id IS NULL THEN 'removed'
                 WHEN EXISTS (SELECT 1 FROM answers WHERE thread = r.thread AND accepted)
                     THEN 'solved by another'
                 ELSE 'waiting' END AS outcome
        FROM (
            SELECT * FROM requests
            WHERE thread = coalesce(:thread, thread) AND member = coalesce(:member, member)
            ORDER BY asked DESC, thread, probability DESC LIMIT :limit OFFSET :offset
        ) AS r
        LEFT JOIN threads AS t ON t.id = r.thread
        LEFT JOIN members AS m ON m.id = r.member
        LEFT JOIN feedback AS f ON f.thread = r.thread AND f.member = r.member
        LEFT JOIN answers AS a ON a.thread = r.thread AND +a.author = r.member
        GROUP BY r.thread, r.member ORDER BY r.asked DESC, r.thread, r.probability DESC"""
    parameters = {"thread": thread_id, "member": member_id, "limit": limit, "offset": offset}
    return [RequestRow(**row) for row in fetch_rows(store, query, parameters)]
