"""The forum's key-value metadata, in the `facts` table."""

from typing import Any

from threadwise.store.database import Store
from threadwise.store.rows import fetch_value


def get_value(store: Store, key: str) -> Any:
    """Return the value of `key`, or None if it is not set."""
    return fetch_value(store, "SELECT value FROM facts WHERE name = ?", [key])


def set_value(store: Store, key: str, value: str | bytes | int) -> None:
    """Set or replace the value of `key`."""
    with store.begin_write() as connection:
        connection.execute("REPLACE INTO facts VALUES (?, ?)", [key, value])
