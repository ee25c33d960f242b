"""Connections, transactions and schema migrations for a forum's database."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from threadwise import sqlite
from threadwise.errors import BusyError, ThreadwiseError

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
JSON_COLUMNS = (("threads", "tags"), ("connection", "value"))
PAGE_SIZE_BYTES = 16_384  # most posts fit in one page


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Convert SQLite errors such as a full disk, corruption or a timeout to `ThreadwiseError`.

    Constraint violations and API misuse are programming errors, and propagate unchanged.
    """
    try:
        yield
    except sqlite3.IntegrityError, sqlite3.ProgrammingError:
        raise
    except sqlite3.DatabaseError as error:
        sqlite.raise_if_corruption(path, error)
        if sqlite.get_result_code(error) == sqlite3.SQLITE_BUSY:
            raise BusyError(
                f"Cannot use {path}: another process is writing to it. Try again later."
            ) from error
        raise ThreadwiseError(f"Cannot use {path}: {error}.") from error


def verify_forum_database(path: Path) -> None:
    """Read a forum's whole database, and raise `CorruptDatabaseError` if any part is invalid."""
    with translate_sqlite_errors(path), closing(sqlite.connect(path)) as connection:
        sqlite.verify_database(connection)
        verify_json_columns(connection, path)


def verify_json_columns(connection: sqlite3.Connection, reported_path: Path) -> None:
    """Raise `CorruptDatabaseError` for invalid JSON, which SQLite's integrity check accepts."""
    for table, column in JSON_COLUMNS:
        if connection.execute(f"SELECT 1 FROM {table} WHERE NOT json_valid({column})").fetchone():
            raise sqlite.make_corruption_error(reported_path, f"invalid JSON in {table}.{column}")


class Store:
    """One database file, which several threads and processes can use concurrently."""

    def __init__(self, path: Path, migrations_directory: Path = MIGRATIONS_DIRECTORY) -> None:
        """Open or create the database at `path`, and apply any pending migrations."""
        self.path = path
        self._thread_local = threading.local()
        try:
            self._apply_migrations(sorted(migrations_directory.glob("*.sql")))
        except BaseException:
            self.close()
            raise

    @property
    def connection(self) -> sqlite3.Connection:
        """The calling thread's connection, opened on first use."""
        if not hasattr(self._thread_local, "connection"):
            self._thread_local.connection = self._open_connection()
        connection: sqlite3.Connection = self._thread_local.connection
        return connection

    @contextmanager
    def begin_read(self) -> Iterator[sqlite3.Connection]:
        """Run a read transaction, in which all queries see the same snapshot."""
        yield from self._run_transaction("BEGIN")

    @contextmanager
    def begin_write(self) -> Iterator[sqlite3.Connection]:
        """Run a write transaction. A nested call joins the outer transaction."""
        yield from self._run_transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        """Close the calling thread's connection. The others close when their threads end."""
        if hasattr(self._thread_local, "connection"):
            self._thread_local.connection.close()
            del self._thread_local.connection

    def _open_connection(self) -> sqlite.Connection:
        with translate_sqlite_errors(self.path):
            connection = sqlite.connect(self.path)
            try:
                connection.execute(f"PRAGMA page_size = {PAGE_SIZE_BYTES}")  # for a new file
                sqlite.enable_wal(connection)
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA secure_delete = ON")
            except BaseException:
                connection.close()
                raise
        connection.create_function("fingerprint", 1, _compute_fingerprint, deterministic=True)
        return connection

    def _run_transaction(self, begin_statement: str) -> Iterator[sqlite3.Connection]:
        connection = self.connection
        with translate_sqlite_errors(self.path):
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute(begin_statement)
                yield connection

    def _apply_migrations(self, script_paths: list[Path]) -> None:
        latest_version = len(script_paths)
        with self.begin_read():
            if self._read_schema_version(latest_version) == latest_version:
                return
        with self.begin_write() as connection:
            # Read again under the write lock: another process may have migrated in between.
            schema_version = self._read_schema_version(latest_version)
            for script_path in script_paths[schema_version:]:
                for statement in _split_statements(script_path.read_text(encoding="utf-8")):
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {latest_version}")

    def _read_schema_version(self, latest_version: int) -> int:
        schema_version: int = self.connection.execute("PRAGMA user_version").fetchone()[0]
        if schema_version > latest_version:
            raise ThreadwiseError(
                f"{self.path} was written by a newer threadwise (schema {schema_version}; this "
                f"version reads up to {latest_version}). Upgrade threadwise to open it."
            )
        return schema_version


def _compute_fingerprint(text: str) -> bytes:
    """Hash `text`, so that triggers can recognise an erased member without storing their id."""
    return hashlib.sha256(text.encode()).digest()


def _split_statements(script: str) -> Iterator[str]:
    """Split a SQL script. `executescript` would commit first, and a migration must be atomic."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
