"""The removal rule: which incoming posts are blocked, for every kind of source.

A bulk import and a single write both describe their posts as `IncomingPosts`, and
`build_blocked_query` returns the reason for each post that is blocked. `redactions` does the same
for single fields, and `erasure` defines the marks of erased members.

In the SQL of this module, `new` is a row of `IncomingPosts.query`.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from threadwise.records import Answer, Thread
from threadwise.store import erasure
from threadwise.store.database import Store
from threadwise.store.rows import encode_json_array

PostKey = tuple[str, str]
"""A thread id and an answer id, which is "" for the question."""

MAX_LEGACY_HASHES_PER_WRITE = 20_000
# Copies of one post differ by less than this, because CSV files truncate fractions of a second.
CREATED_TOLERANCE_SECONDS = 1


class Reason(StrEnum):
    """Why a post is blocked. The first four values are stored in `withdrawn.reason`."""

    PRIVATE = "private"  # A file showed that it is not public.
    DELETED = "deleted"  # It was deleted manually in this forum.
    PRIVATE_AND_DELETED = "private_and_deleted"
    WITHDRAWN = "withdrawn"  # It was deleted or hidden at its source.
    ERASED = "erased"  # Its author was forgotten.
    OUTDATED = "outdated"  # A sync after the file's date did not find it.


# The reasons that block a post, by the kind of write.
BLOCKED_IN_IMPORT = frozenset(Reason)
BLOCKED_IN_RESTORE = frozenset({Reason.PRIVATE, Reason.PRIVATE_AND_DELETED, Reason.ERASED})
BLOCKED_IN_MANUAL_WRITE = BLOCKED_IN_IMPORT - {Reason.OUTDATED}
# A post that the live site returns is neither hidden nor private there.
BLOCKED_IN_SYNC = frozenset({Reason.DELETED, Reason.PRIVATE_AND_DELETED, Reason.ERASED})
ALWAYS_BLOCKED = frozenset({Reason.ERASED})
PRIVATE_REASONS = frozenset({Reason.PRIVATE, Reason.PRIVATE_AND_DELETED})

# Combines two tombstones of one post into one that is at least as strict as both.
TOMBSTONE_UPSERT = f"""
    ON CONFLICT DO UPDATE SET
        created = coalesce(excluded.created, created),
        category = coalesce(excluded.category, category),
        seen = max(seen, excluded.seen),
        is_from_dump = is_from_dump AND excluded.is_from_dump,
        reason = CASE WHEN excluded.reason IN (reason, '{Reason.WITHDRAWN}') THEN reason
                      WHEN reason = '{Reason.WITHDRAWN}' THEN excluded.reason
                      ELSE '{Reason.PRIVATE_AND_DELETED}' END"""
RESTORATION_UPSERT = "ON CONFLICT DO UPDATE SET as_of = max(as_of, excluded.as_of)"
IS_STORED = """iif(new.answer = '',
    EXISTS (SELECT 1 FROM main.threads WHERE id = new.thread),
    EXISTS (SELECT 1 FROM main.answers WHERE thread = new.thread AND id = new.answer))"""


@dataclass(frozen=True, slots=True)
class IncomingPosts:
    """A query for the posts of a write, with its named parameters.

    The columns are `thread`, `answer` ('' for a question), `author`, `created`, `seen` (the date of
    the source), `has_global_id` (the source numbers answers across the site) and `is_repeated` (the
    source also uses this answer id in another thread).
    """

    query: str
    parameters: dict[str, Any]

    @classmethod
    def from_posts(
        cls, posts: Iterable[Thread | Answer], *, has_global_ids: bool = False
    ) -> IncomingPosts:
        """Describe posts that are in memory. The answers inside a `Thread` are not included."""
        rows = [(*get_post_key(post), post.author, post.created) for post in posts]
        query = """
            SELECT value ->> 0 AS thread, value ->> 1 AS answer, value ->> 2 AS author,
                value ->> 3 AS created, NULL AS seen, :has_global_ids AS has_global_id,
                0 AS is_repeated
            FROM json_each(:posts)"""
        return cls(query, {"posts": encode_json_array(rows), "has_global_ids": has_global_ids})


def get_post_key(post: Thread | Answer) -> PostKey:
    """Return the thread id and the answer id of `post`."""
    return (post.id, "") if isinstance(post, Thread) else (post.thread, post.id)


def format_sql_list(values: Iterable[str]) -> str:
    """Return the constant strings `values` as the right operand of SQL's IN."""
    literals = ", ".join(f"'{value}'" for value in sorted(values))
    return f"({literals})"


