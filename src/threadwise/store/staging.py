"""The temporary database that collects an import before any of it is merged into the forum."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from threadwise.errors import InputError
from threadwise.records import Record, SourceMetadata, Thread
from threadwise.store import merge_rules, site_validation
from threadwise.store.database import PAGE_SIZE_BYTES, translate_sqlite_errors
from threadwise.store.schema import ANSWERS, MEMBERS, STATE_TABLE_NAMES, TABLES, THREADS, Table

MAX_BATCH_ROWS = 2000
MAX_BATCH_CHARACTERS = 2**24
# Applies to snapshots, in which the id alone must identify an answer.
MAX_ANSWERS_PER_ID = 10
CACHE_SIZE_KB = 128 * 1024
NUMERIC_COLUMNS = {
    "created",
    "closed",
    "score",
    "accepted",
    "accepted_at",
    "bot",
    "joined",
    "last_visit",
    "as_of",
    "file",
}
# `files` has a row for each file, and a row with a negative number for each distinct date of an
# export's posts. `overlapping_files` names the files that share a thread with another file.
BASE_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = OFF;
    PRAGMA page_size = {PAGE_SIZE_BYTES};
    PRAGMA cache_size = -{CACHE_SIZE_KB};
    CREATE TABLE files (
        number INTEGER PRIMARY KEY, name, seen, is_snapshot, has_author_column, is_dated, is_export
    );
    CREATE TABLE overlapping_files (name PRIMARY KEY);"""
RECORD_OVERLAPPING_FILES = """
    INSERT OR IGNORE INTO overlapping_files
    SELECT files.name
    FROM repeated_threads new CROSS JOIN staged_threads old USING (id)
        CROSS JOIN files ON files.number IN (new.file, old.file)"""

Batch = dict[type, list[Any]]
"""Records by type."""


