"""Copying a forum's database while other connections write to it."""

from contextlib import closing
from pathlib import Path

from threadwise import sqlite
from threadwise.store.database import Store, translate_sqlite_errors, verify_json_columns

# A copy's revisions diverge from the original's, so the original's caches must not match it.
RENEW_IDENTITY_STATEMENT = """
    UPDATE facts SET value = lower(hex(randomblob(16))) WHERE name = 'identity'
"""
# A copy lacks later requests and opt-outs, so it must not send requests until it is set live again.
SET_DRY_RUN_STATEMENT = """
    UPDATE connection SET value = json_set(value, '$.live', json('false')) WHERE name = 'acting'
"""


def write_snapshot(source_path: Path, target_path: Path) -> None:
    """Copy one committed state of a SQLite file, and verify the copy."""
    with translate_sqlite_errors(target_path):
        sqlite.copy_database(source_path, target_path)


def back_up_database(store: Store, target_path: Path) -> None:
    """Write a verified copy of `store` that is safe to use beside the original."""
    write_snapshot(store.path, target_path)
    with closing(Store(target_path)) as backup, backup.begin_write() as connection:
        verify_json_columns(connection, store.path)
        connection.execute(RENEW_IDENTITY_STATEMENT)
        connection.execute(SET_DRY_RUN_STATEMENT)


def compact_database(store: Store) -> None:
    """Rewrite the file without its unused space, which can hold fragments of deleted rows."""
    with translate_sqlite_errors(store.path):
        store.connection.execute("VACUUM")
