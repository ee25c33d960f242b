"""The command line, which parses arguments, calls `Forum` and its services, and prints results.

Commands import heavy libraries only when they run, so that `--help` starts quickly.
"""

import io
import sys
from typing import Annotated

import typer

from threadwise.cli.output import print_notice, print_text
from threadwise.cli.resources import COMMAND_RESOURCES
from threadwise.cli.sections import COMMAND_SECTIONS, SectionedGroup
from threadwise.errors import ThreadwiseError

PROGRAM_NAME = "threadwise"

app = typer.Typer(
    cls=SectionedGroup,
    help="Route a community's questions to the members who can answer them, and check the answers.",
    no_args_is_help=True,
    rich_markup_mode=None,  # Plain help text avoids the time that importing rich takes.
    pretty_exceptions_enable=False,
)
for section_apps in COMMAND_SECTIONS.values():
    for section_app in section_apps:
        app.add_typer(section_app)


def print_version(is_requested: bool) -> None:
    """Print the installed version and exit, if `--version` was given."""
    if is_requested:
        from importlib import metadata

        print_text(f"{PROGRAM_NAME} {metadata.version('threadwise')}")
        raise typer.Exit


@app.callback()
def prepare_command(
    context: typer.Context,
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Arrange for the resources that the command opens to be closed when it ends."""
    context.with_resource(COMMAND_RESOURCES)


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, or else in `sys.argv`, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON and exports are UTF-8 in every locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(arguments, prog_name=PROGRAM_NAME)
    except (ThreadwiseError, OSError) as error:
        print_notice(f"Error: {error}")
        sys.exit(1)