class StagingDatabase:
    """Holds each record type in a table `staged_*`, with one row per key.

    A row whose key is already staged goes to `repeated_*`. It is merged at the end of its file,
    when the file's date is known.

    Attributes:
        site: The site of the staged files, if any file or the user named it.
        is_site_explicit: Whether the user named `site`.
        read_counts: The number of records read, by table name.
        source_directories: The directories that the records came from, by table name.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.site: str | None = None
        self.site_file_name = ""
        self.is_site_explicit = False
        self.read_counts = Counter[str]()
        self.duplicate_count = 0
        self.source_directories: dict[str, set[str]] = defaultdict(set)
        self.file_names: list[str] = []
        self._last_export_file_number = 0
        with translate_sqlite_errors(path):
            self._connection = sqlite3.connect(path, isolation_level=None)
            table_schemas = "".join(map(_build_table_schema, TABLES.values()))
            self._connection.executescript(BASE_SCHEMA + table_schemas)
            for record_type, table_name in STATE_TABLE_NAMES.items():
                columns = ", ".join(field.name for field in fields(record_type))
                self._connection.execute(f"CREATE TABLE {table_name} ({columns}, file)")

    def close(self) -> None:
        """Close the connection. The caller deletes the file."""
        self._connection.close()

    def add_records(
        self, records: Iterable[Record], metadata: SourceMetadata, site: str | None
    ) -> None:
        """Stage the `records` of one file. `site` overrides `metadata.site`."""
        self.file_names.append(metadata.name)
        self.is_site_explicit |= bool(site)
        with translate_sqlite_errors(self.path), self._connection:
            self._connection.execute("BEGIN")
            try:
                self._insert_records(records, metadata)
            except sqlite3.IntegrityError as error:
                raise InputError(f"{metadata.name}: {error}.") from None
            site = site or metadata.site
            site_validation.validate_same_site(site, metadata.name, self.site, self.site_file_name)
            if site:
                self.site = site
                self.site_file_name = metadata.name
            self._merge_repeated_rows()

    def list_thread_categories(self) -> list[tuple[str, str, str | None]]:
        """Return the id, category and author of each staged thread that has a category."""
        query = "SELECT id, category, author FROM staged_threads WHERE category NOT NULL"
        with translate_sqlite_errors(self.path):
            return self._connection.execute(query).fetchall()

    def finish_staging(self) -> None:
        """Count the duplicates and close the file, so that the forum's connection can attach it."""
        self.duplicate_count = sum(
            self.read_counts[table.name] - self._count_rows(f"staged_{table.name}")
            for table in (THREADS, ANSWERS)
        )
        self.read_counts[MEMBERS.name] = self._count_rows("staged_members WHERE name NOT NULL")
        self.close()

    def _count_rows(self, from_clause: str) -> int:
        return int(self._connection.execute(f"SELECT count(*) FROM {from_clause}").fetchone()[0])

    def _insert_records(self, records: Iterable[Record], metadata: SourceMetadata) -> None:
        batch: Batch = defaultdict(list)
        row_count = 0
        character_count = 0
        for record in records:
            batch[type(record)].append(record)
            row_count += 1
            character_count += len(getattr(record, "body", ""))
            if isinstance(record, Thread):
                character_count += len(record.title)
                for answer in record.answers:
                    answer.thread = record.id
                    batch[type(answer)].append(answer)
                    row_count += 1
                    character_count += len(answer.body)
            if row_count >= MAX_BATCH_ROWS or character_count >= MAX_BATCH_CHARACTERS:
                self._write_batch(batch, metadata)
                batch.clear()
                row_count = 0
                character_count = 0
        self._write_batch(batch, metadata)

    def _write_batch(self, batch: Batch, metadata: SourceMetadata) -> None:
        file_number = len(self.file_names)
        # The reader updates `metadata` as it proceeds, so each batch rewrites the file's row.
        self._connection.execute(
            "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, 0)",
            [
                file_number,
                metadata.name,
                metadata.as_of,
                metadata.is_snapshot,
                metadata.has_author_column,
                metadata.is_snapshot or metadata.is_legacy_export,
            ],
        )
        for record_type, records in batch.items():
            if record_type in STATE_TABLE_NAMES:
                self._write_state_records(record_type, records, file_number)
            else:
                self._write_keyed_records(TABLES[record_type], records, file_number, metadata)

    def _write_state_records(
        self, record_type: type[Record], records: Sequence[Record], file_number: int
    ) -> None:
        table_name = STATE_TABLE_NAMES[record_type]
        columns = [field.name for field in fields(record_type)]
        self._connection.executemany(
            f"INSERT INTO {table_name} VALUES ({'?, ' * len(columns)}{file_number})",
            ([getattr(record, column) for column in columns] for record in records),
        )
        self.read_counts[table_name] += len(records)

    def _write_keyed_records(
        self, table: Table, records: Sequence[Any], file_number: int, metadata: SourceMetadata
    ) -> None:
        rows = map(_build_thread_row if table is THREADS else table.build_row, records)
        placeholders = "?, " * (len(_list_staged_columns(table)) - 1)
        insert = f"INSERT INTO staged_{table.name} VALUES"
        if table in (THREADS, ANSWERS) and any(post.as_of is not None for post in records):
            timestamps = {post.as_of for post in records} - {None}
            file_numbers = self._add_export_dates(timestamps, metadata.name)
            self._connection.executemany(
                f"{insert} ({placeholders}?)",
                (
                    (*row, file_numbers.get(post.as_of, file_number))
                    for row, post in zip(rows, records, strict=True)
                ),
            )
        else:
            self._connection.executemany(f"{insert} ({placeholders}{file_number})", rows)

        record_count = len(records)
        if table is MEMBERS:
            # A post's author is yielded as a member with only an id and a URL, and is not counted.
            record_count = sum(bool(member.name or member.joined) for member in records)
        if record_count:
            self.read_counts[table.name] += record_count
            self.source_directories[table.name].add(metadata.directory)

    def _add_export_dates(self, timestamps: Iterable[float], file_name: str) -> dict[float, int]:
        """Add a row to `files` for each of `timestamps`, and return the rows' negative numbers."""
        file_numbers = {}
        for timestamp in timestamps:
            self._last_export_file_number -= 1
            file_numbers[timestamp] = self._last_export_file_number
        self._connection.executemany(
            """INSERT INTO files
                   (number, name, seen, is_snapshot, has_author_column, is_dated, is_export)
               VALUES (?, ?, ?, 0, 1, 1, 1)""",
            ((number, file_name, timestamp) for timestamp, number in file_numbers.items()),
        )
        return file_numbers

    def _merge_repeated_rows(self) -> None:
        connection = self._connection
        tables = [table for table in TABLES.values() if self._count_rows(f"repeated_{table.name}")]
        table_names = [table.name for table in tables]
        site_validation.validate_id_conflicts(connection, "repeated_", "staged_", table_names)
        connection.execute(RECORD_OVERLAPPING_FILES)
        for table in tables:
            source = f"repeated_{table.name}"
            target = f"staged_{table.name}"
            if table is ANSWERS:
                merge_rules.apply_snapshot_moves(connection, source, target)
            merge_rules.update_rows(connection, table, source, target)
            connection.execute(f"DELETE FROM {source}")


