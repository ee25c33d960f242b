"""Merging two versions of one row: the newer takes precedence, and the older fills missing values.

In the SQL of this module, `new` is an incoming staged row, `files` is the row of its file, and
`old` is the existing version, which is either stored or staged from an earlier file.
"""

import sqlite3

from threadwise.store.removals import CREATED_TOLERANCE_SECONDS
from threadwise.store.schema import MEMBERS, THREADS, VOTES, Table, get_blank_literal

# A thread file has no date, so each change that it makes advances the post's `seen` by this
# amount. That orders the exports from before and after the change, but not after any newer dump.
REVISION_STEP_SECONDS = 1e-6
# Only exports count those steps. Other files with a date ignore this much difference.
REVISION_TOLERANCE_SECONDS = 5e-4
NEW_WITH_FILE = "new CROSS JOIN files ON files.number = new.file"
IS_SAME_ANSWER = f"old.id = new.id AND abs(old.created - new.created) < {CREATED_TOLERANCE_SECONDS}"
HAS_STORED_THREAD = "new.thread IN (SELECT id FROM main.threads)"


def build_key_condition(table: Table) -> str:
    """Return SQL that is true if the rows `old` and `new` of `table` have the same key."""
    return " AND ".join(f"old.{column} = new.{column}" for column in table.key_columns)


def build_outdated_condition(old_seen: str = "old.seen") -> str:
    """Return SQL that is true if `files` is known to be older than the timestamp `old_seen`."""
    tolerance = f"iif(files.is_export, 0, {REVISION_TOLERANCE_SECONDS})"
    return f"(files.is_dated AND files.seen < {old_seen} - {tolerance})"


def build_post_precedence(old_seen: str = "old.seen") -> str:
    """Return SQL that is true if `files` takes precedence over a post current at `old_seen`.

    A thread file states the current values, so it always does. A dump must not be older. An export
    must be newer, because it only relays what another source said at its date.
    """
    return f"""iif(files.is_export, files.seen > {old_seen},
        NOT {build_outdated_condition(old_seen)})"""


def build_member_precedence(new_row: str, old_row: str) -> str:
    """Return SQL that is true unless the member `new_row` is known to be older than `old_row`."""
    is_undated = f"coalesce({new_row}.as_of, {new_row}.last_visit) IS NULL"
    return f"({is_undated} OR {_build_member_time(new_row)} >= {_build_member_time(old_row)})"


def update_rows(connection: sqlite3.Connection, table: Table, source: str, target: str) -> None:
    """Merge the rows of the table named `source` into the rows of `target` with the same key."""
    if table is VOTES:
        return
    if table is MEMBERS:
        has_precedence = build_member_precedence("new", "old")
    else:
        has_precedence = build_post_precedence(_get_seen_expression(target))
    # The redundant IN keeps SQLite from scanning the whole target for a few source rows.
    row_pairs = f"""
        FROM {source} {NEW_WITH_FILE}
        WHERE {build_key_condition(table)} AND old.id IN (SELECT id FROM {source})"""

    def update_where(assignment: str, condition: str) -> None:
        connection.execute(f"UPDATE {target} AS old SET {assignment} {row_pairs} AND {condition}")

    columns = [column for column in table.columns if column not in (*table.key_columns, "as_of")]
    merged_values = {column: _build_merged_value(column, has_precedence) for column in columns}
    if table is MEMBERS and not _is_staging_table(target):
        is_protected = f"old.is_manual AND {_build_member_time('new')} <= old.as_of"
        for column in ("name", "url"):
            merged_values[column] = f"iif({is_protected}, old.{column}, {merged_values[column]})"
    new_values = ", ".join(merged_values.values())
    old_values = ", ".join(f"old.{column}" for column in columns)
    update_where(
        f"({', '.join(columns)}) = ({new_values})", f"({old_values}) IS NOT ({new_values})"
    )

    # Metadata columns are updated separately, so that they do not trigger a thread change.
    if table is THREADS:
        solution = _build_merged_value("solution", has_precedence)
        update_where(f"solution = {solution}", f"old.solution IS NOT {solution}")
    if table is MEMBERS:
        update_where("as_of = new.as_of", "new.as_of > coalesce(old.as_of, 0)")
    if _is_staging_table(target):
        update_where("file = new.file", has_precedence)
    elif table is not MEMBERS:
        update_where("seen = files.seen", "files.seen > old.seen")


