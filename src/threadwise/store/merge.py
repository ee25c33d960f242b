"""Merging a staged import into the forum, in one transaction.

The SQL uses the aliases `new`, `old` and `files` as `merge_rules` does.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from threadwise.progress import ProgressCallback, track_progress
from threadwise.store import (
    erasure,
    import_filter,
    import_removals,
    merge_rules,
    posts,
    preferences,
    site_validation,
)
from threadwise.store.database import Store, translate_sqlite_errors
from threadwise.store.erasure import ErasureCounts
from threadwise.store.merge_rules import NEW_WITH_FILE, build_post_precedence
from threadwise.store.schema import ANSWERS, MEMBERS, THREADS, VOTES, Table
from threadwise.store.staging import CACHE_SIZE_KB, StagingDatabase

PROGRESS_STAGE = "Saving"
# By table name, the condition that the row's parent post is stored. An orphan goes to `stray_*`.
# A unary plus, or an IN that repeats a join, keeps a small import from scanning the whole forum.
PARENT_CONDITIONS = {
    ANSWERS.name: "+new.thread IN (SELECT id FROM main.threads)",
    VOTES.name: f"{posts.VOTE_THREAD_EXPRESSION} NOT NULL",
}
METADATA_COLUMNS = {THREADS.name: ("solution", "seen"), ANSWERS.name: ("seen",)}
# The values of an inserted row, for the columns that its file may leave unspecified.
INSERTED_VALUES = {
    "closed": "coalesce(new.closed, 0)",
    "accepted": """coalesce(new.accepted, (
        SELECT new.id = solution AND id NOT IN (SELECT thread FROM staged_answers WHERE accepted)
        FROM main.threads WHERE id = new.thread AND files.is_snapshot AND solution NOT NULL))""",
    "seen": "files.seen",
}
IS_ACCEPTANCE_UNEDITED = """NOT EXISTS (
    SELECT 1 FROM main.edits
    WHERE thread = old.thread AND answer = old.id AND field = 'accepted')"""
# An accepted answer in a file replaces an accepted answer that the file does not contain.
CLEAR_PREVIOUS_ACCEPTANCES = f"""
    UPDATE main.answers AS old SET accepted = 0, accepted_at = NULL
    FROM (SELECT DISTINCT thread, file FROM staged_answers WHERE accepted) {NEW_WITH_FILE}
    WHERE old.thread = new.thread AND old.accepted AND {build_post_precedence()}
        AND NOT EXISTS (
            SELECT 1 FROM staged_answers staged
            WHERE staged.id = old.id AND staged.thread = old.thread AND staged.accepted)
        AND {IS_ACCEPTANCE_UNEDITED}"""
# A dump names the accepted answer on the question, which also applies to answers stored earlier.
APPLY_SOLUTIONS = f"""
    UPDATE main.answers AS old SET accepted = (old.id = question.solution), accepted_at = NULL
    FROM staged_threads {NEW_WITH_FILE} CROSS JOIN main.threads question ON question.id = new.id
    WHERE old.thread = new.id
        AND old.thread IN (SELECT id FROM staged_threads WHERE solution NOT NULL)
        AND old.accepted IS NOT (old.id = question.solution)
        AND (old.accepted IS NULL OR {build_post_precedence("question.seen")})
        AND new.id NOT IN (SELECT thread FROM staged_answers WHERE accepted NOT NULL)
        AND {IS_ACCEPTANCE_UNEDITED}"""
COUNT_OUTDATED_THREADS = f"""
    SELECT count(*) FROM staged_threads {NEW_WITH_FILE} CROSS JOIN main.threads old USING (id)
    WHERE {merge_rules.build_outdated_condition()}"""
# The indexes and triggers whose work is faster to do once, after the last row.
DEFERRED_SCHEMA_QUERY = """
    SELECT type, name, sql FROM sqlite_schema
    WHERE sql LIKE 'CREATE INDEX%' AND tbl_name IN ('threads', 'answers')
            AND name != 'answers_by_id'
        OR name IN ('thread_added', 'answer_added', 'vote_added')"""


@dataclass
class MergeResult:
    """What a merge changed.

    Attributes:
        added_counts: By table name, as are `updated_counts` and `orphan_counts`.
        held_back_counts: As `import_filter.filter_staged_rows` returns them.
        erased_counts: The stored posts that an export's erasures removed.
        outdated_thread_count: The staged threads of which the forum has a newer version.
        withdrawn_thread_ids: The stored threads that were removed or lost an answer.
    """

    added_counts: dict[str, int] = field(default_factory=dict)
    updated_counts: dict[str, int] = field(default_factory=dict)
    orphan_counts: dict[str, int] = field(default_factory=dict)
    held_back_counts: dict[str, int] = field(default_factory=dict)
    erased_counts: ErasureCounts = field(default_factory=ErasureCounts)
    has_new_erasures: bool = False
    outdated_thread_count: int = 0
    withdrawn_thread_ids: list[str] = field(default_factory=list)


def merge_staged_import(
    store: Store,
    staging: StagingDatabase,
    progress: ProgressCallback,
    *,
    restore: bool = False,
    is_new: bool = False,
) -> MergeResult:
    """Merge `staging` into `store` atomically. `is_new` states that `store` is empty."""
    result = MergeResult()
    with _attach_staging(store, staging), store.begin_write() as connection:
        progress(PROGRESS_STAGE, 0, None)
        _validate_site(store, staging)
        previous_mark_count = erasure.count_marks(store)
        has_imported_marks = import_removals.import_erasure_marks(store)
        if has_imported_marks:
            result.erased_counts = erasure.erase_marked_rows(store)
        result.held_back_counts = import_filter.filter_staged_rows(store, restore=restore)
        preferences.merge_staged_preferences(store)
        result.outdated_thread_count = connection.execute(COUNT_OUTDATED_THREADS).fetchone()[0]

        for table in track_progress([MEMBERS, THREADS, ANSWERS, VOTES], PROGRESS_STAGE, progress):
            _merge_table(connection, table, result)

        if not is_new:
            if has_imported_marks:
                # This needs the answers' previous threads, which the import may have just added.
                result.erased_counts += erasure.erase_moved_legacy_answers(store)
            result.withdrawn_thread_ids = import_removals.remove_withdrawn_posts(store)
        result.has_new_erasures = erasure.count_marks(store) > previous_mark_count
    return result


def build_database(path: Path, staging: StagingDatabase, progress: ProgressCallback) -> MergeResult:
    """Create a database at `path` from `staging`.

    No other connection uses the file yet, so it needs no journal, and indexes are built last.
    """
    with closing(Store(path)) as store, translate_sqlite_errors(path):
        connection = store.connection
        connection.execute("PRAGMA journal_mode = OFF")
        deferred_objects = connection.execute(DEFERRED_SCHEMA_QUERY).fetchall()
        for object_type, name, _ in deferred_objects:
            connection.execute(f"DROP {object_type} {name}")
        result = merge_staged_import(store, staging, progress, is_new=True)
        with store.begin_write():
            connection.execute("INSERT OR IGNORE INTO changes (thread) SELECT id FROM threads")
            for _, _, create_statement in deferred_objects:
                connection.execute(create_statement)
            # Without the deferred index on `created`, this would take quadratic time.
            result.erased_counts += erasure.erase_moved_legacy_answers(store)
            connection.execute("DELETE FROM pending_purges")  # No derived data exists yet.
        connection.execute("PRAGMA journal_mode = WAL")
    return result


@contextmanager
def _attach_staging(store: Store, staging: StagingDatabase) -> Iterator[None]:
    """Attach `staging` to the store's connection, with enlarged page caches, during the block."""
    connection = store.connection
    with translate_sqlite_errors(store.path):
        (previous_cache_size,) = connection.execute("PRAGMA cache_size").fetchone()
        connection.execute("ATTACH ? AS staging", [bytes(staging.path)])
        try:
            connection.execute(f"PRAGMA main.cache_size = -{2 * CACHE_SIZE_KB}")
            connection.execute(f"PRAGMA staging.cache_size = -{CACHE_SIZE_KB}")
            yield
        finally:
            connection.execute("DETACH staging")
            connection.execute(f"PRAGMA cache_size = {previous_cache_size}")


