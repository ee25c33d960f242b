"""The change feed, which indexes read to update incrementally. Each change has a revision."""

from threadwise.store import metadata
from threadwise.store.database import Store
from threadwise.store.rows import fetch_column, fetch_value

DATABASE_ID_KEY = "identity"


def get_database_id(store: Store) -> str:
    """Return the database's id. Revisions are comparable only between equal ids."""
    return str(metadata.get_value(store, DATABASE_ID_KEY))


def get_revision(store: Store) -> int:
    """Return the revision of the latest change, or 0 if there is none."""
    return int(fetch_value(store, "SELECT coalesce(max(revision), 0) FROM changes"))


def list_changed_thread_ids(store: Store, revision: int) -> list[str]:
    """List the threads that were added, edited, answered, voted on or removed after `revision`."""
    return fetch_column(store, "SELECT thread FROM changes WHERE revision > ?", [revision])
