"""The commands that assign questions to members, and show the log of requests."""

from collections.abc import Sequence
from dataclasses import astuple, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from threadwise.cli.options import (
    MEMBER_HELP,
    ForumOption,
    JsonOption,
    MemberArgument,
    TestFractionOption,
)
from threadwise.cli.output import (
    format_date,
    print_csv,
    print_json,
    print_table,
    print_text,
    show_progress,
)
from threadwise.cli.resources import open_forum

if TYPE_CHECKING:
    from threadwise.community.results import Assignment, Request
    from threadwise.community.simulation import SimulationResult
    from threadwise.forum import Forum

MAX_MEMBERS_PER_QUESTION = 10
MAX_ROW_COUNT = 10**9  # Keeps `--limit` within the range of a SQLite integer.

TopOption = Annotated[
    int | None,
    typer.Option(
        "--top",
        metavar="N",
        min=1,
        max=MAX_MEMBERS_PER_QUESTION,
        help="The number of members for each question. Default: the policy's per-question.",
    ),
]
LimitOption = Annotated[
    int,
    typer.Option(
        "--limit", metavar="N", min=1, max=MAX_ROW_COUNT, help="Include only the newest N."
    ),
]

app = typer.Typer()


class FeedbackChoice(StrEnum):
    """The values of the `feedback` command's last argument."""

    GOOD = "good"
    BAD = "bad"
    DECLINED = "declined"


@app.command("backlog")
def assign_backlog(
    max_age_days: Annotated[
        float,
        typer.Option(
            "--days",
            metavar="N",
            min=0,
            help="Include only questions asked at most N days before the forum's reference time.",
        ),
    ] = 30,
    limit: LimitOption = 200,
    top: TopOption = None,
    log_requests: Annotated[
        bool, typer.Option("--ask", help="Log the requests, which then count against the caps.")
    ] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Assign the unanswered questions to members, within the caps.

    The questions are assigned jointly. Without --ask, the result is only a preview.
    """
    forum = open_forum(forum_directory)
    thread_ids = forum.assignments.list_unanswered_ids(days=max_age_days, limit=limit)
    _run_assignment(forum, thread_ids, top=top, log_requests=log_requests, as_json=as_json)


@app.command("ask")
def assign_questions(
    thread_ids: Annotated[
        list[str], typer.Argument(metavar="THREAD_ID", help="The ids of stored threads.")
    ],
    top: TopOption = None,
    is_preview: Annotated[
        bool, typer.Option("--preview", help="Log nothing, so that nothing counts against a cap.")
    ] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Assign the given questions to members, and log the requests.

    No message is sent.
    """
    forum = open_forum(forum_directory)
    _run_assignment(forum, thread_ids, top=top, log_requests=not is_preview, as_json=as_json)


@app.command("requests")
def list_requests(
    thread_id: Annotated[
        str | None, typer.Option("--thread", metavar="THREAD_ID", help="Filter by thread.")
    ] = None,
    member_reference: Annotated[
        str | None,
        typer.Option("--member", metavar="MEMBER", help=f"Filter by member. {MEMBER_HELP}"),
    ] = None,
    limit: LimitOption = 1000,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the logged requests and their outcomes."""
    from threadwise.community.results import Request

    forum = open_forum(forum_directory)
    member_id = forum.members.resolve_member(member_reference) if member_reference else None
    requests = forum.assignments.list_requests(
        thread_id=thread_id, member_id=member_id, limit=limit
    )
    if as_json:
        print_json({"requests": requests})
    elif as_csv:
        print_csv([field.name for field in fields(Request)], map(astuple, requests))
    else:
        header = ["Asked", "Thread", "Question", "Member", "Via", "Outcome"]
        print_table(header, map(_format_request_row, requests))


@app.command("feedback")
def record_feedback(
    thread_id: Annotated[str, typer.Argument(metavar="THREAD_ID", help="The question's id.")],
    member_reference: MemberArgument,
    feedback: Annotated[
        FeedbackChoice, typer.Argument(metavar="VERDICT", help="The rating of the suggestion.")
    ],
    forum_directory: ForumOption = None,
) -> None:
    """Rate a suggestion as good, bad or declined.

    After bad or declined, the member is not asked about that question.
    """
    forum = open_forum(forum_directory)
    member_id = forum.members.resolve_member(member_reference)
    forum.assignments.record_feedback(thread_id, member_id, feedback.value)
    print_text("Recorded the feedback.")


@app.command("caps")
def simulate_caps(
    test_fraction: TestFractionOption = 0.1,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate the effect of weekly caps on hit rate and load."""
    forum = open_forum(forum_directory)
    with show_progress() as progress:
        results = forum.evaluation.simulate_policies(test_fraction, progress=progress)
    if as_json:
        print_json({"effects": results})
        return
    header = [
        "Policy",
        "Solver asked",
        "Requests",
        "Members",
        "Peak weekly load",
        "To ten busiest",
        "To newcomers",
    ]
    print_table(header, map(_format_simulation_row, results))
    print_text(f"Replayed the newest {results[0].questions:,} solved questions.")


def _run_assignment(
    forum: Forum, thread_ids: Sequence[str], *, top: int | None, log_requests: bool, as_json: bool
) -> None:
    """Assign members to `thread_ids`, and print the assignments."""
    if log_requests:
        assignments = forum.assignments.create_requests(thread_ids, top=top)
        footer = "Logged the requests. No message was sent."
    else:
        assignments = forum.assignments.preview_assignments(thread_ids, top=top)
        footer = "This is a preview. No request was logged or counted against a cap."

    if as_json:
        print_json({"logged": log_requests, "assignments": assignments})
    elif assignments:
        header = ["Thread", "Question", "Members to ask"]
        print_table(header, map(_format_assignment_row, assignments))
        print_text(footer)
    else:
        print_text("There are no unanswered questions to assign.")


def _format_assignment_row(assignment: Assignment) -> list[str]:
    members = ", ".join(
        f"{expert.name} ({expert.probability:.0%})" for expert in assignment.experts
    )
    return [assignment.thread, assignment.title, assignment.note or members]


def _format_request_row(request: Request) -> list[str]:
    return [
        format_date(request.asked),
        request.thread,
        request.title or "",
        request.name,
        request.via,
        request.outcome,
    ]


def _format_simulation_row(result: SimulationResult) -> list[object]:
    return [
        result.rules,
        f"{result.hits:.1%}",
        result.requests,
        result.members,
        result.heaviest_week,
        f"{result.busiest_share:.0%}",
        f"{result.newcomer_share:.0%}",
    ]
