"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from threadwise.errors import InputError

MEMBER_HELP = "A member's id or name. Write id:ID or name:NAME if it matches both."
QUESTION_OR_FILE_MESSAGE = "Give either a question's title and details, or --threads FILE."

TitleArgument = Annotated[str | None, typer.Argument(metavar="TITLE", help="The question's title.")]
MemberArgument = Annotated[str, typer.Argument(metavar="MEMBER", help=MEMBER_HELP)]

ForumOption = Annotated[
    Path | None,
    typer.Option(
        "--forum",
        metavar="DIR",
        help="The forum directory. Default: $THREADWISE_FORUM, else ./.threadwise.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
BodyOption = Annotated[
    str, typer.Option("--body", metavar="TEXT", help="The question's body.", show_default=False)
]
ThreadsOption = Annotated[
    str | None,
    typer.Option(
        "--threads",
        metavar="FILE",
        help="Process each thread of this file, in any format that import reads.",
    ),
]
EncoderOption = Annotated[
    str | None,
    typer.Option(
        "--encoder",
        metavar="NAME",
        help="A Hugging Face model name, a directory, or none for lexical matching only. "
        "Default: the encoder in use.",
    ),
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        help="Run on the Ray cluster at this address: HOST:PORT or auto.",
    ),
]
SeedOption = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="The random seed.")]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Set a model setting. Repeatable."),
]
TestFractionOption = Annotated[
    float,
    typer.Option(
        "--test-share",
        metavar="FRACTION",
        help="The fraction of solved questions to test on, taken from the newest.",
    ),
]
TestSplitOption = Annotated[
    str | None,
    typer.Option(
        "--test",
        metavar="FILE",
        help="Test on the threads of this file, such as a published split. Import them first.",
    ),
]
ValidationSplitOption = Annotated[
    str | None,
    typer.Option(
        "--validation", metavar="FILE", help="With --test, validate on the threads of this file."
    ),
]


def parse_settings(setting_pairs: list[str] | None) -> dict[str, str]:
    """Parse the `NAME=VALUE` arguments of `--set`."""
    settings = {}
    for pair in setting_pairs or []:
        name, separator, value = pair.partition("=")
        if not separator:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}.")
        settings[name.strip()] = value.strip()
    return settings


def validate_question_input(title: str | None, threads_path: str | None, has_details: bool) -> None:
    """Raise `InputError` unless the input is either one question or a file of threads.

    `has_details` is whether an option that describes one question, such as `--body`, was given.
    """
    if title is None and threads_path is None:
        raise InputError(QUESTION_OR_FILE_MESSAGE)
    if threads_path is not None and (title is not None or has_details):
        raise InputError(QUESTION_OR_FILE_MESSAGE)
