"""Corruption reporting in cursors, and the protection against SQLite's WAL-reset bug."""

import sqlite3
from contextlib import closing

import pytest
from filelock import FileLock, Timeout

from tests.support import corruption
from threadwise import Forum, Thread, sqlite
from threadwise.errors import CorruptDatabaseError
from threadwise.sample import SAMPLE_PATH


@pytest.fixture
def database_path(tmp_path):
    path = tmp_path / "test.sqlite"
    with closing(sqlite.connect(path)) as connection:
        sqlite.enable_wal(connection)
        connection.execute("CREATE TABLE posts (body TEXT)")
        connection.executemany("INSERT INTO posts VALUES (?)", [["first"], ["private text"]])
    return path


@pytest.fixture
def affected_version(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 45, 1))


def is_write_locked(database_path):
    try:
        with FileLock(f"{database_path}-lock", blocking=False):
            return False
    except Timeout:
        return True


def has_active_writer(database_path):
    with closing(sqlite3.connect(database_path, timeout=0)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
            return False
        except sqlite3.OperationalError:
            return True


@pytest.mark.parametrize(
    "read_rows",
    [
        list,
        lambda cursor: cursor.fetchall(),
        lambda cursor: cursor.fetchmany(2),
        lambda cursor: [cursor.fetchone(), cursor.fetchone()],
    ],
)
def test_corrupt_later_row_raises_error_that_does_not_quote_it(database_path, read_rows):
    corruption.replace_bytes(database_path, b"private text", b"private\xfftext")
    with closing(sqlite.connect(database_path)) as connection:
        cursor = connection.execute("SELECT body FROM posts")
        with pytest.raises(CorruptDatabaseError, match="is damaged") as raised:
            read_rows(cursor)
    assert "private" not in str(raised.value)


def test_copy_reports_invalid_text_against_source(database_path, tmp_path):
    sqlite.copy_database(database_path, tmp_path / "first.sqlite")
    corruption.replace_bytes(database_path, b"private text", b"private\xfftext")
    with pytest.raises(CorruptDatabaseError, match=str(database_path)):
        sqlite.copy_database(database_path, tmp_path / "second.sqlite")


def test_affected_versions_exclude_fix_and_backports():
    affected_versions = [(3, 42, 0), (3, 44, 5), (3, 45, 1), (3, 50, 6), (3, 51, 0), (3, 51, 2)]
    fixed_versions = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]
    assert all(map(sqlite.has_wal_reset_bug, affected_versions))
    assert not any(map(sqlite.has_wal_reset_bug, fixed_versions))


@pytest.mark.usefixtures("affected_version")
def test_checkpoint_does_not_run_during_write_transaction(database_path):
    with (
        closing(sqlite.connect(database_path)) as writer,
        closing(sqlite.connect(database_path)) as checkpointer,
    ):
        checkpointer.execute("PRAGMA busy_timeout = 0")
        # SQLite alone lets a passive checkpoint run beside a writer, which is the race.
        checkpoint_statement = "PRAGMA wal_checkpoint(PASSIVE)"
        with writer:
            writer.execute("BEGIN IMMEDIATE")
            assert checkpointer.execute(checkpoint_statement).fetchone() == (1, -1, -1)
        assert checkpointer.execute(checkpoint_statement).fetchone()[0] == 0


@pytest.mark.usefixtures("affected_version")
def test_every_forum_write_and_checkpoint_holds_the_lock(tmp_path):
    with Forum(tmp_path / "forum") as forum:
        forum.import_(SAMPLE_PATH)
        connection = forum.directory.store.connection
        lock_states = []

        def record_lock_state(statement):
            is_write_commit = statement == "COMMIT" and has_active_writer(
                forum.directory.store.path
            )
            if is_write_commit or "wal_checkpoint" in statement:
                lock_states.append(is_write_locked(forum.directory.store.path))

        connection.set_trace_callback(record_lock_state)
        forum.posts.add_thread(Thread(id="new", title="Which pump?"))
        forum.posts.remove_thread("new")
        forum.erasure.erase_member(forum.members.search_members()[0].user)
        assert len(lock_states) >= 4
        assert all(lock_states)
        assert not is_write_locked(forum.directory.store.path)
