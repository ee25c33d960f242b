import json

import pytest
from typer.testing import CliRunner

from tests.support.checking import VISA_QUESTION, WARRANTY_QUESTION, build_answer, build_thread
from threadwise.cli import app


@pytest.fixture
def write_json_lines(tmp_path):
    """A function that writes its arguments to a JSON Lines file and returns the path."""

    def write_records(*records, filename="threads.jsonl"):
        path = tmp_path / filename
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write_records


@pytest.fixture
def write_label_table(tmp_path):
    """A function that writes its argument to a CSV file and returns the path."""

    def write_text(text):
        path = tmp_path / "labels.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write_text


@pytest.fixture
def run_command(forum):
    """A function that runs a CLI command on `forum` in this process and returns its stdout."""

    def run_arguments(*arguments):
        result = CliRunner().invoke(
            app,
            [str(argument) for argument in arguments],
            env={"THREADWISE_FORUM": str(forum.path)},
            catch_exceptions=False,
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    return run_arguments


@pytest.fixture
def visa_forum(forum, write_json_lines):
    """A forum where bob's answer (90 days) conflicts with three answers (30 days) in two threads.

    Thread "c" has similar phrasing but an unrelated subject.
    """
    disputed_thread = build_thread(
        "a",
        VISA_QUESTION,
        build_answer("ann", "A tourist visa is valid for 30 days."),
        build_answer("bob", "The tourist visa is valid for 90 days."),
        build_answer("cat", "A tourist visa is valid for one month from the day of entry."),
        build_answer("asker", "Thanks a lot, everyone!"),
    )
    related_thread = build_thread(
        "b",
        "Validity of the tourist visa",
        build_answer("dan", "Tourist visas are valid for 30 days."),
        day=5,
    )
    unrelated_thread = build_thread(
        "c", WARRANTY_QUESTION, build_answer("eve", "The warranty is valid for 60 days.")
    )
    forum.import_(write_json_lines(disputed_thread, related_thread, unrelated_thread))
    return forum
