"""Applying the removal rule to a staged import, which is attached as the database `staging`."""

from collections import Counter

from threadwise.store import erasure, import_removals, import_values, redactions, removals
from threadwise.store.database import Store
from threadwise.store.import_removals import PRIVATE_REASON_LIST
from threadwise.store.removals import Reason
from threadwise.store.staged_posts import STAGED_POSTS

# Keys of the held-back counts, in addition to each `Reason`.
REDACTED = "redacted"
WITHDRAWN_BY_IMPORT = "withdrawn_by_import"

CREATE_BLOCKED_POSTS = """
    CREATE TABLE staging.blocked_posts (
        thread TEXT, answer TEXT, author TEXT, created REAL, reason TEXT, UNIQUE (thread, answer)
    )"""
# A thread that is already stored is removed only by a site file in the same import.
BLOCK_PRIVATE_CATEGORIES = f"""
    REPLACE INTO blocked_posts
    SELECT thread, answer, author, created, '{Reason.PRIVATE}' FROM ({STAGED_POSTS.query})
    WHERE thread IN (
        SELECT id FROM staged_threads
        WHERE category IN main.private_categories AND id NOT IN (SELECT id FROM main.threads))"""
# The caller counts the topics that a site file excludes. An exported placeholder loses nothing.
COUNT_BLOCKED_POSTS = f"""
    SELECT iif((thread, answer) IN (SELECT thread, answer FROM new_tombstones)
                   OR thread IN (SELECT thread FROM new_tombstones WHERE answer = ''),
               '{WITHDRAWN_BY_IMPORT}', reason),
        count(*)
    FROM blocked_posts
    WHERE thread NOT IN (SELECT thread FROM new_tombstones WHERE answer = '' AND NOT is_dated)
        AND (answer != '' OR NOT EXISTS (
            SELECT 1 FROM staged_threads
            WHERE id = blocked_posts.thread AND title = '{erasure.ERASED_TITLE}'))
    GROUP BY 1"""
IS_ERASED = f"reason = '{Reason.ERASED}'"
BLOCKED_QUESTIONS_QUERY = "SELECT thread FROM blocked_posts WHERE answer = ''"
DROP_BLOCKED_ROWS = (
    f"""UPDATE staged_threads SET {erasure.PLACEHOLDER_ASSIGNMENTS}
        WHERE id IN ({BLOCKED_QUESTIONS_QUERY} AND {IS_ERASED})""",
    f"DELETE FROM staged_threads WHERE id IN ({BLOCKED_QUESTIONS_QUERY} AND NOT {IS_ERASED})",
    "DELETE FROM staged_answers WHERE (id, thread) IN (SELECT answer, thread FROM blocked_posts)",
    f"""DELETE FROM staged_votes WHERE (post, thread) IN (
        SELECT answer, thread FROM blocked_posts WHERE answer != ''
        UNION ALL SELECT thread, '' FROM blocked_posts WHERE answer = '' AND NOT {IS_ERASED})""",
    *(
        f"""DELETE FROM {table_name}
            WHERE (thread, answer) IN (SELECT thread, answer FROM blocked_posts)"""
        for table_name in ("manual_edits", "imported_replacements", "cleared_values")
    ),
    # A member with a join date comes from a list of all users, and not from the blocked post.
    f"""DELETE FROM staged_members
        WHERE id IN (SELECT author FROM blocked_posts)
            AND (joined IS NULL OR id IN (
                SELECT author FROM blocked_posts WHERE reason IN {PRIVATE_REASON_LIST}))
            AND id NOT IN (SELECT author FROM staged_threads WHERE author NOT NULL
                           UNION SELECT author FROM staged_answers WHERE author NOT NULL)""",
)


def filter_staged_rows(store: Store, *, restore: bool) -> Counter[str]:
    """Save the import's tombstones, and drop or correct the staged rows that would undo a removal.

    With `restore`, the staged posts override deletions and edits, but not erasures or private
    topics. Returns the number of posts held back for each `Reason`, and of values as `REDACTED`.
    """
    if restore:
        removals.restore_posts(store, STAGED_POSTS, removals.BLOCKED_IN_RESTORE)
        redactions.delete_edits(store, STAGED_POSTS)
    import_removals.import_tombstones(store)
    import_removals.delete_public_categories(store)
    reasons = removals.BLOCKED_IN_RESTORE if restore else removals.BLOCKED_IN_IMPORT
    held_back_counts = _drop_blocked_posts(store, reasons)
    import_removals.import_private_categories(store)
    held_back_counts[REDACTED] = import_values.filter_staged_values(store, restore=restore)
    return +held_back_counts


def _drop_blocked_posts(store: Store, reasons: frozenset[Reason]) -> Counter[str]:
    """Drop the staged posts that one of `reasons` blocks, and count them by reason."""
    connection = store.connection
    # A first import is merged twice if another process creates the forum meanwhile.
    connection.execute("DROP TABLE IF EXISTS staging.blocked_posts")
    connection.execute(CREATE_BLOCKED_POSTS)
    if removals.can_block_posts(store):
        query = removals.build_blocked_query(
            store, STAGED_POSTS, reasons, erasure.MAX_LEGACY_HASHES_PER_IMPORT
        )
        connection.execute(f"INSERT INTO blocked_posts {query}")
    erased_query = f"SELECT thread, answer, created FROM blocked_posts WHERE {IS_ERASED}"
    erasure.erase_posts(store, connection.execute(erased_query))
    if connection.execute("SELECT 1 FROM main.private_categories").fetchone():
        connection.execute(BLOCK_PRIVATE_CATEGORIES)
    if not connection.execute("SELECT 1 FROM blocked_posts").fetchone():
        return Counter()

    counts = Counter(dict(connection.execute(COUNT_BLOCKED_POSTS)))
    for statement in DROP_BLOCKED_ROWS:
        connection.execute(statement)
    return counts
