"""Parallel parsing of a dump has the same result as sequential parsing."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import Mock

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.synthetic_dumps import (
    BEER_SITE,
    build_answer_row,
    build_question_row,
    export_threads,
    format_day,
    format_xml,
    write_file,
)
from threadwise import Forum
from threadwise.errors import InputError, ThreadwiseError
from threadwise.sources import iterate_files, worker_pool, xml_reader
from threadwise.sources.stackexchange import parallel

# Each iteration adds a question, its accepted answer, and a tag wiki, which is skipped.
ROWS = []
for post_id in range(1, 120, 3):
    ROWS += [
        build_question_row(
            post_id,
            AcceptedAnswerId=post_id + 1,
            Title=f"Café {post_id}",
            LastActivityDate=format_day(500 - post_id),
        ),
        build_answer_row(post_id + 1, post_id, OwnerUserId=post_id % 7),
        build_question_row(post_id + 2, PostTypeId=4),
    ]
POSTS_XML = format_xml(ROWS)
MIDDLE_ROW = '  <row Id="61"'
LATER_ROW = '  <row Id="91"'

ONE_ROW_PER_LINE_DUMPS = {
    "default": POSTS_XML,
    "BOM and CRLF": "\ufeff" + POSTS_XML.replace("\n", "\r\n") + "\r\n",
    "Latin-1": POSTS_XML.replace("utf-8", "iso-8859-1").encode("latin-1"),
    "forbidden characters": POSTS_XML.replace("Body 61", "Body&#x1;\x02 61"),
    "row longer than a partition": POSTS_XML.replace("Body 61", "word " * 900),
}
UNPARTITIONABLE_DUMPS = {
    "rows in a comment": POSTS_XML.replace(MIDDLE_ROW, f"<!--{MIDDLE_ROW}").replace(
        LATER_ROW, f"-->{LATER_ROW}"
    ),
    "multi-line rows": POSTS_XML.replace(" Body=", "\n Body="),
    "UTF-16": POSTS_XML.replace("utf-8", "utf-16").encode("utf-16"),
    "duplicate attribute": POSTS_XML.replace(MIDDLE_ROW, f'{MIDDLE_ROW} Id="2"'),
    "invalid date": POSTS_XML.replace(format_day(61), "soon"),
    "truncated": POSTS_XML.removesuffix("</posts>"),
    "two documents": POSTS_XML + "\n" + POSTS_XML,
}

# It has no `__main__` guard, and kills itself after printing the ids of its child processes.
UNGUARDED_SCRIPT = """
import os, psutil, sys
from threadwise import Forum
from threadwise.sources import worker_pool
from threadwise.sources.stackexchange import parallel

parallel.PARTITION_BYTES = 100_000
worker_pool.get_worker_count = lambda: 2
print("started", flush=True)

def exit_while_reading(stage, completed_bytes, total_bytes):
    if completed_bytes > 200_000:
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        os._exit(9)

