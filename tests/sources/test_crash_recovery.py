"""An import is atomic when its process is killed, the disk fills, or another writer runs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.synthetic_dumps import (
    POST_ROWS,
    build_answer_row,
    build_question_row,
    export_threads,
    format_xml,
    write_dump,
    write_file,
)
from threadwise import Forum, Thread
from threadwise.store import mutations

KILLED_IMPORT_SCRIPT = """
import os, sys
from threadwise import Forum

forum_directory, source, fatal_stage = sys.argv[1:]

def exit_during_stage(stage, completed_count, total_count):
    if stage.startswith(fatal_stage) and completed_count >= 3:
        os._exit(9)

Forum(forum_directory).import_(source, progress=exit_during_stage)
"""
FILE_SIZE_LIMITED_CLI_SCRIPT = """
import resource, sys
from threadwise.cli import main

max_file_bytes = int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
main()
"""
MANY_POSTS = [
    *POST_ROWS,
    *(build_question_row(post_id, Body="word " * 400) for post_id in range(100, 600)),
]


def create_store_with_thread(forum, thread_id):
    stored_thread = Thread(id=thread_id, title="Hops?", created=1.0)
    mutations.save_records(forum.directory.create_store(), [stored_thread])


@pytest.mark.parametrize("stage", ["Reading", "Saving"])
@pytest.mark.parametrize("is_first_import", [True, False])
def test_killed_import_leaves_forum_unchanged(forum, tmp_path, stage, is_first_import):
    expected_threads = None
    if not is_first_import:
        forum.import_(write_dump(tmp_path / "old"))
        expected_threads = export_threads(forum)
    source = write_dump(tmp_path / "new", MANY_POSTS)

    process = subprocess.run(
        [sys.executable, "-c", KILLED_IMPORT_SCRIPT, forum.path, source, stage]
    )

    assert process.returncode == 9
    actual_threads = export_threads(forum) if forum.directory.exists else None
    assert actual_threads == expected_threads
    assert forum.import_(source).questions == 502
    assert not forum.directory.cache_directory.exists()


@pytest.mark.parametrize(
    ("database_name", "max_file_bytes"), [("staging.sqlite", 300_000), ("forum.sqlite", 2_000_000)]
)
def test_full_disk_is_reported_without_data_loss(
    forum, import_content, tmp_path, database_name, max_file_bytes
):
    # Changing a title rewrites the whole row, so the merge needs more space than staging does.
    post_ids = range(600, 900)
    import_content(
        format_xml(build_question_row(post_id, Body="word " * 1000) for post_id in post_ids)
    )
    expected_threads = export_threads(forum)
    retitled_posts = [build_question_row(post_id, Title="New", Body=None) for post_id in post_ids]
    source = write_file(tmp_path / "Posts.xml", format_xml(MANY_POSTS + retitled_posts))
    command = [sys.executable, "-c", FILE_SIZE_LIMITED_CLI_SCRIPT, str(max_file_bytes)]

    process = subprocess.run(
        [*command, "import", source, "--forum", forum.path], capture_output=True, text=True
    )

    assert process.returncode == 1
    assert f"{database_name}: disk" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
    assert export_threads(forum) == expected_threads


def test_concurrent_imports_are_all_stored(forum, tmp_path):
    def import_question(post_id):
        rows = [build_question_row(post_id), build_answer_row(post_id + 50, post_id)]
        with Forum(forum.path) as other_forum:
            other_forum.import_(write_file(tmp_path / f"{post_id}.xml", format_xml(rows)))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(import_question, range(1, 9)))

    status = forum.status()
    assert (status["questions"], status["answers"]) == (8, 8)


@pytest.mark.parametrize("creation_stage", ["Reading", "Saving"])
def test_first_import_keeps_store_that_is_created_concurrently(forum, tmp_path, creation_stage):
    def create_store_during_stage(stage, *_):
        if stage.startswith(creation_stage) and not forum.directory.exists:
            with Forum(forum.path) as other_forum:
                create_store_with_thread(other_forum, "live")

    result = forum.import_(write_dump(tmp_path / "dump"), progress=create_store_during_stage)

    assert result.questions == 3


def test_stale_write_ahead_log_does_not_corrupt_new_database(forum, tmp_path):
    log_path = forum.path / "forum.sqlite-wal"
    with Forum(forum.path) as earlier_forum:
        create_store_with_thread(earlier_forum, "old")
        log_content = log_path.read_bytes()
    (forum.path / "forum.sqlite").unlink()
    write_file(log_path, log_content)

    forum.import_(write_dump(tmp_path / "dump"))

    assert [line["id"] for line in export_threads(forum)] == ["1", "14"]
