"""Migrations, transactions and concurrent access."""

import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from threadwise import Forum, sqlite
from threadwise.errors import BusyError, CorruptDatabaseError, ThreadwiseError
from threadwise.records import Thread
from threadwise.store import Store, database, mutations, posts

THREAD = Thread(id="1", title="Hops?", created=1.0)

# Migrates a database under a file size limit. With SIG_IGN the write fails as on a full disk. With
# SIG_DFL the process is killed in the middle of the write.
FILE_SIZE_LIMIT_SCRIPT = """
import resource, signal, sys
from pathlib import Path
from threadwise.store import Store
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
Store(Path(sys.argv[1]), Path(sys.argv[2]))
"""


@pytest.fixture(params=[False, True], ids=["fixed SQLite", "SQLite with WAL-reset bug"])
def connection_variant(request, monkeypatch):
    """Run the test with each of the two connection classes."""
    monkeypatch.setattr(sqlite, "has_wal_reset_bug", lambda version: request.param)


@pytest.fixture
def database_path(tmp_path):
    with closing(Store(tmp_path / "forum.sqlite")) as store:
        mutations.save_records(store, [THREAD])
    return store.path


def add_migration(tmp_path, script):
    """Return a copy of the migrations directory with `script` as one more migration."""
    directory = shutil.copytree(database.MIGRATIONS_DIRECTORY, tmp_path / "migrations")
    (directory / "999_next.sql").write_text(script)
    return directory


def read_threads(database_path):
    with closing(Store(database_path)) as store:
        return list(posts.iterate_threads(store))


def test_migration_preserves_rows_and_older_release_rejects_new_schema(database_path, tmp_path):
    migrations_directory = add_migration(tmp_path, "ALTER TABLE threads ADD views;\n")
    with closing(Store(database_path, migrations_directory)) as store:
        assert store.connection.execute("SELECT title, views FROM threads").fetchall() == [
            ("Hops?", None)
        ]
    with pytest.raises(ThreadwiseError, match="newer threadwise"):
        Store(database_path)


@pytest.mark.usefixtures("connection_variant")
def test_failed_migration_is_rolled_back(database_path, tmp_path):
    migrations_directory = add_migration(tmp_path, "DELETE FROM threads;\nDROP TABLE missing;\n")
    with pytest.raises(ThreadwiseError, match="no such table"):
        Store(database_path, migrations_directory)
    assert read_threads(database_path) == [THREAD]


@pytest.mark.parametrize("signal_handler", ["SIG_DFL", "SIG_IGN"], ids=["killed", "full disk"])
def test_interrupted_migration_is_rolled_back_and_can_be_retried(
    database_path, tmp_path, signal_handler
):
    script = "ALTER TABLE threads ADD padding;\nUPDATE threads SET padding = zeroblob(5e6);\n"
    migrations_directory = add_migration(tmp_path, script)
    arguments = [database_path, migrations_directory, signal_handler]
    command = [sys.executable, "-c", FILE_SIZE_LIMIT_SCRIPT, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if signal_handler == "SIG_DFL":
        assert process.returncode < 0
    else:
        assert "ThreadwiseError: Cannot use" in process.stderr
    assert read_threads(database_path) == [THREAD]
    with closing(Store(database_path, migrations_directory)) as store:
        assert store.connection.execute("SELECT length(padding) FROM threads").fetchall() == [
            (5e6,)
        ]


@pytest.mark.usefixtures("connection_variant")
def test_concurrent_writers_initialize_one_database(tmp_path):
    database_path = tmp_path / "new.sqlite"

    def save_thread(thread_id):
        with closing(Store(database_path)) as store:
            mutations.save_records(store, [Thread(id=thread_id, title="Hops?", created=1.0)])

    with ThreadPoolExecutor(4) as executor:
        with closing(sqlite3.connect(database_path)) as blocking_connection:
            blocking_connection.execute("BEGIN IMMEDIATE")
            results = executor.map(save_thread, "abcd")
            time.sleep(0.1)
        list(results)
    assert [thread.id for thread in read_threads(database_path)] == list("abcd")


def test_concurrent_forums_create_one_database(tmp_path):
    def save_thread(thread_id):
        with Forum(tmp_path / "forum") as forum:
            mutations.save_records(
                forum.directory.create_store(), [Thread(id=thread_id, title="Hops?", created=1.0)]
            )

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(save_thread, "abcd"))
    threads = read_threads(tmp_path / "forum" / "forum.sqlite")
    assert [thread.id for thread in threads] == list("abcd")


def test_non_database_file_raises_corruption_error(tmp_path):
    (tmp_path / "forum.sqlite").write_text("not a database, but long enough to have a header")
    with pytest.raises(CorruptDatabaseError, match="not a database"):
        Store(tmp_path / "forum.sqlite")


@pytest.mark.usefixtures("connection_variant")
def test_write_transaction_blocks_writers_but_not_readers(database_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_SECONDS", 0)
    with closing(Store(database_path)) as first_store, first_store.begin_write():
        mutations.remove_thread(first_store, "1")
        with closing(Store(database_path)) as second_store:
            assert posts.get_counts(second_store)["questions"] == 1
            with pytest.raises(BusyError, match="another process is writing"):
                mutations.save_records(second_store, [THREAD])


@pytest.mark.usefixtures("connection_variant")
def test_save_is_atomic(database_path):
    threads = [Thread(id="2", title="Malt?", created=2.0), Thread(id="3", title="No date")]
    with closing(Store(database_path)) as store:
        with pytest.raises(sqlite3.IntegrityError):
            mutations.save_records(store, threads)
        assert list(posts.iterate_threads(store)) == [THREAD]
