"""Measures the latency and peak memory of each feature and interface, with one table per forum.

Python and HTTP cells are medians of repeated calls, with a slow first call in parentheses. Each
Python cell is measured in a new process. The command line starts a new process for each call.
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import quote, urlencode

from benchmarks import importing
from benchmarks.forums import BEER, GIS, URHO3D, PublicForum
from benchmarks.routing_speed import compare_latencies, open_trained_gis, read_test_questions
from benchmarks.serving import Client, measure_rss_megabytes, run_server
from benchmarks.synthetic_forums import SyntheticForum
from benchmarks.tables import print_header, print_row
from benchmarks.timing import measure_command, measure_seconds, run_in_subprocess
from tests.support.fake_discourse import API_KEY, FakeDiscourse
from threadwise import Answer, Forum, Thread
from threadwise.connectors import discourse

type ForumSource = PublicForum | SyntheticForum

FORUMS: dict[str, ForumSource] = {
    "beer": BEER,
    "urho3d": URHO3D,
    "gis": GIS,
    "100k": SyntheticForum(100_000),
    "400k": SyntheticForum(400_000),
    "1m": SyntheticForum(1_000_000),
}
CALL_COUNT = 9
MAX_COMMAND_COUNT = 3
EDIT_COUNT = 3
ANSWER_STRIDE = 10  # The calls use the thread of every tenth of the newest answers.
SLOW_FIRST_CALL_SECONDS = 1  # A first call is shown if it exceeds the median by this much.
# About half of the test questions are solved, so `evaluate` replays about 300.
TEST_QUESTION_COUNT = 600
MAX_TEST_FRACTION = 0.1
COMPARISON_QUESTION_COUNT = 300
SYNC_TOPIC_COUNT = 300
SYNC_START_TIME = 1.6e9
SYNC_REQUESTS_PER_MINUTE = 10**6  # High enough that the rate limit never applies.


class HttpRequest(NamedTuple):
    """The arguments of one request to the server."""

    method: str
    path: str
    body: dict[str, str] | None = None


@dataclass(frozen=True)
class Feature:
    """How to use a feature on a stored thread. A field is None if its interface is not measured."""

    call_python: Callable[[Forum, Thread], object] | None = None
    build_command: Callable[[Thread], Sequence[object]] | None = None
    build_request: Callable[[Thread], HttpRequest] | None = None
    call_count: int = CALL_COUNT


def create_page_feature(build_path: Callable[[Thread], str]) -> Feature:
    return Feature(build_request=lambda thread: HttpRequest("GET", build_path(thread)))


def build_features(output_directory: Path, test_fraction: float) -> dict[str, Feature]:
    """Return the features by table row, in the order of measurement."""
    return {
        "route": Feature(
            lambda forum, thread: forum.route(thread.title),
            lambda thread: ["route", "--", thread.title],
            lambda thread: HttpRequest("POST", "/api/route", {"title": thread.title}),
        ),
        "classify": Feature(
            lambda forum, thread: forum.classify(thread.title),
            lambda thread: ["classify", "--", thread.title],
            lambda thread: HttpRequest("POST", "/api/classify", {"title": thread.title}),
        ),
        "check": Feature(
            lambda forum, thread: forum.check(thread.id),
            lambda thread: ["check", thread.id],
            lambda thread: HttpRequest("POST", "/api/check", {"id": thread.id}),
        ),
        "evaluate": Feature(
            lambda forum, _: forum.evaluate(["recent-words"], test_share=test_fraction),
            lambda _: ["evaluate", "--ranker", "recent-words", "--test-share", test_fraction],
            call_count=1,
        ),
        "export": Feature(
            lambda forum, _: forum.export(output_directory / "python.jsonl"),
            lambda _: ["export", output_directory / "cli.jsonl"],
            call_count=1,
        ),
        "Ask page": create_page_feature(lambda thread: "/?" + urlencode({"title": thread.title})),
        "Waiting page": create_page_feature(lambda _: "/waiting"),
        "Members page": create_page_feature(lambda _: "/members"),
        "Member page": create_page_feature(
            lambda thread: f"/members/{quote(get_answerer_id(thread))}"
        ),
        "Overview page": create_page_feature(lambda _: "/overview"),
        # This is last, because on a synthetic forum it starts a review in the background.
        "Review page": create_page_feature(lambda _: "/review"),
    }


def get_answerer_id(thread: Thread) -> str:
    """Return the author of the first answer of `thread` that has one."""
    return next(answer.author for answer in thread.answers if answer.author)


def format_duration(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def format_cell(duration_text: str, peak_megabytes: float) -> str:
    return f"{duration_text}, {peak_megabytes:.0f} MB"


def measure_calls(function: Callable[[Thread], object], threads: Sequence[Thread]) -> str:
    """Call `function` on each of `threads`, and format the median time and a slow first call."""
    durations = [measure_seconds(function, thread) for thread in threads]
    median_seconds = median(durations)
    if durations[0] > median_seconds + SLOW_FIRST_CALL_SECONDS:
        return f"{format_duration(median_seconds)} ({format_duration(durations[0])})"
    return format_duration(median_seconds)


def measure_python_calls(
    forum_directory: Path, feature_name: str, test_fraction: float, threads: Sequence[Thread]
) -> str:
    """Measure a feature's Python call. It takes a name, because a lambda cannot be pickled."""
    feature = build_features(forum_directory, test_fraction)[feature_name]
    assert feature.call_python is not None
    with Forum(forum_directory) as forum:
        return measure_calls(partial(feature.call_python, forum), threads)


