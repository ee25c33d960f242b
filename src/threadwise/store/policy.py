"""The stored settings of the community's policy. A setting without a row has its default."""

from collections.abc import Mapping
from typing import Any

from threadwise.store.database import Store


def get_settings(store: Store) -> dict[str, Any]:
    """Return the stored values, by `Policy` field name."""
    return dict(store.connection.execute("SELECT name, value FROM policy"))


def save_settings(store: Store, settings: Mapping[str, float]) -> None:
    """Store `settings`, and leave the other settings unchanged."""
    store.connection.executemany("REPLACE INTO policy VALUES (?, ?)", settings.items())
