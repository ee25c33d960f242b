"""The command line's commands, options, help and version."""

import tomllib
from pathlib import Path

import pytest
from typer.core import TyperArgument
from typer.main import get_command

from scripts.command_reference import iterate_commands
from threadwise.cli import app

# The output of `describe_parameters` for release 0.1.0. It must not be regenerated.
RELEASED_INTERFACE_PATH = Path(__file__).with_name("interface_0_1_0.txt")
PYPROJECT_PATH = Path(__file__).parents[2] / "pyproject.toml"
ROOT_COMMAND = get_command(app)
COMMANDS = dict(iterate_commands(ROOT_COMMAND, list(ROOT_COMMAND.commands)))


def describe_parameters(command_name, command):
    """Yield a line for each parameter, with every property that a calling script depends on."""
    argument_count = 0
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            argument_count += 1
            name = f"argument {argument_count}"
        else:
            name = "/".join([*parameter.opts, *parameter.secondary_opts])
        choices = parameter.type_descriptor.choices
        properties = {
            "type": "|".join(choices) if choices else parameter.bare_type(),
            "min": parameter.min,
            "max": parameter.max,
            "default": parameter.default,
            "required": parameter.required or None,
            "repeatable": parameter.multiple or parameter.nargs == -1 or None,
        }
        pairs = [f"{key}={value}" for key, value in properties.items() if value not in (None, "")]
        yield f"{command_name} {name}: {' '.join(pairs)}"


def test_every_released_command_and_option_is_unchanged():
    released_lines = set(RELEASED_INTERFACE_PATH.read_text("utf-8").splitlines())
    current_lines = {
        line for name, command in COMMANDS.items() for line in describe_parameters(name, command)
    }
    assert released_lines
    assert released_lines - current_lines == set()


def test_help_lists_every_command_once_with_research_last(cli):
    command_help = cli("--help").stdout.partition("Forum data:\n")[2]
    listed_names = [line.split()[0] for line in command_help.splitlines() if line[:2] == "  "]
    assert sorted(listed_names) == sorted(ROOT_COMMAND.commands)
    last_section = command_help.rpartition("\n\n")[2]
    assert last_section.startswith("Research:\n  pretrain")


@pytest.mark.parametrize("command_name", COMMANDS)
def test_every_parameter_has_help(command_name):
    command = COMMANDS[command_name]
    assert command.help
    assert [parameter.name for parameter in command.params if not parameter.help] == []


def test_version_option_prints_the_project_version(cli):
    version = tomllib.loads(PYPROJECT_PATH.read_text("utf-8"))["project"]["version"]
    assert cli("--version").stdout == f"threadwise {version}\n"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["route", "--threads", "new.jsonl", "--tag", "brakes"], "either a question's title"),
        (["classify", "Title", "--threads", "new.jsonl"], "either a question's title"),
        (["classify", "Title", "--cluster", "auto"], "--cluster requires --threads"),
        (["check", "1", "--threads", "new.jsonl"], "either a thread's id"),
        (["check", "--as-of", "2024-03-31"], "--as-of requires a thread's id"),
        (["check", "1", "--top", "3"], "--top is for the whole forum"),
        (["learn", "--reset", "--force"], "--reset cannot be combined"),
        (["member", "ada", "--away-until", "soon"], "--away-until takes a date"),
        (["orca", "questions", "--train", "train.xml"], "--dev FILE or --test FILE"),
    ],
)
def test_invalid_arguments_fail_before_any_file_is_created(
    cli, tmp_path, arguments, expected_message
):
    assert expected_message in cli(*arguments, status=1).stderr
    assert list(tmp_path.iterdir()) == []
