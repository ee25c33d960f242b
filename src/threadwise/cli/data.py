"""The `import`, `export`, `status` and `backup` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from threadwise.cli.options import ForumOption, JsonOption
from threadwise.cli.output import print_json, print_table, print_text, show_progress
from threadwise.cli.resources import open_forum

if TYPE_CHECKING:
    from threadwise.services.imports import ImportResult

STANDARD_OUTPUT_PATH = Path("-")

app = typer.Typer()


@app.command("import")
def import_sources(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Files, directories, .7z archives or HTTP(S) URLs."),
    ],
    site: Annotated[
        str | None,
        typer.Option(
            "--site",
            metavar="HOST",
            help="The forum's host name, if the file names do not contain it.",
        ),
    ] = None,
    assume_public: Annotated[
        bool,
        typer.Option(
            "--assume-public",
            help="Treat Discourse topics that a logged-in user saved as public, "
            "without a site.json that confirms it.",
        ),
    ] = False,
    restore: Annotated[
        bool,
        typer.Option(
            "--restore",
            help="Let the sources undo deletions and edits. "
            "Erased members and private topics are never restored.",
        ),
    ] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add or update threads from files or URLs.

    A source can be a Stack Exchange dump, a CSV export, Discourse or GitHub JSON, or a thread file.
    """
    forum = open_forum(forum_directory)
    with show_progress() as progress:
        result = forum.import_(
            *sources, site=site, assume_public=assume_public, restore=restore, progress=progress
        )
    if as_json:
        print_json(result)
        return
    _print_import_result(result)
    _print_totals(forum.path, result.questions, result.answers, result.members)


@app.command("export")
def export_threads(
    output_path: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE",
            help="The output file, gzipped if its name ends in .gz. Default: standard output.",
        ),
    ] = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the forum in the thread format, which import reads."""
    forum = open_forum(forum_directory)
    if output_path is None or output_path == STANDARD_OUTPUT_PATH:
        for line in forum.exports.iterate_lines():
            print_json(line)
        return
    with show_progress() as progress:
        thread_count = forum.export(output_path, progress=progress)
    if as_json:
        print_json({"questions": thread_count, "file": str(output_path)})
    else:
        print_text(f"Wrote {thread_count:,} threads to {output_path}.")


@app.command("status")
def show_status(forum_directory: ForumOption = None, as_json: JsonOption = False) -> None:
    """Count the forum's posts, members and votes."""
    forum = open_forum(forum_directory)
    counts = forum.status()
    if as_json:
        print_json(counts)
        return
    _print_totals(forum.path, counts["questions"], counts["answers"], counts["members"])
    print_text(f"It has {counts['accepted']:,} accepted answers and {counts['votes']:,} votes.")


@app.command("backup")
def create_backup(
    destination: Annotated[
        Path, typer.Argument(metavar="DESTINATION", help="A new or empty directory.")
    ],
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the forum to a new directory, even while it is in use."""
    backup_directory = open_forum(forum_directory).backups.create_backup(destination)
    if as_json:
        print_json({"backup": str(backup_directory)})
        return
    print_text(f"Backed up to {backup_directory}, and verified the copy.")
    print_text("To restore, use that directory as the forum. Its acting starts in dry-run mode.")


def _print_import_result(result: ImportResult) -> None:
    rows = [
        [kind, f"{read_count:,}", f"{result.added[kind]:,}", f"{result.updated[kind]:,}"]
        for kind, read_count in result.read.items()
    ]
    print_table(["", "read", "added", "updated"], rows)
    for reason, skipped_count in result.skipped.items():
        print_text(f"Skipped {skipped_count:,} {reason}.")
    for note in result.notes:
        print_text(note)


def _print_totals(
    forum_directory: Path, question_count: int, answer_count: int, member_count: int
) -> None:
    print_text(
        f"The forum in {forum_directory} contains {question_count:,} questions "
        f"and {answer_count:,} answers by {member_count:,} members."
    )
