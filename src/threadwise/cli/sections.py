"""The sections by which `--help` and the command reference group the commands."""

import sys
from typing import Any

from typer.core import TyperGroup

from threadwise.cli import (
    assignment,
    checking,
    classifier_training,
    data,
    evaluation,
    members,
    research,
    routing,
    server,
    sync,
)

COMMAND_SECTIONS = {
    "Forum data": [data.app],
    "Routing": [routing.app, evaluation.app],
    "Classifying and checking": [checking.app, classifier_training.app],
    "Asking members": [assignment.app],
    "Member settings": [members.app],
    "Live forums": [sync.app],
    "Server": [server.app],
    "Research": [research.app],
}


def list_section_commands(section_title: str) -> list[str]:
    """Return the names of the commands in a section, in the order of their definitions."""
    return [
        str(registration.name)
        for section_app in COMMAND_SECTIONS[section_title]
        for registrations in (section_app.registered_commands, section_app.registered_groups)
        for registration in registrations
    ]


class SectionedGroup(TyperGroup):
    """A command group whose plain-text help has a heading for each section.

    Typer's own help panels need rich, which is slow to import.
    """

    # Typer does not export the types of `ctx` and `formatter`.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write each section's commands, with the first sentence of their help."""
        name_width = max(map(len, self.commands))
        for section_title in COMMAND_SECTIONS:
            rows = [
                (name.ljust(name_width), self.commands[name].get_short_help_str(sys.maxsize))
                for name in list_section_commands(section_title)
            ]
            with formatter.section(section_title):
                formatter.write_dl(rows)