def measure_commands(forum_directory: Path, *commands: Sequence[object]) -> str:
    """Run each of `commands`, and format the median time and the median peak memory."""
    measurements = [
        measure_command(command_name, "--forum", forum_directory, *arguments)
        for command_name, *arguments in commands
    ]
    durations, peak_megabytes = zip(*measurements, strict=True)
    return format_cell(format_duration(median(durations)), median(peak_megabytes))


def measure_requests(
    client: Client, build_request: Callable[[Thread], HttpRequest], threads: Sequence[Thread]
) -> str:
    """Send one request per thread, and exit if any fails."""

    def send_request(thread: Thread) -> None:
        request = build_request(thread)
        if not client.send_request(*request):
            raise SystemExit(f"{request.method} {request.path} failed")

    return measure_calls(send_request, threads)


def measure_indexing(source: ForumSource, forum_directory: Path) -> str:
    """Build the routing index. For a public forum, this includes encoding the questions."""
    with Forum(forum_directory) as forum:
        if isinstance(source, SyntheticForum):
            return format_duration(measure_seconds(source.build_index, forum))
        return format_duration(measure_seconds(forum.indexes.get_current))


def measure_setup(source: ForumSource, forum_directory: Path) -> None:
    """Import, index and train the forum, and print a row for each stage."""
    print_row("import", "", measure_commands(forum_directory, ["import", *source.files]), "")
    index_cell = format_cell(*run_in_subprocess(measure_indexing, source, forum_directory))
    print_row("index", index_cell, "", "")
    print_row("train", "", measure_commands(forum_directory, ["train"]), "")
    if isinstance(source, PublicForum):
        print_row("check, whole forum", "", measure_commands(forum_directory, ["check"]), "")


def measure_features(forum: Forum, client: Client, all_threads: Sequence[Thread]) -> None:
    """Print a row for each feature."""
    thread_count = forum.indexes.get_current().thread_count
    test_fraction = min(MAX_TEST_FRACTION, TEST_QUESTION_COUNT / thread_count)
    for name, feature in build_features(forum.path, test_fraction).items():
        threads = all_threads[: feature.call_count]
        python_cell = command_cell = http_cell = ""
        if feature.call_python:
            python_cell = format_cell(
                *run_in_subprocess(measure_python_calls, forum.path, name, test_fraction, threads)
            )
        if feature.build_command:
            commands = map(feature.build_command, threads[:MAX_COMMAND_COUNT])
            command_cell = measure_commands(forum.path, *commands)
        if feature.build_request:
            http_cell = measure_requests(client, feature.build_request, threads)
        print_row(name, python_cell, command_cell, http_cell)


