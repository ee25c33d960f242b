"""Test settings, and the fixtures that every test package can use."""

import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from threadwise import Forum
from threadwise.cli import main

# A GPU generates different random numbers, and the expected values were computed on a CPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

DEFAULT_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The directory of real forums and labelled data sets. Skips the test if it is missing."""
    directory = Path(os.environ.get("THREADWISE_DATA") or DEFAULT_DATA_DIRECTORY)
    if not directory.is_dir():
        pytest.skip(f"no real data in {directory}; set THREADWISE_DATA")
    return directory.resolve()


@pytest.fixture
def forum(tmp_path):
    """An empty forum, whose directory does not exist until the first write."""
    with Forum(tmp_path / "forum") as empty_forum:
        yield empty_forum


@pytest.fixture
def cli(tmp_path):
    """A function that runs a command in this process, and returns a `CompletedProcess`.

    The working directory is `tmp_path`, and the forum is `tmp_path / "forum"`. The function asserts
    that the exit status equals `status`. Other keyword arguments are environment variables.
    """

    def run_command(*arguments, status=0, **environment):
        arguments = [str(argument) for argument in arguments]
        environment = {"THREADWISE_FORUM": str(tmp_path / "forum")} | environment
        with chdir(tmp_path), CliRunner().isolation(env=environment) as (stdout, stderr, _):
            with pytest.raises(SystemExit) as exit_info:
                main(arguments)
            sys.stdout.flush()
            sys.stderr.flush()
            result = subprocess.CompletedProcess(
                arguments,
                returncode=exit_info.value.code,
                stdout=stdout.getvalue().decode(),
                stderr=stderr.getvalue().decode(),
            )
        assert_exit_status(result, status)
        return result

    return run_command


@pytest.fixture
def cli_process(tmp_path):
    """Like `cli`, but each command starts a new interpreter.

    Use it for what a process reads at start-up, such as the locale or `PYTHONHASHSEED`.
    """

    def run_command(*arguments, status=0, **environment):
        result = subprocess.run(
            [sys.executable, "-m", "threadwise", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"THREADWISE_FORUM": str(tmp_path / "forum")} | environment,
            capture_output=True,
            text=True,
        )
        assert_exit_status(result, status)
        return result

    return run_command


def assert_exit_status(result, expected_status):
    assert result.returncode == expected_status, result.stderr
    assert "Traceback" not in result.stderr
