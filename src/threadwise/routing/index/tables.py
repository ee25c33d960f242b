"""The typed columns of the index. Each table holds one array per column, all of equal length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import itemgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from threadwise.routing.arrays import Array, Floats, Indices, NamedArrays, RowSelector

MISSING_MEMBER = -1  # The member index of a post without an author, or of an unknown id.


@dataclass(frozen=True, eq=False)
class Table:
    """Base class whose dataclass fields are the columns, each with its `dtype` as metadata."""

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, object]]) -> Self:
        """Build a table from `rows`, each of which maps every column name to a value."""
        columns = {}
        for column in fields(cls):
            values = map(itemgetter(column.name), rows)
            columns[column.name] = np.fromiter(values, column.metadata["dtype"], len(rows))
        return cls(**columns)

    @classmethod
    def from_table(cls, table: Table, rows: RowSelector) -> Self:
        """Select `rows` of those columns of `table` that this class declares."""
        columns = table.get_columns()
        return cls(**{name: columns[name][rows] for name in cls.__dataclass_fields__})

    def __len__(self) -> int:
        return len(next(iter(self.get_columns().values())))

    def get_columns(self) -> NamedArrays:
        """Return the arrays by column name."""
        return vars(self)

    def select_rows(self, rows: RowSelector) -> Self:
        """Return a table of `rows`. A slice shares memory with this table."""
        return self.from_table(self, rows)

    def map_columns(self, transform: Callable[[str, Array], Array]) -> Self:
        """Return a table in which each column is `transform(name, column)`."""
        columns = self.get_columns()
        return type(self)(**{name: transform(name, column) for name, column in columns.items()})

    def append_tables(self, *others: Self) -> Self:
        """Return a copy of this table, followed by the rows of `others`."""

        def concatenate_column(name: str, column: Array) -> Array:
            return np.concatenate([column, *(other.get_columns()[name] for other in others)])

        return self.map_columns(concatenate_column)


@dataclass(frozen=True, eq=False)
class PostTable(Table):
    """The columns that threads and answers share. Rows are sorted by (created, tie_breaker)."""

    created: Floats = field(metadata={"dtype": np.float64})
    # A checksum of the id. It orders simultaneous posts independently of the order of import.
    tie_breaker: NDArray[np.uint32] = field(metadata={"dtype": np.uint32})
    # Shape (row_count, 2): the start and stop of the id in `ForumIndex.id_bytes`.
    id_span: Indices = field(metadata={"dtype": (np.int64, 2)})
    # A hash of the id, author, time and text. An answer's hash includes that of its question.
    content_hash: Indices = field(metadata={"dtype": np.int64})


@dataclass(frozen=True, eq=False)
class ThreadTable(PostTable):
    """One row per question."""

    asker: Indices = field(metadata={"dtype": np.int32})  # A member index, or `MISSING_MEMBER`.
    # Of the embedded text.
    text_checksum: NDArray[np.uint32] = field(metadata={"dtype": np.uint32})
    # The row in `ForumIndex.embeddings`.
    embedding_row: Indices = field(metadata={"dtype": np.int64})
    embedding_scale: Floats = field(metadata={"dtype": np.float32})  # Dequantizes that row.


@dataclass(frozen=True, eq=False)
class AnswerTable(PostTable):
    """One row per answer that has an author, with what is known as soon as it is posted."""

    thread_row: Indices = field(metadata={"dtype": np.int64})
    member: Indices = field(metadata={"dtype": np.int64})  # The author's member index.
    body_length: Floats = field(metadata={"dtype": np.float32})  # In characters.
    # The number of earlier answers in the thread.
    position: Floats = field(metadata={"dtype": np.float32})
    tag_count: Floats = field(metadata={"dtype": np.float32})
    question_term_count: Floats = field(metadata={"dtype": np.float32})
    answer_term_count: Floats = field(metadata={"dtype": np.float32})


@dataclass(frozen=True, eq=False)
class LabelledAnswerTable(AnswerTable):
    """The answers with their outcomes, which become known only later."""

    # When the answer was known to be accepted; infinity if never.
    accepted_time: Floats = field(metadata={"dtype": np.float64})
    # When any answer of the thread was known to be accepted; infinity if never.
    solved_time: Floats = field(metadata={"dtype": np.float64})
    # The vote score, which is known `LABEL_DELAY_SECONDS` after `created`.
    score: Floats = field(metadata={"dtype": np.float32})


# The answer columns that can change while `content_hash` stays the same.
MUTABLE_ANSWER_COLUMNS = {"accepted_time", "solved_time", "score", "body_length", "position"}


@dataclass(frozen=True, eq=False)
class TemporalFeatureTable(Table):
    """When and for whom each answer was written. Flags are 0 or 1."""

    # Since the author's previous answer; infinity for the first.
    idle_seconds: Floats = field(metadata={"dtype": np.float32})
    response_seconds: Floats = field(metadata={"dtype": np.float32})  # Since the question.
    time_of_day: Floats = field(metadata={"dtype": np.float32})  # In radians.
    is_weekend: Floats = field(metadata={"dtype": np.float32})
    is_self_answer: Floats = field(metadata={"dtype": np.float32})
    # The asker had not asked before.
    is_first_question: Floats = field(metadata={"dtype": np.float32})
    asker: Indices = field(metadata={"dtype": np.int32})
