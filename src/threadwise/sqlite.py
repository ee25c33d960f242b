"""SQLite connections that report corruption and are safe from the WAL-reset bug.

The WAL-reset bug (https://sqlite.org/wal.html#walresetbug) can corrupt a database when one
connection writes while another checkpoints. On affected versions of SQLite, `connect` returns a
connection that holds an interprocess lock during both operations.
"""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from threadwise.errors import CorruptDatabaseError

BUSY_TIMEOUT_SECONDS = 30
POLL_INTERVAL_SECONDS = 0.005
MIN_DATABASE_BYTES = 512  # one page of the smallest size
# A zeroed overflow page is still valid UTF-8. Stored text contains no NUL characters.
ZEROED_SECTOR = "\0" * 512
PRIMARY_CODE_MASK = 0xFF  # the low byte of an extended result code
# These errors have no result code of their own. The first comes from Python's sqlite3 module.
CORRUPTION_MESSAGES = ("Could not decode to UTF-8", "unsupported file format", "invalid fts5 file")

# SQLite has no page checksums, so it can return corrupt values, which then raise one of these.
CORRUPTION_SYMPTOMS = (
    sqlite3.DatabaseError,
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    ArithmeticError,
)

WAL_RESET_FIX_VERSION = (3, 51, 3)
WAL_RESET_BACKPORT_VERSIONS = ((3, 44, 6), (3, 50, 7))
CHECKPOINT_STATEMENT = re.compile(r"\s*PRAGMA\s+(\w+\.)?wal_checkpoint", re.IGNORECASE)
WRITE_STATEMENT = re.compile(
    r"\s*(BEGIN\s+(IMMEDIATE|EXCLUSIVE)|INSERT|REPLACE|UPDATE|DELETE|CREATE|DROP|ALTER"
    rf"|VACUUM|ANALYZE|REINDEX|{CHECKPOINT_STATEMENT.pattern})",
    re.IGNORECASE,
)


def connect(path: Path) -> Connection:
    """Open `path` in autocommit mode, creating the file if it does not exist."""
    is_affected = has_wal_reset_bug(sqlite3.sqlite_version_info)
    connection_class = LockingConnection if is_affected else Connection
    return connection_class(path, BUSY_TIMEOUT_SECONDS)


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    """Return whether this version of SQLite lacks the fix for the WAL-reset bug."""
    for backport_version in WAL_RESET_BACKPORT_VERSIONS:
        if version[:2] == backport_version[:2]:
            return version < backport_version
    return version < WAL_RESET_FIX_VERSION


def get_result_code(error: BaseException) -> int | None:
    """Return the primary SQLite result code of `error`, or None if it has none."""
    extended_code: int | None = getattr(error, "sqlite_errorcode", None)
    return None if extended_code is None else extended_code & PRIMARY_CODE_MASK


def make_corruption_error(path: Path, cause: object) -> CorruptDatabaseError:
    """Build the error for the corrupt database at `path`."""
    return CorruptDatabaseError(
        f"The database {path} is damaged ({cause}). "
        "Restore a backup, or import the forum into a new directory."
    )


