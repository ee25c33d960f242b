"""The `classify` and `check` commands."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from threadwise.cli.options import (
    BodyOption,
    ClusterOption,
    ForumOption,
    JsonOption,
    ThreadsOption,
    TitleArgument,
    validate_question_input,
)
from threadwise.cli.output import format_date, print_json, print_text, show_progress
from threadwise.cli.resources import connect_to_cluster, open_forum
from threadwise.errors import InputError

if TYPE_CHECKING:
    from threadwise.checking.results import Evidence, QuestionClassification, Verdict
    from threadwise.records import Thread

DEFAULT_REVIEW_COUNT = 20

EncoderCopyOption = Annotated[
    str | None,
    typer.Option(
        "--encoder",
        metavar="DIR",
        help="A local copy of the classifier's encoder, for offline use.",
    ),
]

app = typer.Typer()


@app.command("classify")
def classify_questions(
    title: TitleArgument = None,
    body: BodyOption = "",
    category: Annotated[
        str | None, typer.Option("--category", metavar="NAME", help="The question's category.")
    ] = None,
    threads_path: ThreadsOption = None,
    encoder_name: EncoderCopyOption = None,
    cluster_address: ClusterOption = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Classify a question as factual, opinion or socializing."""
    validate_question_input(title, threads_path, has_details=bool(body or category))
    if cluster_address is not None and threads_path is None:
        raise InputError("--cluster requires --threads FILE.")
    forum = open_forum(forum_directory)

    if threads_path is None:
        classification = forum.classify(
            title or "", body=body, category=category, encoder=encoder_name
        )
        if as_json:
            print_json(classification)
        else:
            print_text(_format_classification(classification))
        return

    with connect_to_cluster(cluster_address) as cluster:
        threads = forum.read_threads(threads_path)
        classifications = forum.classify_threads(threads, encoder=encoder_name, cluster=cluster)
        for row_number, classification in enumerate(classifications, 1):
            if as_json:
                print_json(classification)
            else:
                thread_name = classification.id or f"row {row_number}"
                print_text(f"{thread_name}: {_format_classification(classification)}")


@app.command("check")
def check_answers(
    thread_id: Annotated[
        str | None, typer.Argument(metavar="THREAD_ID", help="The id of a stored thread.")
    ] = None,
    threads_path: ThreadsOption = None,
    top: Annotated[
        int | None,
        typer.Option(
            "--top",
            metavar="N",
            min=1,
            help="The number of answers to list from the whole forum. "
            f"Default: {DEFAULT_REVIEW_COUNT}.",
        ),
    ] = None,
    as_of: Annotated[
        str | None,
        typer.Option("--as-of", metavar="DATE", help="Use no post after this date as evidence."),
    ] = None,
    encoder_name: EncoderCopyOption = None,
    cluster_address: ClusterOption = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find answers that other answers agree or conflict with.

    Without a thread, list the answers of the whole forum that most need review.
    """
    is_whole_forum = thread_id is None and threads_path is None
    if thread_id is not None and threads_path is not None:
        raise InputError("Give either a thread's id or --threads FILE.")
    if is_whole_forum and as_of:
        raise InputError("--as-of requires a thread's id or --threads FILE.")
    if not is_whole_forum and top:
        raise InputError("--top is for the whole forum. Omit it with a thread's id or --threads.")

    forum = open_forum(forum_directory)
    with connect_to_cluster(cluster_address) as cluster:
        verdicts: Iterable[Verdict]
        if is_whole_forum:
            review_count = top or DEFAULT_REVIEW_COUNT
            with show_progress() as progress:
                verdicts = forum.review(
                    review_count, encoder=encoder_name, cluster=cluster, progress=progress
                )
            empty_message = "No unlabelled answer conflicts with another answer."
        else:
            if threads_path is None:
                threads: Iterable[str | Thread] = [thread_id or ""]
            else:
                threads = forum.read_threads(threads_path)
            verdicts = forum.check_threads(
                threads, as_of=as_of, encoder=encoder_name, cluster=cluster
            )
            empty_message = "There are no answers."

        if as_json:
            for verdict in verdicts:
                print_json(verdict)
        else:
            _print_verdicts(verdicts, empty_message)


def _format_classification(classification: QuestionClassification) -> str:
    if not classification.label:
        return f"unknown. {classification.note}"
    probabilities = ", ".join(
        f"{label} {probability:.0%}" for label, probability in classification.probabilities.items()
    )
    return f"{classification.label} ({probabilities})"


def _print_verdicts(verdicts: Iterable[Verdict], empty_message: str) -> None:
    """Print `verdicts` with a heading wherever the thread changes, or else `empty_message`."""
    previous_heading = None
    for verdict in verdicts:
        id_suffix = f" (thread {verdict.thread})" if verdict.thread else ""
        heading = f"{verdict.title}{id_suffix}".strip()
        if heading != previous_heading:
            print_text(f"\n# {heading}")
            previous_heading = heading
        _print_verdict(verdict)
    if previous_heading is None:
        print_text(empty_message)


def _print_verdict(verdict: Verdict) -> None:
    print_text(f"\n{_format_attribution(verdict)}")
    print_text(f"  “{verdict.excerpt}”")
    print_text(f"  {verdict.summary}")
    previous_claim = verdict.excerpt
    for evidence in verdict.evidence:
        if evidence.claim != previous_claim:
            print_text(f"  On “{evidence.claim}”")
            previous_claim = evidence.claim
        print_text(f"    {evidence.stance.capitalize()} ({evidence.reason}): “{evidence.passage}”")
        title_suffix = "" if evidence.thread == verdict.thread else f", under “{evidence.title}”"
        print_text(f"      {_format_attribution(evidence)}{title_suffix}")


def _format_attribution(post: Verdict | Evidence) -> str:
    """Return the author of `post`, with its date and URL if they are known."""
    parts = [post.name or "Unknown author"]
    if post.date:
        parts.append(format_date(post.date))
    if post.url:
        parts.append(post.url)
    return ", ".join(parts)