def _validate_site(store: Store, staging: StagingDatabase) -> None:
    """Raise `InputError` if `staging` is from another site. Otherwise, save its site name."""
    stored_site = site_validation.get_site(store)
    site_validation.validate_same_site(
        staging.site, staging.site_file_name, stored_site, "the forum"
    )
    site_validation.validate_id_conflicts(
        store.connection, "staged_", "main.", [THREADS.name, MEMBERS.name]
    )
    site_validation.validate_cross_table_consistency(store.connection, staging.source_directories)
    import_removals.validate_export_origin(store, staging)
    if staging.site:
        site_validation.set_site(store, staging.site)


def _merge_table(connection: sqlite3.Connection, table: Table, result: MergeResult) -> None:
    """Merge the staged rows of `table`, and add their counts to `result`."""
    name = table.name
    source = f"staged_{name}"
    target = f"main.{name}"
    has_parent = PARENT_CONDITIONS.get(name)
    adopted_count = _insert_adopted_orphans(connection, table) if has_parent else 0
    has_rows = connection.execute(f"SELECT 1 FROM {target}").fetchone() is not None
    result.updated_counts[name] = _update_stored_rows(connection, table) if has_rows else 0
    if not has_parent:
        result.added_counts[name] = _insert_missing_rows(connection, table, target, "true")
        return

    # `has_parent` costs up to three index lookups per row, so it is evaluated only once.
    connection.execute("CREATE TEMP TABLE orphan_rowids (staged_rowid INTEGER PRIMARY KEY)")
    result.orphan_counts[name] = connection.execute(
        f"INSERT INTO orphan_rowids SELECT new.rowid FROM {source} new WHERE NOT {has_parent}"
    ).rowcount
    is_orphan = "new.rowid IN orphan_rowids"
    inserted_count = _insert_missing_rows(connection, table, target, f"NOT {is_orphan}")
    result.added_counts[name] = adopted_count + inserted_count
    if result.orphan_counts[name]:
        merge_rules.update_rows(connection, table, source, f"main.stray_{name}")
        _insert_missing_rows(connection, table, f"main.stray_{name}", is_orphan)
    connection.execute("DROP TABLE orphan_rowids")


