"""Applying the removal rule to single fields of the staged posts."""

from dataclasses import dataclass
from typing import Any

from threadwise.records import STATUS_FIELDS, ManualEdit
from threadwise.store import redactions
from threadwise.store.database import Store
from threadwise.store.merge_rules import NEW_WITH_FILE
from threadwise.store.removals import CREATED_TOLERANCE_SECONDS, PostKey
from threadwise.store.rows import fetch_rows
from threadwise.store.schema import BLANK_VALUES, get_blank_literal
from threadwise.store.staged_posts import (
    STAGED_ANSWERS_QUERY,
    STAGED_POSTS,
    STAGED_THREADS_QUERY,
    build_any_copy_condition,
    build_staged_copy_condition,
)

DIGEST_BYTES = 4  # As in the trigger `record_replacement`.
# The answers that were manually accepted, as `edit`.
MANUAL_ACCEPTANCES = """
    FROM main.edits edit WHERE edit.field = 'accepted' AND coalesce(
        (SELECT accepted FROM main.answers WHERE thread = edit.thread AND id = edit.answer),
        (SELECT accepted FROM staged_answers WHERE thread = edit.thread AND id = edit.answer))"""


@dataclass(frozen=True, slots=True)
class _TrackedColumn:
    """A column whose previous values are in `replaced_values`, with SQL for its post's key."""

    table_name: str
    name: str
    thread_column: str
    answer_id: str

    def build_digest(self, row: str) -> str:
        """Return SQL for the `replaced_values.digest` of this column in the row `row`."""
        if self.name == "author":
            return "x''"
        return f"substr(fingerprint(coalesce({row}.{self.name}, '')), 1, {DIGEST_BYTES})"

    def build_record_condition(self, record: str) -> str:
        """Return SQL that is true if the row `record` refers to this column of the post `new`."""
        return f"""{record}.field = '{self.name}' AND {record}.thread = new.{self.thread_column}
            AND {record}.answer = {self.answer_id}"""

    def build_stored_join(self) -> str:
        """Return SQL that names the stored version of the post `new` as `old`."""
        return f"""main.{self.table_name} old
            ON old.id = new.id AND old.{self.thread_column} = new.{self.thread_column}"""


TRACKED_COLUMNS = (
    *(_TrackedColumn("threads", name, "id", "''") for name in ("title", "body", "author")),
    *(_TrackedColumn("answers", name, "thread", "new.id") for name in ("body", "author")),
)


def filter_staged_values(store: Store, *, restore: bool) -> int:
    """Apply the import's edits, and replace the staged values that would undo an edit or a removal.

    With `restore`, values that a source has replaced are not held back. Returns the number of
    values that were held back.
    """
    _delete_expired_edits(store)
    _apply_cleared_values(store)
    _import_replaced_values(store)
    held_back_count = _keep_protected_values(store)
    if not restore:
        for column in TRACKED_COLUMNS:
            held_back_count += _keep_synced_values(store, column)
            held_back_count += _keep_replacing_values(store, column)
    _import_edits(store)
    _keep_manual_acceptances(store)
    return held_back_count


def _delete_expired_edits(store: Store) -> None:
    """Delete the stored and staged edits of status fields for which a later source exists."""
    is_later = "copy.seen > new.as_of"
    # A later version of the question may accept another answer without containing the edited one.
    has_later_question = f"""EXISTS (
        SELECT 1 FROM ({STAGED_THREADS_QUERY}) copy
        WHERE copy.thread = new.thread AND {is_later})"""
    store.connection.execute(
        f"""DELETE FROM main.edits AS new WHERE {redactions.IS_STATUS_FIELD} AND (
                {build_staged_copy_condition(is_later)} OR {has_later_question})"""
    )
    store.connection.execute(
        f"""DELETE FROM manual_edits AS new
            WHERE {redactions.IS_STATUS_FIELD} AND {build_any_copy_condition(is_later)}"""
    )


def _apply_cleared_values(store: Store) -> None:
    """Clear the fields that a thread file marks as deleted, unless an edit or a sync is newer."""
    rows = store.connection.execute(
        f"""SELECT thread, answer, field FROM cleared_values {NEW_WITH_FILE}
            WHERE NOT EXISTS (
                    SELECT 1 FROM main.edits edit WHERE edit.thread = new.thread
                        AND edit.answer = new.answer AND edit.field = new.field)
                AND NOT EXISTS (
                    SELECT 1 FROM main.readings WHERE thread = new.thread AND as_of > files.seen)"""
    ).fetchall()
    for thread_id, answer_id, field_name in rows:
        _set_value(store, (thread_id, answer_id), field_name, BLANK_VALUES.get(field_name))


