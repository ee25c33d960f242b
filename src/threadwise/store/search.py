"""The FTS5 index of answered questions.

`searchable` maps a thread id to its row in the FTS5 table `search`. Indexing a thread also
invalidates the saved reviews that depend on it, in the same transaction.
"""

import sqlite3
import time
from collections.abc import Collection, Sequence
from itertools import batched

from threadwise.store import changes, metadata
from threadwise.store.database import Store
from threadwise.store.rows import Parameters, encode_json_array, fetch_column, fetch_value

INDEXED_REVISION_KEY = "searched"

# Ranking by a term that occurs in more questions would make search time grow with the forum.
MAX_DOCUMENT_FREQUENCY = 2000
MAX_INDEXED_TEXT_LENGTH = 500  # Characters of the title, and of the body.
TITLE_WEIGHT = 3  # In BM25, relative to the body.
# Indexing a large forum in one transaction would block other writers for too long.
MAX_REVISIONS_PER_TRANSACTION = 50_000
MAX_SECURE_DELETES_PER_TRANSACTION = 1000
LOCK_PAUSE_SECONDS = 0.15  # A blocked writer retries every 0.1 seconds.
HAS_SECURE_DELETE = sqlite3.sqlite_version_info >= (3, 42)
SECURE_DELETE_COST_RATIO = 60  # A rebuild indexes this many rows in the time of one secure delete.

CHANGED_IDS_QUERY = """(
    SELECT thread FROM changes WHERE revision > :start_revision AND revision <= :end_revision)"""
LISTED_IDS_QUERY = "(SELECT value FROM json_each(:thread_ids))"
HAS_ANSWER_TEXT = "EXISTS (SELECT 1 FROM answers WHERE thread = threads.id AND body != '')"
INDEXED_TITLE = f"substr(title, 1, {MAX_INDEXED_TEXT_LENGTH})"
INDEXED_BODY = f"substr(body, 1, {MAX_INDEXED_TEXT_LENGTH})"
# In each statement, `{ids}` is replaced with a query that selects the threads to index.
REINDEX_STATEMENTS = (
    # Delete stale rows. A secure delete is slow, so unchanged rows are kept.
    f"""DELETE FROM search WHERE rowid IN (
        SELECT number FROM searchable CROSS JOIN search AS entry ON entry.rowid = number
        WHERE thread IN {{ids}} AND NOT EXISTS (
            SELECT 1 FROM threads WHERE id = searchable.thread AND created = searchable.created
                AND {INDEXED_TITLE} = entry.title AND {INDEXED_BODY} = entry.body
                AND {HAS_ANSWER_TEXT}))""",
    """DELETE FROM searchable
        WHERE thread IN {ids} AND NOT EXISTS (SELECT 1 FROM search WHERE rowid = number)""",
    # Insert the missing rows.
    f"""INSERT OR IGNORE INTO searchable (thread, created) SELECT id, created FROM threads
        WHERE id IN {{ids}} AND {HAS_ANSWER_TEXT}""",
    f"""INSERT INTO search (rowid, title, body) SELECT number, {INDEXED_TITLE}, {INDEXED_BODY}
        FROM searchable JOIN threads ON id = thread
        WHERE thread IN {{ids}} AND NOT EXISTS (SELECT 1 FROM search WHERE rowid = number)
        ORDER BY number""",
    # Invalidate the reviews of these threads, and the reviews that read them.
    """INSERT OR IGNORE INTO unreviewed SELECT thread FROM searchable WHERE thread IN {ids}
        UNION SELECT thread FROM consulted WHERE source IN {ids}""",
    """DELETE FROM flagged
        WHERE thread IN {ids} OR thread IN (SELECT thread FROM consulted WHERE source IN {ids})""",
    "DELETE FROM consulted WHERE thread IN {ids} OR source IN {ids}",
)
REBUILD_STATEMENT = "INSERT INTO search (search) VALUES ('rebuild')"


def get_indexed_revision(store: Store) -> int:
    """Return the revision up to which the index includes the forum's changes."""
    return int(metadata.get_value(store, INDEXED_REVISION_KEY) or 0)


