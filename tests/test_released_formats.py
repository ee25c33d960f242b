"""Everything that a release stored still opens, with the results that the release gave.

These tests use only the command line, the HTTP API and documented Python names.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from typer.testing import CliRunner

from threadwise import Forum, ThreadwiseError
from threadwise.cli import app
from threadwise.sample import SAMPLE_PATH

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "release_0_1_0"
QUESTIONS_PATH = RELEASE_DIRECTORY / "questions.jsonl"
EXPECTED = json.loads((RELEASE_DIRECTORY / "expected.json").read_bytes())

# The output of an int8 ONNX model depends on the processor's instruction set.
INT8_RANKERS = {"default", "nearest-questions", "tcqr", "expertplm", "default+expertplm"}
INT8_TOLERANCE = {"rel": 0.1, "abs": 0.002}
FLOAT_TOLERANCE = {"rel": 1e-4, "abs": 1e-7}


@pytest.fixture
def forum_directory(tmp_path):
    return shutil.copytree(RELEASE_DIRECTORY / "forum", tmp_path / "forum")


def run_command(forum_directory, *arguments):
    """Run a command with `--json`, and return its parsed output lines."""
    command = [*map(str, arguments), "--forum", str(forum_directory), "--json"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def select_keys(actual, expected):
    """Return `actual` without the keys that were added after the release."""
    return {key: actual[key] for key in expected}


def export_threads(forum_directory):
    """Return the exported threads by id."""
    export_path = forum_directory.with_name("export.jsonl")
    with Forum(forum_directory) as forum:
        forum.export(export_path)
        return {thread.id: thread for thread in forum.read_threads(export_path)}


def assert_rankings_match(forum_directory, ranker):
    results = run_command(
        forum_directory, "route", "--threads", QUESTIONS_PATH, "--ranker", ranker, "--top", 20
    )
    tolerance = INT8_TOLERANCE if ranker in INT8_RANKERS else FLOAT_TOLERANCE
    for result, expected in zip(results, EXPECTED["rankings"][ranker], strict=True):
        probabilities = {expert["user"]: expert["probability"] for expert in result["experts"]}
        assert probabilities == pytest.approx(expected, **tolerance)


@pytest.mark.parametrize("command", ["status", "policy"])
def test_counts_and_policy_are_preserved(forum_directory, command):
    [result] = run_command(forum_directory, command)
    assert select_keys(result, EXPECTED[command]) == EXPECTED[command]


@pytest.mark.slow
@pytest.mark.parametrize("ranker", EXPECTED["rankings"])
def test_ranker_gives_released_probabilities(forum_directory, ranker):
    assert_rankings_match(forum_directory, ranker)


@pytest.mark.parametrize("ranker", ["default", "expertplm"])
def test_ranker_gives_released_probabilities_without_caches(forum_directory, ranker):
    shutil.rmtree(forum_directory / "cache")
    assert_rankings_match(forum_directory, ranker)


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        (["classify", "--threads", QUESTIONS_PATH], "question_probabilities"),
        (["check", "29"], "answer_probabilities"),
    ],
)
def test_learned_classifier_gives_released_probabilities(forum_directory, arguments, key):
    results = run_command(forum_directory, *arguments)
    assert [result["id"] for result in results] == list(EXPECTED[key])
    for result in results:
        expected = EXPECTED[key][result["id"]]
        assert result["probabilities"] == pytest.approx(expected, **INT8_TOLERANCE)


def test_preferences_are_preserved(forum_directory):
    for member, expected in EXPECTED["preferences"].items():
        [profile] = run_command(forum_directory, "member", member)
        assert select_keys(profile["preferences"], expected) == expected


def test_requests_and_feedback_are_preserved(forum_directory):
    [result] = run_command(forum_directory, "requests")
    for request, expected in zip(result["requests"], EXPECTED["requests"], strict=True):
        assert select_keys(request, expected) == expected


def test_acting_settings_are_preserved(forum_directory):
    [settings] = run_command(forum_directory, "acting")
    # Discourse refuses the saved method, `invite`, so it need not be preserved.
    expected = select_keys(EXPECTED["acting"], ["categories", "delay_hours", "live"])
    assert select_keys(settings, expected) == expected


@pytest.mark.slow
def test_saved_token_is_required_and_accepted(forum_directory):
    assert run_command(forum_directory, "token", "list") == [EXPECTED["tokens"]]
    command = [sys.executable, "-m", "threadwise", "serve", "--port", "0", "--workers", "0"]
    command += ["--forum", forum_directory]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            matches = (re.search(r"http://[\d.:]+", line) for line in server.stderr)
            base_url = next(filter(None, matches))[0]
            headers = {"Authorization": f"Bearer {EXPECTED['token_secret']}"}
            with httpx2.Client(base_url=base_url, timeout=60, trust_env=False) as client:
                assert client.get("/api/threads/1").status_code == 401
                assert client.get("/api/threads/1", headers=headers).status_code == 200
        finally:
            server.terminate()


def test_edits_deletions_and_labels_are_preserved(forum_directory):
    threads = export_threads(forum_directory)
    assert "117" not in threads
    assert [answer.id for answer in threads["1"].answers] == ["2"]
    assert threads["4"].answers[0].body == "[redacted]"
    assert threads["26"].label == "socializing"


def test_erased_member_stays_erased_after_reimport(forum_directory, tmp_path):
    # The additional thread makes this a new file, which cannot be skipped as already imported.
    answer = {"id": "901", "author": "colin", "created": "2025-11-08", "body": "Use a spoke key."}
    thread = {"id": "900", "title": "Loose spoke", "created": "2025-11-07", "answers": [answer]}
    source_path = tmp_path / SAMPLE_PATH.name
    source_path.write_bytes(SAMPLE_PATH.read_bytes() + json.dumps(thread).encode())
    run_command(forum_directory, "import", source_path)
    threads = export_threads(forum_directory)
    assert threads["900"].answers == []
    assert [answer.id for answer in threads["29"].answers] == ["30", "32"]
    assert [answer.id for answer in threads["53"].answers] == ["54"]


@pytest.mark.slow
def test_pretrained_checkpoint_can_be_finetuned(forum_directory):
    checkpoint = str(RELEASE_DIRECTORY / "pretrained")
    settings = {"checkpoint": checkpoint, "frozen": "0", "steps": "2", "tokens": "48"}
    with Forum(forum_directory) as forum:
        # The checkpoint records which answers it was pre-trained on.
        with pytest.raises(ThreadwiseError, match="pre-trained on"):
            forum.train("expertplm", settings=settings, until="2025-07-01")
        assert forum.train("expertplm", settings=settings)["saved"]
        assert len(forum.route("Squealing brakes", ranker="expertplm").experts) == 5