def _import_replaced_values(store: Store) -> None:
    store.connection.execute(
        """INSERT OR IGNORE INTO main.replaced_values
           SELECT thread, answer, field, digest FROM imported_replacements"""
    )
    store.connection.execute(
        """CREATE INDEX IF NOT EXISTS staging.imported_replacements_by_post
           ON imported_replacements (thread, answer)"""
    )


def _keep_protected_values(store: Store) -> int:
    """Give the staged posts their manually edited values, and count the values that differed."""
    held_back_count = 0
    for key, values in redactions.find_protected_values(store, STAGED_POSTS).items():
        thread_id, answer_id = key
        table_name, condition = redactions.build_post_selector(key)
        for field_name, value in values.items():
            # A missing value overwrites nothing, except for a missing author.
            can_overwrite = f"{field_name} IS NOT {get_blank_literal(field_name)}"
            if field_name == "author":
                can_overwrite = "true"
            held_back_count += store.connection.execute(
                f"""UPDATE staged_{table_name} SET {field_name} = :value
                    WHERE {condition} AND {field_name} IS NOT :value AND {can_overwrite}""",
                {"thread": thread_id, "answer": answer_id, "value": value},
            ).rowcount
    return held_back_count


def _keep_synced_values(store: Store, column: _TrackedColumn) -> int:
    """Hold back an undated file's values for posts that were synced after its latest post."""
    if store.connection.execute("SELECT 1 FROM main.readings").fetchone() is None:
        return 0
    query = f"""
        SELECT new.rowid AS row_id, old.{column.name} AS value
        FROM staged_{column.table_name} {NEW_WITH_FILE}
        CROSS JOIN main.readings ON readings.thread = new.{column.thread_column}
        CROSS JOIN {column.build_stored_join()}
        WHERE NOT files.is_dated AND files.seen < readings.as_of
            AND new.{column.name} != '' AND new.{column.name} IS NOT old.{column.name}"""
    return _update_staged_column(store, column, query)


def _keep_replacing_values(store: Store, column: _TrackedColumn) -> int:
    """Hold back the staged values that a source has replaced, unless the source has reverted them.

    A revert needs evidence that the file was written after the replacement. A snapshot's evidence
    is its date. An export's is that it lists the stored value as replaced. A thread file's is a
    later answer in the same thread.
    """
    select_exported = f"""
        SELECT current_value FROM imported_replacements exported
        WHERE {column.build_record_condition("exported")}"""
    is_revert = f"""CASE
        WHEN files.is_snapshot THEN files.seen > coalesce(old.seen, {redactions.BEFORE_ALL_SOURCES})
        WHEN files.is_export THEN files.seen > old.seen
            AND EXISTS ({select_exported} AND exported.digest = {column.build_digest("old")})
        ELSE old.seen < (
            SELECT latest_created FROM latest_answers WHERE thread = new.{column.thread_column})
    END"""
    # If the post is not stored, the current value comes from an export in this import.
    current_value = f"""iif(old.id NOT NULL, old.{column.name},
        coalesce(({select_exported}), {get_blank_literal(column.name)}))"""
    query = f"""
        WITH latest_answers AS MATERIALIZED (
            SELECT thread, max(created) AS latest_created FROM staged_answers GROUP BY thread)
        SELECT new.rowid AS row_id, {current_value} AS value
        FROM main.replaced_values replaced CROSS JOIN staged_{column.table_name} {NEW_WITH_FILE}
        LEFT JOIN {column.build_stored_join()}
        WHERE {column.build_record_condition("replaced")}
            AND replaced.digest = {column.build_digest("new")}
            AND new.{column.name} NOT NULL AND new.{column.name} IS NOT old.{column.name}
            AND {is_revert} IS NOT TRUE"""
    return _update_staged_column(store, column, query)


