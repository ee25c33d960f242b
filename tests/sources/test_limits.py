"""Input that exceeds the documented limits, or that could take superlinear time or memory."""

import gzip
import json
import sqlite3
import subprocess
import sys

import pytest

from tests.support.synthetic_dumps import (
    build_answer_item,
    build_answer_row,
    build_question_row,
    build_thread_item,
    format_day,
    format_json_lines,
    format_xml,
    write_file,
)
from threadwise.errors import InputError
from threadwise.sources.limits import MAX_ROW_BYTES, MEGABYTE

RESOURCE_LIMITED_IMPORT_SCRIPT = """
import json, resource, sys
from pathlib import Path
import psutil
import threadwise.sources
from threadwise import Forum
from threadwise.errors import InputError

max_memory_bytes = psutil.Process().memory_info().data + 300 * 2**20
max_cpu_seconds = 30
resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
resource.setrlimit(resource.RLIMIT_CPU, (max_cpu_seconds, max_cpu_seconds))
for path in Path(sys.argv[1]).glob("*.in"):
    try:
        outcome = f"{Forum(path.with_suffix('')).import_(path).questions} imported"
    except InputError as error:
        outcome = str(error)
    print(json.dumps([path.stem, outcome]))
"""


def build_gzip_bomb(prefix):
    """Return a gzip file of a few MB that decompresses to `prefix` and 4 GB of line feeds."""
    return gzip.compress(prefix.encode()) + gzip.compress(b"\n" * MEGABYTE) * 4096


def build_dump_with_body(body):
    return format_xml([build_question_row(1, Body=body)])


def repeat_with_index(template, count):
    return "".join(map(template.format, range(count)))


def build_extreme_files():
    """Return each case's file content, and a substring of its expected outcome."""
    many_attributes = {f"a{index}": "" for index in range(200_000)}
    return {
        "empty lines": (
            build_gzip_bomb(format_json_lines(build_thread_item())),
            "200 times its size",
        ),
        "long line": ('{"title": "' + "a" * 17 * MEGABYTE, "limit of 16 MB"),
        "long cell": ('Id,Title\n1,"' + ("a" * 99 + "\n") * 200_000, "limit of 16 MB"),
        "long attribute": ('<posts><row Body="' + "a" * 17 * MEGABYTE, "limit"),
        "deep XML": ("<posts>" + "<a>" * MEGABYTE, "depth"),
        "deep JSON": ('{"a":' + "[" * MEGABYTE, "nested too deeply"),
        "empty answers": (
            '{"answers": [' + "{}," * 5 * MEGABYTE + "{}]}",
            "limit of 500,000 objects",
        ),
        "many XML attributes": (format_xml([many_attributes]), "nothing to import"),
        "many HTML attributes": (
            build_dump_with_body(f"<div {repeat_with_index('a{} ', 200_000)}>a"),
            "1 imported",
        ),
        "unclosed formatting tags": (
            build_dump_with_body(f"<p>{repeat_with_index('<b id={}>', 3000)}{'<p>a' * 6000}"),
            "1 imported",
        ),
        "combining characters": (
            build_dump_with_body("a" + "\u0301\u0316" * MEGABYTE),
            "1 imported",
        ),
        "unclosed link": (
            build_dump_with_body(f"<p><a href={'a' * 200_000}>{'<p>a' * 9000}"),
            "1 imported",
        ),
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_extreme_files_stay_within_memory_and_cpu_limits(tmp_path):
    cases = build_extreme_files()
    for name, (content, _) in cases.items():
        write_file(tmp_path / f"{name}.in", content)
    command = [sys.executable, "-c", RESOURCE_LIMITED_IMPORT_SCRIPT, tmp_path]

    process = subprocess.run(command, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    outcomes = dict(map(json.loads, process.stdout.splitlines()))
    for name, (_, expected_outcome) in cases.items():
        assert expected_outcome in outcomes[name], name


@pytest.mark.parametrize(
    ("build_content", "expected_message"),
    [
        (
            lambda text: format_xml([build_question_row(1), build_question_row(2, Body=text)]),
            "line 4: .*limit",
        ),
        (
            lambda text: format_json_lines({"title": "a"}, {"title": text}),
            "line 2: .*limit of 16 MB",
        ),
        (
            lambda text: 'Id,Title\n1,"' + text.replace("a" * 999, "a" * 999 + "\n"),
            "line 2: .*limit of 16 MB",
        ),
        (lambda _: "<posts>" + "<a>" * 100_000, "depth"),
    ],
    ids=["XML", "JSON", "CSV", "XML depth"],
)
def test_oversized_row_is_rejected(import_content, build_content, expected_message):
    oversized_text = "a" * (MAX_ROW_BYTES + MEGABYTE)
    with pytest.raises(InputError, match=expected_message):
        import_content(build_content(oversized_text))


def build_threads_with_same_answer_ids(count):
    answer_items = [build_answer_item("1"), build_answer_item("2")]
    return format_json_lines(
        *(build_thread_item(str(index), answers=answer_items) for index in range(count))
    )


def build_thread_with_accepted_answers(count):
    return format_json_lines(
        build_thread_item(
            answers=[build_answer_item(str(index), accepted=True) for index in range(count)]
        )
    )


@pytest.mark.parametrize(
    "build_content", [build_threads_with_same_answer_ids, build_thread_with_accepted_answers]
)
def test_reimport_cost_is_linear_in_file_size(import_content, monkeypatch, build_content):
    progress_events = []  # one for every 1,000 SQLite instructions
    original_connect = sqlite3.connect

    def connect_with_counter(*arguments, **options):
        connection = original_connect(*arguments, **options)
        connection.set_progress_handler(lambda: progress_events.append(1), 1000)
        return connection

    def measure_reimport_cost(count):
        import_content(build_content(count), "threads.jsonl")
        progress_events.clear()
        import_content(build_content(count) * 2, "threads.jsonl")
        return len(progress_events)

    monkeypatch.setattr(sqlite3, "connect", connect_with_counter)
    base_cost = measure_reimport_cost(100)
    assert measure_reimport_cost(400) < 5 * base_cost


def test_dump_with_too_many_duplicate_answer_ids_is_rejected(forum, import_content):
    def build_dump(question_count):
        rows = []
        for post_id in range(1, question_count + 1):
            rows += [
                build_question_row(post_id),
                build_answer_row(0, post_id, CreationDate=format_day(post_id)),
            ]
        return format_xml(rows)

    expected_message = r"Posts\.xml: more than the limit of 10 different answers"
    with pytest.raises(InputError, match=expected_message):
        import_content(build_dump(11))
    assert not forum.directory.exists
    assert import_content(build_dump(10)).answers == 10


def test_votes_stay_with_their_answer_when_threads_share_answer_ids(forum, import_content):
    def build_threads(**answer_fields):
        answer_items = [build_answer_item("1", **answer_fields)]
        return format_json_lines(
            *(build_thread_item(f"t{index}", answers=answer_items) for index in range(11))
        )

    vote_item = {"id": "v", "kind": "up", "created": format_day(9)}
    assert import_content(build_threads(votes=[vote_item]), "threads.jsonl").votes == 11
    vote_counts = [len(line["answers"][0]["votes"]) for line in forum.exports.iterate_lines()]
    assert vote_counts == [1] * 11
    assert import_content(build_threads(), "threads.jsonl").answers == 11
