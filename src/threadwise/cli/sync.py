"""The commands for a live forum: `sync`, `doctor`, `acting` and `act`."""

import threading
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from threadwise.cli.options import ForumOption, JsonOption
from threadwise.cli.output import (
    configure_logging,
    print_json,
    print_notice,
    print_table,
    print_text,
    show_progress,
)
from threadwise.cli.resources import open_forum
from threadwise.timestamps import format_timestamp

if TYPE_CHECKING:
    from threadwise.connectors.results import SyncResult
    from threadwise.forum import Forum

DIAGNOSTIC_LABELS = {True: "ok     ", False: "MISSING", None: "note   "}  # By a result's `ok`.
FAILED_OUTCOMES = ("refused", "unconfirmed")

AddressArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="ADDRESS",
        help="The URL of a Discourse site or a GitHub repository. Default: the last one synced.",
    ),
]
ServiceOption = Annotated[
    str | None,
    typer.Option(
        "--service",
        metavar="NAME",
        help="The service, discourse or github, if the URL does not identify it.",
    ),
]
MethodOption = Annotated[
    str | None,
    typer.Option(
        "--method",
        metavar="NAME",
        help="How to deliver requests: message, assign or whisper on Discourse, "
        "comment on GitHub, or webhook on any forum.",
    ),
]

app = typer.Typer()


@app.command("sync")
def sync_site(
    address: AddressArgument = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Read only threads with recent activity.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep syncing and acting until interrupted.")
    ] = False,
    has_moved: Annotated[
        bool, typer.Option("--moved", help="Confirm that ADDRESS is the same site at a new URL.")
    ] = False,
    service: ServiceOption = None,
    requests_per_minute: Annotated[
        float | None,
        typer.Option(
            "--per-minute",
            metavar="N",
            help="The site's limit on requests per minute, if it is not the service's default.",
        ),
    ] = None,
    restricted_categories: Annotated[
        list[str] | None,
        typer.Option(
            "--include-restricted",
            metavar="CATEGORY",
            help="Also read this restricted category, by id or slug. Repeatable. "
            "Use '*' for a private GitHub repository, or '' to clear the list.",
        ),
    ] = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Download a live forum, or its changes since the last sync.

    The exit status is 1 if a thread could not be read.
    """
    # None keeps the saved categories, and an empty list clears them.
    if restricted_categories:
        restricted_categories = [name for name in restricted_categories if name]
    else:
        restricted_categories = None

    forum = open_forum(forum_directory)
    with show_progress() as progress:
        result = forum.sync.sync_site(
            address,
            service=service,
            quick=quick,
            moved=has_moved,
            per_minute=requests_per_minute,
            restricted=restricted_categories,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        _print_sync_result(result)
    if watch:
        _run_scheduler(forum)
    if result.failed:
        raise typer.Exit(1)


@app.command("doctor")
def run_diagnostics(
    address: AddressArgument = None,
    service: ServiceOption = None,
    method: MethodOption = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test the credentials and permissions for a live forum.

    The exit status is 1 if a requirement is missing.
    """
    forum = open_forum(forum_directory)
    results = forum.notifications.run_diagnostics(address, service=service, method=method)
    is_ready = all(result.ok is not False for result in results)
    if as_json:
        print_json({"ready": is_ready, "findings": results})
    else:
        for result in results:
            print_text(f"{DIAGNOSTIC_LABELS[result.ok]} {result.text}")
    if not is_ready:
        raise typer.Exit(1)


@app.command("acting")
def configure_notifications(
    categories_to_enable: Annotated[
        list[str] | None,
        typer.Option(
            "--on", metavar="CATEGORY", help="Act in this category, or in all with '*'. Repeatable."
        ),
    ] = None,
    categories_to_disable: Annotated[
        list[str] | None,
        typer.Option(
            "--off",
            metavar="CATEGORY",
            help="Stop acting in this category, or in all with '*'. Repeatable.",
        ),
    ] = None,
    method: MethodOption = None,
    delay_hours: Annotated[
        float | None,
        typer.Option(
            "--delay-hours",
            metavar="HOURS",
            help="How long a question stays unanswered before members are asked. Initially 2.",
        ),
    ] = None,
    is_live: Annotated[
        bool | None, typer.Option("--live/--dry-run", help="Send the requests, or only log them.")
    ] = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or change the settings for sending requests.

    They control where, how and when members are asked about unanswered questions.
    """
    notifications = open_forum(forum_directory).notifications
    has_changes = (
        bool(categories_to_enable or categories_to_disable or method)
        or delay_hours is not None
        or is_live is not None
    )
    if has_changes:
        notifications.update_settings(
            on=categories_to_enable or (),
            off=categories_to_disable or (),
            method=method,
            delay_hours=delay_hours,
            live=is_live,
        )

    settings = notifications.get_settings()
    actions = notifications.list_actions()
    start_times_by_category = {
        category: format_timestamp(int(start_time))
        for category, start_time in settings.categories.items()
    }
    if as_json:
        print_json(asdict(settings) | {"categories": start_times_by_category, "actions": actions})
        return
    mode = "Live" if settings.live else "Dry run"
    print_text(f"{mode}: by {settings.method}, after {settings.delay_hours:g} hours.")
    for category, start_time in start_times_by_category.items():
        print_text(f"Enabled in category {category}, for questions asked since {start_time}.")
    if not start_times_by_category:
        print_text("No category is enabled. Enable one with --on CATEGORY.")
    if actions:
        rows = [[row["thread"], row["at"], row["method"], row["outcome"]] for row in actions]
        print_table(["Thread", "Time", "Method", "Outcome"], rows)


@app.command("act")
def dispatch_requests(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the requests without sending them.")
    ] = False,
    backlog_since: Annotated[
        str | None,
        typer.Option(
            "--backlog-since", metavar="DATE", help="Include older questions, back to this date."
        ),
    ] = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send the requests that are due, as serve does every minute.

    The exit status is 1 if a request was refused or its delivery is unconfirmed.
    """
    forum = open_forum(forum_directory)
    actions = forum.notifications.dispatch_due_requests(
        dry_run=dry_run, backlog_since=backlog_since
    )
    if as_json:
        print_json({"actions": actions})
    elif actions:
        for action in actions:
            print_text(str(action))
    else:
        print_text("No question is due. `threadwise acting` shows the settings.")
    if any(action.outcome in FAILED_OUTCOMES for action in actions):
        raise typer.Exit(1)


def _print_sync_result(result: SyncResult) -> None:
    print_text(
        f"{result.site}: {result.added:,} threads added, {result.updated:,} updated, "
        f"{result.unchanged:,} unchanged; {result.removed:,} threads and "
        f"{result.answers_removed:,} answers removed."
    )
    for reason, excluded_count in result.left_out.most_common():
        print_text(f"Left out: {excluded_count:,} {reason}.")
    if result.failed:
        print_text(f"{result.failed:,} threads could not be read. The next sync retries them.")


def _run_scheduler(forum: Forum) -> None:
    """Run the periodic sync and dispatch tasks until the process is interrupted."""
    configure_logging()
    print_notice("Watching the forum for changes. Press Ctrl-C to stop.")
    with forum.scheduler.run_in_background():
        threading.Event().wait()
