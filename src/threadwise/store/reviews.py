"""The saved reviews of threads, from which the review queue is read.

`flagged` holds the verdicts of reviews, `consulted` the threads that each review read, and
`unreviewed` the pending threads. `search.update_search_index` invalidates the stale reviews.
"""

import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import NamedTuple

from threadwise.store import changes, metadata, search
from threadwise.store.database import Store
from threadwise.store.rows import fetch_column, fetch_value

REVIEW_MODEL_KEY = "reviewer"

# The threads whose reviews the next index update will invalidate.
STALE_REVIEW_IDS_QUERY = """
    SELECT thread FROM changes WHERE revision > :indexed_revision
    UNION SELECT thread FROM consulted
    WHERE source IN (SELECT thread FROM changes WHERE revision > :indexed_revision)"""


class ThreadReview(NamedTuple):
    """The result of reviewing one thread."""

    thread_id: str
    evidence_thread_ids: list[str]
    flags: list[tuple[str, float, bytes]]  # (answer id, priority, verdict as JSON)


def set_review_model(store: Store, model_fingerprint: str) -> None:
    """Record which model makes the reviews, and invalidate all of them if it has changed."""
    if metadata.get_value(store, REVIEW_MODEL_KEY) == model_fingerprint:
        return
    with store.begin_write() as connection:
        connection.execute("DELETE FROM flagged")
        connection.execute("INSERT OR IGNORE INTO unreviewed SELECT thread FROM searchable")
        metadata.set_value(store, REVIEW_MODEL_KEY, model_fingerprint)


def list_unreviewed_ids(store: Store) -> list[str]:
    """Return the ids of the threads without a valid review."""
    return fetch_column(store, "SELECT thread FROM unreviewed")


def count_unreviewed_threads(store: Store) -> int:
    """Return the number of threads without a valid review. It needs no write lock.

    Until `update_search_index` runs, every changed thread counts, so this is an upper bound.
    """
    query = f"SELECT count(*) FROM (SELECT thread FROM unreviewed UNION {STALE_REVIEW_IDS_QUERY})"
    parameters = {"indexed_revision": search.get_indexed_revision(store)}
    return int(fetch_value(store, query, parameters))


def save_reviews(store: Store, reviews: Iterable[ThreadReview], revision: int) -> None:
    """Store `reviews`, which were computed from the forum's state at `revision`.

    A review whose thread or evidence has changed since could quote removed text. It is discarded,
    and its thread stays unreviewed.
    """
    with store.begin_write() as connection:
        changed_ids = set(changes.list_changed_thread_ids(store, revision))
        for review in reviews:
            thread_id = review.thread_id
            if changed_ids.isdisjoint([thread_id, *review.evidence_thread_ids]):
                _replace_review(connection, review)
            else:
                connection.execute("INSERT OR IGNORE INTO unreviewed VALUES (?)", [thread_id])


def iterate_flagged_verdicts(store: Store) -> Generator[bytes]:
    """Yield the saved verdicts as JSON, in descending order of priority.

    Stale verdicts are omitted even if `update_search_index` has not deleted them yet.
    """
    query = f"""
        SELECT verdict FROM flagged WHERE thread NOT IN ({STALE_REVIEW_IDS_QUERY})
        ORDER BY priority DESC, thread, answer"""
    parameters = {"indexed_revision": search.get_indexed_revision(store)}
    with closing(store.connection.execute(query, parameters)) as rows:
        yield from (verdict for (verdict,) in rows)


def _replace_review(connection: sqlite3.Connection, review: ThreadReview) -> None:
    thread_id = review.thread_id
    for table_name in ("flagged", "consulted", "unreviewed"):
        connection.execute(f"DELETE FROM {table_name} WHERE thread = ?", [thread_id])
    evidence_rows = [(thread_id, evidence_id) for evidence_id in review.evidence_thread_ids]
    connection.executemany("INSERT INTO consulted VALUES (?, ?)", evidence_rows)
    flag_rows = [(thread_id, *flag) for flag in review.flags]
    connection.executemany("INSERT INTO flagged VALUES (?, ?, ?, ?)", flag_rows)
