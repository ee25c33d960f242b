"""Generate docs/commands.md from the command line: `python -m scripts.command_reference`."""

from collections.abc import Iterator, Sequence
from inspect import cleandoc
from pathlib import Path

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption
from typer.main import get_command

from threadwise.cli import app
from threadwise.cli.sections import COMMAND_SECTIONS, list_section_commands

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "commands.md"
COMMON_OPTIONS = ("--forum", "--json")  # Described once, at the top of the page.
INTRODUCTION = """\
# Commands

`make docs` generates this page from the command line's help. `threadwise --version` prints the
installed version. A command exits with status 1 after an error, and with 2 for invalid usage."""

type Parameter = TyperArgument | TyperOption


def render_page() -> str:
    """Return the Markdown of the whole page, with the same sections as `--help`."""
    root_command = get_command(app)
    commands_by_section = {
        title: dict(iterate_commands(root_command, list_section_commands(title)))
        for title in COMMAND_SECTIONS
    }
    common_options = [
        parameter for parameter in root_command.commands["status"].params if _is_common(parameter)
    ]
    blocks = [
        INTRODUCTION,
        _render_index(commands_by_section),
        "These options have the same meaning for every command that accepts them:",
        _render_parameter_table(common_options),
    ]
    for title, commands in commands_by_section.items():
        blocks.append(f"## {title}")
        for name, command in commands.items():
            blocks += _render_command(name, command)
    return "\n\n".join(blocks) + "\n"


def iterate_commands(group: TyperGroup, names: Sequence[str]) -> Iterator[tuple[str, TyperCommand]]:
    """Yield the commands `names` of `group`. A nested group yields its subcommands instead."""
    for name in names:
        command = group.commands[name]
        if isinstance(command, TyperGroup):
            for subcommand_name, subcommand in iterate_commands(command, list(command.commands)):
                yield f"{name} {subcommand_name}", subcommand
        else:
            yield name, command


def _render_index(commands_by_section: dict[str, dict[str, TyperCommand]]) -> str:
    lines = ["| Purpose | Commands |", "|---|---|"]
    for title, commands in commands_by_section.items():
        links = ", ".join(f"[{name}](#{name.replace(' ', '-')})" for name in commands)
        lines.append(f"| {title} | {links} |")
    return "\n".join(lines)


def _render_command(name: str, command: TyperCommand) -> list[str]:
    """Return the Markdown blocks that describe one command."""
    usage = " ".join(["threadwise", name, *_list_usage_parts(command.params)])
    blocks = [f"### {name}", cleandoc(command.help), f"```text\n{usage}\n```"]
    own_parameters = [parameter for parameter in command.params if not _is_common(parameter)]
    if own_parameters:
        blocks.append(_render_parameter_table(own_parameters))
    return blocks


def _list_usage_parts(parameters: Sequence[Parameter]) -> list[str]:
    """Return the arguments and required options, then `[OPTIONS]`, then the common options."""
    leading_parts = []
    common_parts = []
    has_other_options = False
    for parameter in parameters:
        syntax = _format_syntax(parameter)
        if parameter.required:
            leading_parts.append(syntax)
        elif isinstance(parameter, TyperArgument):
            leading_parts.append(f"[{syntax}]")
        elif _is_common(parameter):
            common_parts.append(f"[{syntax}]")
        else:
            has_other_options = True
    if has_other_options:
        leading_parts.append("[OPTIONS]")
    return leading_parts + common_parts


def _render_parameter_table(parameters: Sequence[Parameter]) -> str:
    lines = ["| Parameter | Description |", "|---|---|"]
    for parameter in parameters:
        lines.append(f"| `{_format_syntax(parameter)}` | {_format_description(parameter)} |")
    return "\n".join(lines)


def _is_common(parameter: Parameter) -> bool:
    # The `--forum` of `pretrain` is repeatable, so it needs its own description.
    return parameter.opts[0] in COMMON_OPTIONS and not parameter.multiple


def _format_syntax(parameter: Parameter) -> str:
    """Return `parameter` as it appears on a command line, such as `--top N` or `SOURCE...`."""
    if isinstance(parameter, TyperArgument):
        is_variadic = parameter.nargs == -1
        return f"{parameter.metavar}..." if is_variadic else parameter.metavar
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    placeholder = parameter.metavar or parameter.opts[0].removeprefix("--").upper()
    return f"{flags} {placeholder}"


def _format_description(parameter: Parameter) -> str:
    """Return the help of `parameter`, with its choices and default, as a table cell."""
    sentences = [parameter.help]
    choices = parameter.type_descriptor.choices
    if choices:
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    # `in` alone would also match the default 0, which equals False.
    if parameter.default is not False and parameter.default not in (None, ""):
        sentences.append(f"Default: `{parameter.default}`.")
    return " ".join(sentences).replace("|", "\\|")


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_page(), encoding="utf-8")