def build_identity_condition(record: str) -> str:
    """Return SQL that is true if the row `record` refers to the post `new`, even after a move.

    `record` has the columns `thread`, `answer` and `created`.
    """
    has_same_key = f"{record}.answer = new.answer AND {record}.thread = new.thread"
    return f"({has_same_key} OR new.answer != '' AND {build_move_condition(record)})"


def build_move_condition(record: str) -> str:
    """Return SQL that is true if the row `record` refers to the answer `new`, in any thread.

    The id and the creation time must match. Unless the source numbers answers across the site, the
    id must also be unique, and the answer must not have another author.
    """
    return f"""{record}.answer = new.answer
        AND {record}.created > new.created - {CREATED_TOLERANCE_SECONDS}
        AND {record}.created < new.created + {CREATED_TOLERANCE_SECONDS}
        AND (new.has_global_id OR {_build_unique_id_condition(f"{record}.thread")}
            AND NOT {_build_other_author_condition(record)})"""


def build_blocked_query(
    store: Store, incoming: IncomingPosts, reasons: frozenset[Reason], max_legacy_hash_count: int
) -> str:
    """Return SQL for the `incoming` posts that one of `reasons` blocks.

    Its columns are `thread`, `answer`, `author`, `created` and `reason`. `max_legacy_hash_count`
    bounds the search for moved answers that only a legacy mark identifies.
    """
    select_reason = (
        f"SELECT reason FROM main.withdrawn tombstone WHERE reason IN {format_sql_list(reasons)}"
    )
    in_same_thread = f"{select_reason} AND tombstone.thread = new.thread"
    branches = [
        f"({in_same_thread} AND tombstone.answer = '')",
        f"({in_same_thread} AND tombstone.answer = new.answer)",
        f"""CASE WHEN new.answer != '' THEN (
            {select_reason} AND {build_move_condition("tombstone")} AND NOT {IS_STORED})
        END""",
    ]
    if erasure.has_erasures(store):
        is_erased = _build_erased_condition(store, incoming, max_legacy_hash_count)
        branches.append(f"CASE WHEN {is_erased} THEN '{Reason.ERASED}' END")
    if Reason.OUTDATED in reasons:
        is_outdated = "new.seen < (SELECT as_of FROM main.readings WHERE thread = new.thread)"
        branches.append(f"CASE WHEN {is_outdated} AND NOT {IS_STORED} THEN '{Reason.OUTDATED}' END")
    return f"""
        SELECT thread, answer, author, created, coalesce({", ".join(branches)}) AS reason
        FROM ({incoming.query}) new WHERE reason NOT NULL"""


def find_blocked_posts(
    store: Store, incoming: IncomingPosts, reasons: frozenset[Reason]
) -> dict[PostKey, Reason]:
    """Return the `incoming` posts that one of `reasons` blocks. Intended for small writes."""
    query = build_blocked_query(store, incoming, reasons, MAX_LEGACY_HASHES_PER_WRITE)
    rows = store.connection.execute(query, incoming.parameters)
    return {(thread_id, answer_id): Reason(reason) for thread_id, answer_id, _, _, reason in rows}


def can_block_posts(store: Store) -> bool:
    """Return False if nothing was ever removed, so that an import can skip its per-row checks."""
    query = "SELECT EXISTS (SELECT 1 FROM main.withdrawn) OR EXISTS (SELECT 1 FROM main.readings)"
    return bool(store.connection.execute(query).fetchone()[0]) or erasure.has_erasures(store)


def add_tombstone(store: Store, key: PostKey, reason: Reason) -> None:
    """Record the removal of the post `key`. Call this before the post is deleted."""
    thread_id, answer_id = key
    question = "FROM main.threads WHERE id = :thread AND :answer = ''"
    # `created` stays NULL if the answer already has a copy in another thread, so that the tombstone
    # does not apply to that copy. The unary plus selects the index on `created`, because many
    # answers can share one id.
    store.connection.execute(
        f"""INSERT INTO main.withdrawn (thread, answer, seen, reason, category, created)
            VALUES (:thread, :answer, :now, :reason, (SELECT category {question}), coalesce(
                (SELECT created {question}),
                (SELECT created FROM main.answers post
                 WHERE thread = :thread AND id = :answer AND NOT EXISTS (
                    SELECT 1 FROM main.answers
                    WHERE created > post.created - {CREATED_TOLERANCE_SECONDS}
                        AND created < post.created + {CREATED_TOLERANCE_SECONDS}
                        AND +id = post.id AND thread != post.thread))
            )) {TOMBSTONE_UPSERT}""",
        {"thread": thread_id, "answer": answer_id, "now": time.time(), "reason": reason.value},
    )