def raise_if_corruption(path: Path, error: Exception) -> None:
    """Raise `CorruptDatabaseError` if the sqlite3 `error` shows that `path` is corrupt."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's own message quoted a corrupt schema
        raise make_corruption_error(path, "invalid schema") from error
    if get_result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        raise make_corruption_error(path, error) from error
    for message in CORRUPTION_MESSAGES:
        if str(error).startswith(message):
            # The rest of the message can quote a post.
            raise make_corruption_error(path, message) from error


def enable_wal(connection: Connection) -> None:
    """Switch to write-ahead logging, retrying for up to `BUSY_TIMEOUT_SECONDS`.

    When two connections switch a new file at once, SQLite fails one of them without waiting.
    """
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if get_result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(POLL_INTERVAL_SECONDS)


def copy_database(source_path: Path, target_path: Path) -> None:
    """Copy one committed state of a database while others may write to it, and verify the copy."""
    target_path.parent.mkdir(parents=True, exist_ok=True)
    with closing(connect(source_path)) as source, closing(connect(target_path)) as target:
        source.call_checked(source.backup, target)
        # The copy has the same pages, so any corruption is reported as the source's.
        target.path = source_path
        verify_database(target)


def verify_database(connection: Connection) -> None:
    """Read the whole database, and raise `CorruptDatabaseError` if any part is invalid."""
    (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if result != "ok":
        raise make_corruption_error(connection.path, result.splitlines()[-1])
    # integrity_check does not decode text, so read every row as well.
    query = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'"
    for (table,) in connection.execute(query).fetchall():
        for row in connection.execute(f'SELECT * FROM "{table}"'):
            if any(isinstance(value, str) and ZEROED_SECTOR in value for value in row):
                raise make_corruption_error(connection.path, f"zeroed text in table {table}")


class Connection(sqlite3.Connection):
    """A connection whose statements raise `CorruptDatabaseError` if the file is corrupt."""

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        super().__init__(path, timeout=timeout_seconds, isolation_level=None)
        self.path = path

    def execute(self, sql: str, parameters: Any = (), /) -> Cursor:
        return self._run_statement(Cursor(self).execute, sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> Cursor:
        return self._run_statement(Cursor(self).executemany, sql, parameters)

    def call_checked[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call a sqlite3 method, translating the errors that show corruption."""
        try:
            return function(*arguments)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise_if_corruption(self.path, error)
            raise

    def _run_statement(self, method: Callable[..., Cursor], sql: str, parameters: Any) -> Cursor:
        return self.call_checked(method, sql, parameters)


class Cursor(sqlite3.Cursor):
    """A cursor that also reports corruption in the rows after the first, which are read lazily."""

    connection: Connection

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # A generator costs less per row than an override of __next__.
        try:
            yield from iter(super().__next__, None)
        except sqlite3.DatabaseError as error:
            raise_if_corruption(self.connection.path, error)
            raise

    def fetchone(self) -> Any:
        return self.connection.call_checked(super().fetchone)

    def fetchmany(self, size: int | None = 1) -> list[Any]:
        return self.connection.call_checked(super().fetchmany, size)

    def fetchall(self) -> list[Any]:
        return self.connection.call_checked(super().fetchall)


class LockingConnection(Connection):
    """A connection that holds a file lock from its first write until the transaction ends.

    Automatic checkpoints run inside the commit, so the lock covers them too. The checkpoint on
    closing the last connection needs no lock, since SQLite holds an exclusive one. Reads take none.
    """

    def __init__(self, path: Path, timeout_seconds: float) -> None:
        super().__init__(path, timeout_seconds)
        self._write_lock = FileLock(f"{path.resolve()}-lock", thread_local=False)

    def __exit__(self, *exception_info: Any) -> Literal[False]:
        try:
            return super().__exit__(*exception_info)
        finally:
            self._release_write_lock()

    def commit(self) -> None:
        self.__exit__(None, None, None)

    def rollback(self) -> None:
        super().rollback()
        self._release_write_lock()

    def close(self) -> None:
        super().close()
        self._write_lock.release()

    def _run_statement(self, method: Callable[..., Cursor], sql: str, parameters: Any) -> Cursor:
        if not self._write_lock.is_locked and WRITE_STATEMENT.match(sql):
            (timeout_milliseconds,) = self.execute("PRAGMA busy_timeout").fetchone()
            try:
                self._write_lock.acquire(timeout_milliseconds / 1000, POLL_INTERVAL_SECONDS)
            except Timeout:
                return self._report_busy(sql)
        try:
            return super()._run_statement(method, sql, parameters)
        finally:
            self._release_write_lock()

    def _report_busy(self, sql: str) -> Cursor:
        """Report a lock timeout as SQLite does: in the result of a checkpoint, else by an error."""
        if CHECKPOINT_STATEMENT.match(sql):
            return self.execute("SELECT 1 AS busy, -1 AS log, -1 AS checkpointed")
        error = sqlite3.OperationalError("database is locked")
        error.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise error

    def _release_write_lock(self) -> None:
        if self._write_lock.is_locked and not self.in_transaction:
            self._write_lock.release()