def _update_stored_rows(connection: sqlite3.Connection, table: Table) -> int:
    """Update the stored rows of `table` from the staged ones, and return the number changed."""
    source = f"staged_{table.name}"
    target = f"main.{table.name}"
    # Several statements may change one row, so a trigger collects the distinct keys.
    key_columns = ", ".join(table.key_columns)
    new_key = ", ".join(f"new.{column}" for column in table.key_columns)
    counted_columns = ", ".join(column for column in table.columns if column != "as_of")
    connection.execute(
        f"CREATE TEMP TABLE updated_keys ({key_columns}, PRIMARY KEY ({key_columns})) WITHOUT ROWID"
    )
    connection.execute(
        f"""CREATE TEMP TRIGGER record_update AFTER UPDATE OF {counted_columns} ON {target}
            BEGIN INSERT OR IGNORE INTO updated_keys VALUES ({new_key}); END"""
    )
    if table is ANSWERS:
        merge_rules.apply_snapshot_moves(connection, source, target)
        merge_rules.apply_exported_moves(connection)
        connection.execute(APPLY_SOLUTIONS)
        connection.execute(CLEAR_PREVIOUS_ACCEPTANCES)
    merge_rules.update_rows(connection, table, source, target)
    if table in (THREADS, ANSWERS):
        _advance_revisions(connection, table)
    updated_count: int = connection.execute("SELECT count(*) FROM updated_keys").fetchone()[0]
    connection.execute("DROP TRIGGER record_update")
    connection.execute("DROP TABLE updated_keys")
    return updated_count


def _advance_revisions(connection: sqlite3.Connection, table: Table) -> None:
    """Advance `seen` of the posts in `updated_keys` that a thread file changed."""
    key_columns = ", ".join(table.key_columns)
    thread_column = "id" if table is THREADS else "thread"
    connection.execute(
        f"""UPDATE main.{table.name} AS old SET seen = seen + {merge_rules.REVISION_STEP_SECONDS}
            WHERE ({key_columns}) IN (SELECT {key_columns} FROM updated_keys) AND EXISTS (
                SELECT 1 FROM staged_threads {NEW_WITH_FILE}
                WHERE new.id = old.{thread_column}
                    AND NOT files.is_snapshot AND NOT files.is_export)"""
    )


def _insert_missing_rows(
    connection: sqlite3.Connection, table: Table, target: str, condition: str
) -> int:
    """Insert the staged rows that meet `condition` and that `target` lacks, and count them.

    Rows are inserted in key order, so the result does not depend on the order of the file.
    """
    columns = [*table.columns, *METADATA_COLUMNS.get(table.name, ())]
    values = [INSERTED_VALUES.get(column, f"new.{column}") for column in columns]
    if target == "main.votes":
        values[columns.index("thread")] = posts.VOTE_THREAD_EXPRESSION
    key_order = ", ".join(f"new.{column}" for column in table.key_columns)
    return connection.execute(
        f"""INSERT INTO {target} ({", ".join(columns)})
            SELECT {", ".join(values)} FROM staged_{table.name} {NEW_WITH_FILE}
            WHERE {condition} ORDER BY {key_order} ON CONFLICT DO NOTHING"""
    ).rowcount


def _insert_adopted_orphans(connection: sqlite3.Connection, table: Table) -> int:
    """Move the rows of `stray_*` whose parent is now stored into `table`, and count them."""
    orphans = f"main.stray_{table.name} AS new WHERE {PARENT_CONDITIONS[table.name]}"
    values = f"post, id, kind, created, {posts.VOTE_THREAD_EXPRESSION}" if table is VOTES else "*"
    adopted_count = connection.execute(
        f"INSERT INTO main.{table.name} SELECT {values} FROM {orphans} ON CONFLICT DO NOTHING"
    ).rowcount
    connection.execute(f"DELETE FROM {orphans}")
    return adopted_count