Forum(sys.argv[1]).import_(sys.argv[2], progress=exit_while_reading)
"""


@dataclass
class ImportComparison:
    sequential_outcome: object
    parallel_outcome: object
    used_sequential_reader: bool  # during the parallel import


def get_import_outcome(source, forum_directory):
    """Return the import's result and the forum's threads, or else the error message."""
    with Forum(forum_directory) as forum:
        try:
            return forum.import_(source, site=BEER_SITE), export_threads(forum)
        except InputError as error:
            return str(error)


def enable_parallel_import(monkeypatch):
    monkeypatch.setattr(parallel, "PARTITION_BYTES", 700)
    monkeypatch.setattr(worker_pool, "get_worker_count", lambda: 2)


def compare_imports(content, tmp_path, monkeypatch):
    source = write_file(tmp_path / "Posts.xml", content)
    sequential_outcome = get_import_outcome(source, tmp_path / "sequential")
    enable_parallel_import(monkeypatch)
    reader_spy = Mock(wraps=xml_reader.iterate_elements)
    monkeypatch.setattr(xml_reader, "iterate_elements", reader_spy)
    parallel_outcome = get_import_outcome(source, tmp_path / "parallel")
    return ImportComparison(sequential_outcome, parallel_outcome, reader_spy.called)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ONE_ROW_PER_LINE_DUMPS)
def test_parallel_import_matches_sequential_import(tmp_path, monkeypatch, variant):
    comparison = compare_imports(ONE_ROW_PER_LINE_DUMPS[variant], tmp_path, monkeypatch)
    assert comparison.parallel_outcome == comparison.sequential_outcome
    result, _ = comparison.parallel_outcome
    assert (result.questions, result.accepted) == (40, 40)
    assert not comparison.used_sequential_reader


@pytest.mark.slow
@pytest.mark.parametrize("variant", UNPARTITIONABLE_DUMPS)
def test_sequential_reader_continues_after_invalid_partition(tmp_path, monkeypatch, variant):
    comparison = compare_imports(UNPARTITIONABLE_DUMPS[variant], tmp_path, monkeypatch)
    assert comparison.parallel_outcome == comparison.sequential_outcome
    assert comparison.used_sequential_reader


@given(partition_bytes=st.integers(60, 3000))
def test_partitions_of_any_size_contain_each_row_once(tmp_path_factory, partition_bytes):
    source = write_file(tmp_path_factory.mktemp("partitions") / "Posts.xml", POSTS_XML + "\n")
    (file,) = iterate_files(source)
    row_ids = []
    for offset in range(0, len(POSTS_XML.encode()), partition_bytes):
        fragment = parallel.read_fragment(file, "posts", offset, offset + partition_bytes)
        row_ids += [row.get("Id") for row in fragment]
    assert row_ids == [str(row["Id"]) for row in ROWS]


def test_worker_crash_fails_import(forum, import_content, monkeypatch):
    enable_parallel_import(monkeypatch)
    monkeypatch.setattr(worker_pool, "WORKER_ARGUMENTS", ("-c", "raise SystemExit(9)"))
    with pytest.raises(ThreadwiseError, match=r"ended unexpectedly \(exit status 9\)"):
        import_content(POSTS_XML)
    assert not forum.path.exists()


def test_worker_start_failure_fails_import(import_content, monkeypatch):
    enable_parallel_import(monkeypatch)
    monkeypatch.setattr(sys, "executable", "missing")
    with pytest.raises(ThreadwiseError, match="Cannot start a worker process"):
        import_content(POSTS_XML)


def test_worker_exception_is_reported_with_its_traceback(capfd):
    with pytest.raises(ThreadwiseError, match="exit status 1"):
        list(worker_pool.map_in_workers(int, ["1", "x"]))
    assert "ValueError: invalid literal" in capfd.readouterr().err


@pytest.mark.slow
def test_unguarded_script_runs_once_and_its_workers_exit_when_it_is_killed(tmp_path):
    rows = [build_question_row(post_id, Body="word " * 400) for post_id in range(1, 900)]
    source = write_file(tmp_path / "Posts.xml", format_xml(rows))
    script = write_file(tmp_path / "script.py", UNGUARDED_SCRIPT)
    command = [sys.executable, script, tmp_path / "forum", source]

    process = subprocess.run(command, capture_output=True, text=True, timeout=60)

    first_line, child_line = process.stdout.splitlines()
    assert first_line == "started"
    child_pids = set(map(int, child_line.split()))
    assert len(child_pids) == 2
    children = [child for child in psutil.process_iter() if child.pid in child_pids]
    assert all(has_exited(child) for child in children)


def has_exited(process, timeout_seconds=5):
    """Wait for `process` to exit. A zombie counts, since a container may never reap an orphan."""
    deadline = time.monotonic() + timeout_seconds
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True
