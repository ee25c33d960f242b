"""Helpers that pass values to a query and read its result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from threadwise.store.database import Store

type Parameters = Sequence[object] | Mapping[str, object]
type Row = dict[str, Any]

NO_LIMIT = -1  # SQLite reads a negative LIMIT as no limit.


def fetch_rows(store: Store, query: str, parameters: Parameters = ()) -> list[Row]:
    """Return each row of the result as a dictionary, keyed by column name."""
    cursor = store.connection.execute(query, parameters)
    column_names = [column[0] for column in cursor.description]
    return [dict(zip(column_names, row, strict=True)) for row in cursor]


def fetch_column(store: Store, query: str, parameters: Parameters = ()) -> list[Any]:
    """Return the values of a query that selects one column."""
    return [value for (value,) in store.connection.execute(query, parameters)]


def fetch_value(store: Store, query: str, parameters: Parameters = ()) -> Any:
    """Return the first column of the first row, or None if the result is empty."""
    row = store.connection.execute(query, parameters).fetchone()
    return row[0] if row else None


def encode_json_array(values: Iterable[object]) -> str:
    """Serialize `values` as a query parameter for `json_each`."""
    return orjson.dumps(list(values)).decode()