def update_search_index(store: Store) -> None:
    """Index the threads that have changed, and invalidate the reviews that depend on them."""
    target_revision = changes.get_revision(store)
    while get_indexed_revision(store) < target_revision:
        with store.begin_write():
            start_revision = get_indexed_revision(store)
            end_revision = min(
                start_revision + MAX_REVISIONS_PER_TRANSACTION, changes.get_revision(store)
            )
            parameters = {"start_revision": start_revision, "end_revision": end_revision}
            _reindex_selection(store, CHANGED_IDS_QUERY, parameters, use_secure_delete=True)
            metadata.set_value(store, INDEXED_REVISION_KEY, end_revision)
        # Inside a caller's transaction the lock stays held, so a pause would not help.
        if end_revision < target_revision and not store.connection.in_transaction:
            time.sleep(LOCK_PAUSE_SECONDS)


def reindex_threads(store: Store, thread_ids: Collection[str]) -> None:
    """Index the current text of `thread_ids`, and invalidate the reviews that quote them.

    Their previous terms are erased with FTS5's `secure-delete` option. The whole index is rebuilt
    instead if that is faster, or if SQLite is too old for the option.
    """
    indexed_count = fetch_value(store, "SELECT coalesce(max(number), 0) FROM searchable")
    if HAS_SECURE_DELETE and len(thread_ids) * SECURE_DELETE_COST_RATIO < indexed_count:
        for batch in batched(thread_ids, MAX_SECURE_DELETES_PER_TRANSACTION):
            parameters = {"thread_ids": encode_json_array(batch)}
            _reindex_selection(store, LISTED_IDS_QUERY, parameters, use_secure_delete=True)
        return
    with store.begin_write() as connection:
        parameters = {"thread_ids": encode_json_array(thread_ids)}
        _reindex_selection(store, LISTED_IDS_QUERY, parameters, use_secure_delete=False)
        connection.execute(REBUILD_STATEMENT)


def rebuild_search_index(store: Store) -> None:
    """Rebuild the whole index, which also erases the term prefixes that separate its pages."""
    with store.begin_write() as connection:
        update_search_index(store)
        connection.execute(REBUILD_STATEMENT)


def search_threads(store: Store, terms: Sequence[str], until: float, limit: int) -> list[str]:
    """Return the ids of up to `limit` answered questions with `created <= until`, best first.

    Questions are ranked by BM25 over the `terms` that occur in at most `MAX_DOCUMENT_FREQUENCY`
    questions. If no term does, the most recently indexed questions with all `terms` are returned.
    """
    if not terms:
        return []
    phrases = [_quote_phrase(term) for term in terms]
    discriminative_phrases = [phrase for phrase in phrases if not _is_too_frequent(store, phrase)]
    if discriminative_phrases:
        match_expression = " OR ".join(discriminative_phrases)
        order_by = f"bm25(search, {TITLE_WEIGHT}, 1), thread"
    else:
        match_expression = " ".join(phrases)
        order_by = "search.rowid DESC"
    query = f"""
        SELECT thread FROM search CROSS JOIN searchable ON number = search.rowid
        WHERE search MATCH ? AND created <= ? ORDER BY {order_by} LIMIT ?"""
    return fetch_column(store, query, [match_expression, until, limit])


def _reindex_selection(
    store: Store, ids_query: str, parameters: Parameters, *, use_secure_delete: bool
) -> None:
    """Index the threads that `ids_query` selects.

    Without `use_secure_delete`, previous terms are only marked as deleted, and stay in the file.
    """
    with store.begin_write() as connection:
        if HAS_SECURE_DELETE:
            connection.execute(
                "INSERT INTO search (search, rank) VALUES ('secure-delete', ?)", [use_secure_delete]
            )
        for statement in REINDEX_STATEMENTS:
            connection.execute(statement.format(ids=ids_query), parameters)


def _quote_phrase(term: str) -> str:
    """Quote `term` as an FTS5 string, so that it cannot be read as query syntax."""
    escaped_term = term.replace('"', '""')
    return f'"{escaped_term}"'


def _is_too_frequent(store: Store, phrase: str) -> bool:
    query = "SELECT 1 FROM search WHERE search MATCH ? LIMIT 1 OFFSET ?"
    return fetch_value(store, query, [phrase, MAX_DOCUMENT_FREQUENCY]) is not None