def apply_snapshot_moves(connection: sqlite3.Connection, source: str, target: str) -> None:
    """Give both versions of a moved answer the thread of the newer version.

    Answers move when a moderator merges two questions. Only snapshots are considered: a thread file
    may number answers within each thread, and pairing those by id would take quadratic time.
    """
    has_snapshot_query = f"SELECT 1 FROM {source} {NEW_WITH_FILE} WHERE files.is_snapshot"
    if not connection.execute(has_snapshot_query).fetchone():
        return
    has_thread = "1" if _is_staging_table(target) else HAS_STORED_THREAD
    has_precedence = build_post_precedence(_get_seen_expression(target))
    is_moved = f"files.is_snapshot AND {IS_SAME_ANSWER} AND old.thread != new.thread"
    connection.execute(
        f"""UPDATE OR IGNORE {target} AS old
            SET thread = new.thread, accepted = NULL, accepted_at = NULL
            FROM {source} {NEW_WITH_FILE} WHERE {is_moved} AND {has_precedence} AND {has_thread}"""
    )
    connection.execute(
        f"""UPDATE OR IGNORE {source} AS new SET thread = old.thread
            FROM {target} old, files WHERE files.number = new.file AND {is_moved}"""
    )


def apply_exported_moves(connection: sqlite3.Connection) -> None:
    """Do as `apply_snapshot_moves` does, for exported answers whose id is unique on both sides."""
    moves = connection.execute(
        f"""SELECT new.id, new.thread, old.thread,
                {build_post_precedence()} AND {HAS_STORED_THREAD}
            FROM staged_answers {NEW_WITH_FILE} CROSS JOIN main.answers old
            WHERE files.is_dated AND NOT files.is_snapshot
                AND NOT EXISTS (SELECT 1 FROM staged_answers other
                                WHERE other.id = new.id AND other.thread != new.thread)
                AND NOT EXISTS (SELECT 1 FROM main.answers other
                                WHERE other.id = new.id LIMIT 1 OFFSET 1)
                AND {IS_SAME_ANSWER} AND old.thread != new.thread
                AND (old.body = new.body OR old.url = new.url)
                AND coalesce(old.author = new.author, 1)"""
    ).fetchall()
    for answer_id, staged_thread_id, stored_thread_id, has_precedence in moves:
        if has_precedence:
            connection.execute(
                """UPDATE main.answers SET thread = ?, accepted = NULL, accepted_at = NULL
                   WHERE id = ?""",
                [staged_thread_id, answer_id],
            )
        else:
            connection.execute(
                "UPDATE staged_answers SET thread = ? WHERE id = ?", [stored_thread_id, answer_id]
            )
            connection.execute(
                "UPDATE OR IGNORE staged_votes SET thread = ? WHERE post = ? AND thread = ?",
                [stored_thread_id, answer_id, staged_thread_id],
            )


def _build_member_time(row: str) -> str:
    return f"max(coalesce({row}.as_of, 0), coalesce({row}.last_visit, 0))"


def _get_seen_expression(target: str) -> str:
    """Return SQL for the time at which the row `old` of the table `target` was current."""
    if _is_staging_table(target):
        return "(SELECT seen FROM files old_file WHERE old_file.number = old.file)"
    return "old.seen"


def _is_staging_table(table_name: str) -> bool:
    return table_name.startswith("staged_")


def _build_merged_value(column: str, has_precedence: str) -> str:
    """Return SQL for the merged value of `column`. `has_precedence` is the condition for `new`."""
    new = f"new.{column}"
    old = f"old.{column}"
    if column == "bot":
        return f"max({new}, {old})"
    if column == "created":
        # The larger value is the one whose fraction of a second was not truncated.
        is_same_time = f"abs({new} - {old}) < {CREATED_TOLERANCE_SECONDS}"
        return f"iif({is_same_time}, max({new}, {old}), iif({has_precedence}, {new}, {old}))"
    if column == "author":
        # An older file must not restore a deleted account.
        new_author = f"iif(files.has_author_column, {new}, coalesce({new}, {old}))"
        return f"iif({has_precedence}, {new_author}, {old})"
    blank = get_blank_literal(column)
    value = f"""iif({has_precedence},
        coalesce(nullif({new}, {blank}), {old}), coalesce(nullif({old}, {blank}), {new}))"""
    if column == "accepted_at":
        return f"iif({_build_merged_value('accepted', has_precedence)} IS 0, NULL, {value})"
    return value