def restore_posts(
    store: Store, incoming: IncomingPosts, retained_reasons: frozenset[Reason]
) -> None:
    """Delete the tombstones of the `incoming` posts, except those with `retained_reasons`.

    Each restoration is recorded, so that an older export does not remove the post again.
    """
    keys = store.connection.execute(
        f"""DELETE FROM main.withdrawn WHERE (thread, answer) IN (
                SELECT tombstone.thread, tombstone.answer
                FROM ({incoming.query}) new CROSS JOIN main.withdrawn tombstone
                WHERE {build_identity_condition("tombstone")}
                    AND tombstone.reason NOT IN {format_sql_list(retained_reasons)})
            RETURNING thread, answer""",
        incoming.parameters,
    ).fetchall()
    current_time = time.time()
    store.connection.executemany(
        f"INSERT INTO main.restorations VALUES (?, ?, ?) {RESTORATION_UPSERT}",
        ((*key, current_time) for key in keys),
    )


def iterate_thread_categories(store: Store) -> Iterator[tuple[str, str, str | None]]:
    """Yield a thread id, a category and an author for each category that a site file may restrict.

    This includes the categories that were replaced manually, and those of removed threads.
    """
    yield from store.connection.execute(
        f"""SELECT id, category, author FROM threads WHERE category NOT NULL
            UNION ALL SELECT thread, source_category, NULL FROM edits WHERE source_category NOT NULL
            UNION ALL SELECT thread, category, NULL FROM withdrawn
                WHERE category NOT NULL AND reason NOT IN {format_sql_list(PRIVATE_REASONS)}"""
    )


def _build_unique_id_condition(previous_thread: str) -> str:
    """Return SQL that is false if the id of the answer `new` is evidently local to its thread."""
    return f"""NOT new.is_repeated AND NOT EXISTS (
        SELECT 1 FROM main.answers other
        WHERE other.id = new.answer AND other.thread NOT IN (new.thread, {previous_thread}))"""


def _build_other_author_condition(record: str) -> str:
    """Return SQL that is true if the answer `record` has known authors, and `new` has another."""
    # max() is NULL if either author is unknown.
    return f"""((SELECT max(is_match) FROM (
        SELECT digest = {erasure.build_author_digest("coalesce(new.author, '')")} AS is_match
        FROM main.former_authors
        WHERE thread = {record}.thread AND answer = {record}.answer AND new.author NOT NULL
        UNION ALL
        SELECT author = new.author FROM main.answers
        WHERE thread = {record}.thread AND id = {record}.answer)) IS 0)"""


def _build_erased_condition(
    store: Store, incoming: IncomingPosts, max_legacy_hash_count: int
) -> str:
    """Return SQL that is true if the post `new` was written by an erased member."""
    has_moved_mark = erasure.build_mark_condition(erasure.MOVABLE_ANSWER_KEY)
    if erasure.has_legacy_marks(store):
        (authorless_count,) = store.connection.execute(
            f"""SELECT count(*) FROM ({incoming.query}) new
                WHERE answer != '' AND author IS NULL AND NOT {IS_STORED}""",
            incoming.parameters,
        ).fetchone()
        has_legacy_mark = erasure.build_legacy_move_condition(
            max_legacy_hash_count, authorless_count
        )
        has_moved_mark += f" OR new.author IS NULL AND {has_legacy_mark}"
    # A stored answer has passed this check before, so only its author is hashed again.
    return f"""CASE
        WHEN new.author NOT NULL AND {erasure.build_member_condition("new.author")} THEN 1
        WHEN new.answer != '' AND {IS_STORED} THEN 0
        WHEN {erasure.build_mark_condition(erasure.POST_KEY)} THEN 1
        WHEN new.answer != '' AND (
            new.has_global_id OR new.author IS NULL AND {_build_unique_id_condition("new.thread")})
            THEN {has_moved_mark}
    END"""
