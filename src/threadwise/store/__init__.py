"""A forum's SQLite database: its schema, migrations and every query."""

from threadwise.store.database import Store

__all__ = ["Store"]