def _update_staged_column(store: Store, column: _TrackedColumn, query: str) -> int:
    """Set `column` from `query`, whose columns are `row_id` and `value`. Returns the row count."""
    # SQLite would flatten `query` into a join that takes quadratic time, so it is materialized.
    store.connection.execute(f"CREATE TABLE staging.held_back_values AS {query}")
    row_count = store.connection.execute(
        f"""UPDATE staged_{column.table_name} AS staged SET {column.name} = held_back.value
            FROM held_back_values held_back WHERE staged.rowid = held_back.row_id"""
    ).rowcount
    store.connection.execute("DROP TABLE staging.held_back_values")
    return row_count


def _import_edits(store: Store) -> None:
    """Apply an export's manual edits that are newer than the forum's own."""
    # Release 0.1.0 did not record which field was edited, so an "edit" may hold unedited text that
    # a source has since replaced.
    rows = fetch_rows(
        store,
        f"""SELECT thread, answer, field, value, created, author, as_of FROM manual_edits new
            WHERE NOT EXISTS (
                SELECT 1 FROM main.replaced_values old
                WHERE (old.thread, old.answer, old.field) = (new.thread, new.answer, new.field)
                    AND old.digest = substr(
                        fingerprint(coalesce(CAST(new.value AS TEXT), '')), 1, {DIGEST_BYTES}))
            ORDER BY as_of""",
    )
    for row in rows:
        edit = ManualEdit(**row)
        for key in _list_edited_keys(store, edit):
            has_newer_edit = store.connection.execute(
                """SELECT 1 FROM main.edits
                   WHERE thread = ? AND answer = ? AND field = ? AND as_of >= ?""",
                [*key, edit.field, edit.as_of],
            ).fetchone()
            if not has_newer_edit:
                _set_value(store, key, edit.field, edit.value)
                redactions.record_edit(store, key, [edit.field], edit.created, edit.as_of)


def _list_edited_keys(store: Store, edit: ManualEdit) -> list[PostKey]:
    """Return the key of the post of `edit`, and the key to which that answer has moved, if any."""
    keys = [(edit.thread, edit.answer)]
    if not edit.answer or edit.field in STATUS_FIELDS:
        return keys
    parameters = {"thread": edit.thread, "answer": edit.answer}
    is_repeated_query = f"""
        SELECT 1 FROM ({STAGED_ANSWERS_QUERY})
        WHERE thread = :thread AND answer = :answer AND is_repeated"""
    if store.connection.execute(is_repeated_query, parameters).fetchone():
        return keys
    for table_name in ("main.answers", "staged_answers"):
        copies = store.connection.execute(
            f"SELECT thread, created, author FROM {table_name} WHERE id = :answer LIMIT 3",
            parameters,
        ).fetchall()
        other_copies = [copy for copy in copies if copy[0] != edit.thread]
        # If the forum has the answer in its own thread, the other copy is another answer.
        is_in_own_thread = table_name == "main.answers" and len(other_copies) < len(copies)
        if len(other_copies) != 1 or is_in_own_thread:
            continue
        [(thread_id, created, author_id)] = other_copies
        is_other_author = edit.field != "author" and len({author_id, edit.author} - {None}) > 1
        if abs(created - edit.created) < CREATED_TOLERANCE_SECONDS and not is_other_author:
            keys.append((thread_id, edit.answer))
    return keys


def _set_value(store: Store, key: PostKey, field_name: str, value: Any) -> None:
    """Set a field in both the staged and the stored version of the post `key`."""
    thread_id, answer_id = key
    table_name, condition = redactions.build_post_selector(key)
    for target in (f"staged_{table_name}", f"main.{table_name}"):
        store.connection.execute(
            f"""UPDATE {target} SET {field_name} = :value
                WHERE {condition} AND {field_name} IS NOT :value""",
            {"thread": thread_id, "answer": answer_id, "value": value},
        )


def _keep_manual_acceptances(store: Store) -> None:
    """Keep the import from accepting a second answer in a thread with a manually accepted one."""
    if not redactions.has_edits(store):
        return
    thread_ids = f"(SELECT edit.thread {MANUAL_ACCEPTANCES})"
    store.connection.execute(f"UPDATE staged_threads SET solution = NULL WHERE id IN {thread_ids}")
    store.connection.execute(
        f"""UPDATE staged_answers SET accepted = 0, accepted_at = NULL
            WHERE thread IN {thread_ids}
                AND (accepted OR (SELECT is_snapshot FROM files WHERE number = file))
                AND (thread, id) NOT IN (SELECT edit.thread, edit.answer {MANUAL_ACCEPTANCES})"""
    )
