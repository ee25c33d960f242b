"""The table and columns that store each record type."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

import orjson

from threadwise.records import (
    Answer,
    CategoryAccess,
    ClearedValue,
    ErasureMark,
    ErasureSalt,
    ManualEdit,
    Member,
    MemberPreferences,
    Record,
    ReplacedValue,
    Restoration,
    Thread,
    Vote,
    Withdrawal,
)

# The stored form of a missing value, for the columns that are NOT NULL.
BLANK_VALUES = {"title": "", "body": "", "tags": "[]"}
THREAD_SCALAR_COLUMNS = (
    "id",
    "title",
    "body",
    "category",
    "url",
    "author",
    "created",
    "closed",
    "label",
)


@dataclass(frozen=True)
class Table:
    """A table. `build_row` converts a record to its values, in the order of `columns`."""

    name: str
    key_columns: tuple[str, ...]
    columns: tuple[str, ...]
    build_row: Callable[[Any], tuple[Any, ...]]


def get_blank_literal(column: str) -> str:
    """Return the SQL literal for a missing value of `column`."""
    return f"'{BLANK_VALUES[column]}'" if column in BLANK_VALUES else "NULL"


def _define_table(
    name: str, key_columns: tuple[str, ...], record_type: type[Record], excluded_field: str = ""
) -> Table:
    columns = tuple(field.name for field in fields(record_type) if field.name != excluded_field)
    return Table(name, key_columns, columns, attrgetter(*columns))


_get_thread_scalars = attrgetter(*THREAD_SCALAR_COLUMNS)


def _build_thread_row(thread: Thread) -> tuple[Any, ...]:
    return (*_get_thread_scalars(thread), orjson.dumps(thread.tags).decode())


THREADS = Table("threads", ("id",), (*THREAD_SCALAR_COLUMNS, "tags"), _build_thread_row)
ANSWERS = _define_table("answers", ("id", "thread"), Answer, excluded_field="as_of")
MEMBERS = _define_table("members", ("id",), Member)
VOTES = _define_table("votes", ("post", "thread", "id"), Vote)
TABLES = {Thread: THREADS, Answer: ANSWERS, Member: MEMBERS, Vote: VOTES}
# Staging tables without a key, which have one column for each field of the record type.
STATE_TABLE_NAMES: dict[type[Record], str] = {
    Withdrawal: "withdrawals",
    Restoration: "imported_restorations",
    CategoryAccess: "category_access",
    ManualEdit: "manual_edits",
    ReplacedValue: "imported_replacements",
    ClearedValue: "cleared_values",
    ErasureSalt: "erasure_salts",
    ErasureMark: "erasure_marks",
    MemberPreferences: "member_preferences",
}
