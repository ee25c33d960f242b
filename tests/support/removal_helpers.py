"""Inputs and inspection helpers for the tests of removals."""

import shutil
from contextlib import closing

from tests.support.synthetic_dumps import (
    build_answer_item,
    build_answer_row,
    build_question_row,
    build_thread_item,
    format_day,
    format_xml,
)
from threadwise.store import database, posts

SECRET = "hunterxyzzy"
ERASED_ID = "zq-4471"
RELEASED_MIGRATION_COUNT = 4
NEWER_THREAD = build_thread_item("99", created=format_day(900))
SECRET_THREAD = build_thread_item(
    body=f"Password {SECRET}",
    answers=[build_answer_item("2", body=f"Use {SECRET}"), build_answer_item("3", body="Reboot")],
)


def list_files_containing(directory, text):
    """Return the names of the files under `directory` whose bytes contain `text`."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return [path.name for path in paths if text.encode() in path.read_bytes()]


def list_answer_keys(forum):
    """Return the thread id and the answer id of every stored answer."""
    stored_threads = posts.iterate_threads(forum.directory.store)
    return [(post.id, item.id) for post in stored_threads for item in post.answers]


def build_merged_dumps():
    """Return a dump, and a later one in which answer 3 has moved and lost its author."""
    secret_answer = build_answer_row(3, 2, OwnerUserId=ERASED_ID, Body=SECRET)
    moved_answer = secret_answer | {"ParentId": 1, "OwnerUserId": None}
    old_dump = format_xml([build_question_row(1), build_question_row(2), secret_answer])
    new_dump = format_xml([build_question_row(1), moved_answer, build_question_row(40)])
    return old_dump, new_dump


def create_schema_4_forum(directory, statements):
    """Create a database with the released migrations, and run `statements` in it."""
    migration_directory = directory.with_name("migrations")
    migration_directory.mkdir()
    for path in sorted(database.MIGRATIONS_DIRECTORY.glob("*.sql"))[:RELEASED_MIGRATION_COUNT]:
        shutil.copy(path, migration_directory)
    directory.mkdir()
    with closing(database.Store(directory / "forum.sqlite", migration_directory)) as store:
        store.connection.executescript(statements)