def measure_updates(forum: Forum, threads: Sequence[Thread]) -> None:
    """Print the time to store a change and to apply it to the index."""
    timestamps = itertools.count(forum.indexes.get_current().latest_post_time + 1)

    def add_answer(thread: Thread) -> None:
        answer = Answer(author=get_answerer_id(thread), created=next(timestamps), body="Try.")
        forum.posts.add_answer(thread.id, answer)
        forum.indexes.get_current()

    def edit_title(thread: Thread) -> None:
        forum.posts.edit_thread(thread.id, title=f"Solved: {thread.title}")
        forum.indexes.get_current()

    print_row("a new answer", measure_calls(add_answer, threads), "", "")
    print_row("an edit", measure_calls(edit_title, threads[:EDIT_COUNT]), "", "")


def compare_with_gis(forum: Forum) -> None:
    """Print the routing latency of `forum` relative to that of Gis."""
    with open_trained_gis() as gis:
        questions = read_test_questions(gis, COMPARISON_QUESTION_COUNT)
        forum_milliseconds, gis_milliseconds = compare_latencies(
            questions, forum.routing.route_thread, gis.routing.route_thread
        )
    print(
        f"route: {forum_milliseconds:.1f} ms; Gis in the same run: {gis_milliseconds:.1f} ms; "
        f"ratio {forum_milliseconds / gis_milliseconds:.1f}\n"
    )


def measure_forum(source: ForumSource, forum: Forum) -> None:
    """Import `source` into the empty `forum`, and print its table."""
    print_header(source.name, "Python", "Command line", "HTTP")
    measure_setup(source, forum.path)
    history = forum.indexes.get_current()
    thread_rows = history.answers.thread_row[-ANSWER_STRIDE * CALL_COUNT :: ANSWER_STRIDE]
    threads = history.read_threads(thread_rows, with_answers=True)
    with run_server(forum, "") as (server, client):
        measure_features(forum, client, threads)
        server_megabytes = measure_rss_megabytes(server)
    measure_updates(forum, threads)
    print(f"\nServer memory at the end: {server_megabytes} MB")
    if isinstance(source, SyntheticForum):
        compare_with_gis(forum)


def measure_sync(forum_directory: Path) -> None:
    """Print the time of a first and a second sync from a fake Discourse server on loopback."""
    os.environ[discourse.API_KEY_VARIABLE] = API_KEY
    os.environ[discourse.API_USERNAME_VARIABLE] = "helper"
    with FakeDiscourse() as site:
        for index in range(SYNC_TOPIC_COUNT):
            topic_id = site.create_topic(f"Topic {index}", created_at=SYNC_START_TIME + index)
            site.create_post(topic_id, "bob", "Try this.")
        command = ["sync", site.url, "--per-minute", SYNC_REQUESTS_PER_MINUTE]
        first_cell = measure_commands(forum_directory, command)
        second_cell = measure_commands(forum_directory, command)
    print(f"sync of {SYNC_TOPIC_COUNT} topics: {first_cell}; again: {second_cell}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    part_names = [*FORUMS, "formats", "sync"]
    parser.add_argument("parts", nargs="*", choices=part_names, help="default: all")
    for part_name in parser.parse_args().parts or part_names:
        with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
            if part_name == "formats":
                importing.measure()
            elif part_name == "sync":
                measure_sync(forum.path)
            else:
                measure_forum(FORUMS[part_name], forum)


if __name__ == "__main__":
    main()