def _build_thread_row(thread: Thread) -> tuple[Any, ...]:
    return (*THREADS.build_row(thread), thread.solution)


def _list_staged_columns(table: Table) -> list[str]:
    extra_columns = ["solution", "file"] if table is THREADS else ["file"]
    return [*table.columns, *extra_columns]


def _build_repeat_statement(table: Table) -> str:
    """Return SQL that keeps a repeated row: the last one of a post, the newest one of a member."""
    target = f"repeated_{table.name}"
    values = ", ".join(f"new.{column}" for column in _list_staged_columns(table))
    if table is not MEMBERS:
        return f"REPLACE INTO {target} VALUES ({values})"
    is_newer = merge_rules.build_member_precedence("excluded", target)
    assignments = ", ".join(
        f"{column} = iif({is_newer}, coalesce(excluded.{column}, {column}), "
        f"coalesce({column}, excluded.{column}))"
        for column in table.columns
        if column not in ("id", "bot")
    )
    return f"""INSERT INTO {target} VALUES ({values})
        ON CONFLICT DO UPDATE SET {assignments}, bot = max(bot, excluded.bot)"""


def _build_repeat_condition(table: Table) -> str:
    """Return SQL that is true if the row `new` is another version of a staged row."""
    key_condition = merge_rules.build_key_condition(table)
    has_same_key = f"EXISTS (SELECT 1 FROM staged_{table.name} old WHERE {key_condition})"
    if table is not ANSWERS:
        return has_same_key
    select_same_id = "SELECT 1 FROM staged_answers old WHERE old.id = new.id"
    message = f"more than the limit of {MAX_ANSWERS_PER_ID} different answers have one Id"
    return f"""CASE
        WHEN NOT EXISTS ({select_same_id}) THEN 0
        WHEN NOT (SELECT is_snapshot FROM files WHERE number = new.file) THEN {has_same_key}
        WHEN EXISTS (
            {select_same_id} AND (old.thread = new.thread OR {merge_rules.IS_SAME_ANSWER})) THEN 1
        WHEN EXISTS (
            {select_same_id} AND old.file = new.file LIMIT 1 OFFSET {MAX_ANSWERS_PER_ID - 1})
            THEN raise(ABORT, '{message}')
    END"""


def _build_table_schema(table: Table) -> str:
    column_definitions = ", ".join(
        f"{column} {'NUMERIC' if column in NUMERIC_COLUMNS else 'TEXT'}"
        for column in _list_staged_columns(table)
    )
    definition = f"({column_definitions}, UNIQUE ({', '.join(table.key_columns)}))"
    return f"""
        CREATE TABLE staged_{table.name} {definition};
        CREATE TABLE repeated_{table.name} {definition};
        CREATE TRIGGER repeat_{table.name} BEFORE INSERT ON staged_{table.name}
        WHEN {_build_repeat_condition(table)} BEGIN
            {_build_repeat_statement(table)};
            SELECT raise(IGNORE);
        END;"""
