"""The removal rule for single fields: a manual edit protects exactly the fields that it changed.

`records.CONTENT_FIELDS` stay protected from all sources, and `records.STATUS_FIELDS` until a source
is dated after the edit. An edit does not change the post's `seen`, so sources still update its
other fields.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import orjson

from threadwise.records import STATUS_FIELDS, Answer, Thread
from threadwise.store.database import Store
from threadwise.store.removals import (
    IncomingPosts,
    PostKey,
    build_identity_condition,
    format_sql_list,
    get_post_key,
)
from threadwise.store.schema import BLANK_VALUES

ProtectedValues = dict[PostKey, dict[str, Any]]
"""Column values by post and field name."""

IS_STATUS_FIELD = f"field IN {format_sql_list(STATUS_FIELDS)}"
BEFORE_ALL_SOURCES = -1  # A value of `seen` that every source is newer than.


def build_post_selector(key: PostKey) -> tuple[str, str]:
    """Return the table name for the post `key`, and a condition on `:thread` and `:answer`."""
    _, answer_id = key
    if answer_id:
        return "answers", "thread = :thread AND id = :answer"
    return "threads", "id = :thread"


def record_edit(
    store: Store,
    key: PostKey,
    field_names: Collection[str],
    created: float,
    as_of: float,
    previous_category: str | None = None,
) -> None:
    """Record that `field_names` of the post `key` were manually edited at the time `as_of`.

    If the category was edited, the first `previous_category` is kept, so that a site file can
    still identify the thread as private.
    """
    for field_name in field_names:
        source_category = previous_category if field_name == "category" else None
        store.connection.execute(
            """INSERT INTO main.edits VALUES (?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET as_of = excluded.as_of""",
            [*key, field_name, created, as_of, source_category],
        )
        # The edit protects the field, so no digest of the redacted text is needed.
        store.connection.execute(
            "DELETE FROM main.replaced_values WHERE thread = ? AND answer = ? AND field = ?",
            [*key, field_name],
        )


def find_protected_values(store: Store, incoming: IncomingPosts) -> ProtectedValues:
    """Return the column values that the `incoming` posts must keep.

    The edits of an answer that has moved are copied to its new thread. If the edited post is no
    longer stored, its content fields are blank, because the source would restore redacted text.
    """
    if not has_edits(store):
        return {}
    connection = store.connection
    edits = connection.execute(
        f"""SELECT new.thread, new.answer, edit.thread, edit.field, edit.created, edit.as_of
            FROM ({incoming.query}) new CROSS JOIN main.edits edit
            WHERE {build_identity_condition("edit")}""",
        incoming.parameters,
    ).fetchall()
    values_by_post: ProtectedValues = {}
    for thread_id, answer_id, edited_thread_id, field_name, created, as_of in edits:
        key = (thread_id, answer_id)
        values = values_by_post.setdefault(key, {})
        # Acceptance applies to one question, so it does not follow a move.
        if field_name in STATUS_FIELDS and edited_thread_id != thread_id:
            continue
        table_name, condition = build_post_selector(key)
        stored_row = connection.execute(
            f"SELECT {field_name} FROM main.{table_name} WHERE {condition}",
            {"thread": edited_thread_id, "answer": answer_id},
        ).fetchone()
        if stored_row:
            values[field_name] = stored_row[0]
        elif field_name not in STATUS_FIELDS:
            values.setdefault(field_name, BLANK_VALUES.get(field_name))
        connection.execute(
            "INSERT OR IGNORE INTO main.edits VALUES (?, ?, ?, ?, ?, NULL)",
            [*key, field_name, created, as_of],
        )
    return values_by_post


def apply_protected_values(
    post: Thread | Answer, values_by_post: ProtectedValues
) -> Thread | Answer:
    """Return `post` with the values that `find_protected_values` found for it."""
    values = dict(values_by_post.get(get_post_key(post), {}))
    if "tags" in values:
        values["tags"] = orjson.loads(values["tags"])
    return replace(post, **values)


def has_edits(store: Store) -> bool:
    """Return whether any field is protected."""
    return store.connection.execute("SELECT 1 FROM main.edits").fetchone() is not None


def delete_status_edits(store: Store, thread_id: str) -> None:
    """Stop protecting the status fields in a thread, because a newer source has set them."""
    store.connection.execute(
        f"DELETE FROM main.edits WHERE thread = ? AND {IS_STATUS_FIELD}", [thread_id]
    )


def delete_edits(store: Store, incoming: IncomingPosts) -> None:
    """Let the `incoming` posts overwrite their manual edits, whatever the date of their source."""
    keys = store.connection.execute(
        f"""DELETE FROM main.edits WHERE (answer, thread) IN (
                SELECT edit.answer, edit.thread
                FROM ({incoming.query}) new CROSS JOIN main.edits edit
                WHERE {build_identity_condition("edit")})
            RETURNING thread, answer""",
        incoming.parameters,
    ).fetchall()
    for thread_id, answer_id in keys:
        table_name, condition = build_post_selector((thread_id, answer_id))
        store.connection.execute(
            f"UPDATE main.{table_name} SET seen = {BEFORE_ALL_SOURCES} WHERE {condition}",
            {"thread": thread_id, "answer": answer_id},
        )
