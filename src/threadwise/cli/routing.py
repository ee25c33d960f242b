"""The `train`, `route` and `encode` commands."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from threadwise.cli.options import (
    MEMBER_HELP,
    BodyOption,
    ClusterOption,
    EncoderOption,
    ForumOption,
    JsonOption,
    SeedOption,
    SettingsOption,
    ThreadsOption,
    TitleArgument,
    parse_settings,
    validate_question_input,
)
from threadwise.cli.output import print_json, print_notice, print_text, show_progress
from threadwise.cli.resources import connect_to_cluster, open_forum
from threadwise.errors import NotFoundError
from threadwise.records import Thread

if TYPE_CHECKING:
    from threadwise.artifacts import Manifest
    from threadwise.checking.results import QuestionClassification
    from threadwise.forum import Forum
    from threadwise.routing.results import Expert, Suggestions

RankerOption = Annotated[
    str,
    typer.Option(
        "--ranker",
        metavar="NAME",
        help="The ranker: default, expertplm, or a baseline such as bm25.",
    ),
]

app = typer.Typer()


@app.command("train")
def train_ranker(
    ranker_name: RankerOption = "default",
    until: Annotated[
        str | None,
        typer.Option("--until", metavar="DATE", help="Train only on posts before this date."),
    ] = None,
    encoder_name: EncoderOption = None,
    setting_pairs: SettingsOption = None,
    seed: SeedOption = 0,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a ranker on the forum's history."""
    forum = open_forum(forum_directory)
    with show_progress() as progress:
        manifest = forum.train(
            ranker_name,
            until=until,
            encoder=encoder_name,
            settings=parse_settings(setting_pairs),
            seed=seed,
            progress=progress,
        )
    if as_json:
        print_json(manifest)
    else:
        _print_training_summary(manifest)


@app.command("route")
def route_questions(
    title: TitleArgument = None,
    body: BodyOption = "",
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="A tag of the question. Repeatable."),
    ] = None,
    asker: Annotated[
        str | None,
        typer.Option(
            "--asker", metavar="MEMBER", help=f"The asker, who is never suggested. {MEMBER_HELP}"
        ),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(
            "--top", metavar="N", min=1, help="The number of members to suggest. Default: 5."
        ),
    ] = None,
    ranker_name: RankerOption = "default",
    threads_path: ThreadsOption = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Suggest the members most likely to solve a question.

    Each member has a probability of writing the accepted answer, and the reasons for it.
    """
    validate_question_input(title, threads_path, has_details=bool(body or tags or asker))
    forum = open_forum(forum_directory)
    with show_progress() as progress:
        _, history = forum.routing.load_routing_state(ranker_name, progress)

    if threads_path is None:
        if asker:
            _warn_if_asker_is_unknown(forum, asker)
        author = forum.routing.resolve_asker(asker)
        question = Thread(title=title or "", body=body, tags=tags or [], author=author)
        questions = [question]
        results = iter([forum.routing.route_thread(question, top=top, ranker_name=ranker_name)])
    else:
        questions = list(forum.read_threads(threads_path))
        results = forum.route_threads(questions, top=top, ranker=ranker_name)
    classifications = forum.classifiers.classify_if_compatible(questions, history.encoder)

    for question, suggestions, classification in zip(
        questions, results, classifications, strict=True
    ):
        if as_json:
            print_json(asdict(suggestions) | {"kind": classification})
            continue
        if threads_path is not None:
            print_text(f"\n# {question.title or suggestions.id}")
        _print_suggestions(suggestions, classification)


@app.command("encode")
def encode_questions(
    encoder_name: EncoderOption = None,
    cluster_address: ClusterOption = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute and cache the questions' embeddings before training."""
    forum = open_forum(forum_directory)
    with connect_to_cluster(cluster_address) as cluster, show_progress() as progress:
        encoded_count = forum.encode(encoder_name, cluster=cluster, progress=progress)
    if as_json:
        print_json({"encoded": encoded_count})
    elif encoded_count:
        print_text(f"Encoded {encoded_count:,} new texts.")
    else:
        print_text("Every question already has a cached embedding.")


def _print_training_summary(manifest: Manifest) -> None:
    print_text(
        f"Trained {manifest['ranker']} on {manifest['answered']:,} answered questions, "
        f"{manifest['solved']:,} of them solved."
    )
    if manifest["learned"] != "accepted answers":
        print_text(
            "The forum has too few accepted answers, so the training target was the author of the "
            "highest-scored or first answer."
        )
    validation = manifest["validation"]
    if validation["questions"]:
        print_text(
            f"Validation MRR on the newest {validation['questions']:,} solved questions: "
            f"{validation['mrr']:.3f}."
        )


def _warn_if_asker_is_unknown(forum: Forum, asker: str) -> None:
    try:
        forum.members.resolve_member(asker)
    except NotFoundError:
        print_notice(
            f"No member has the id or name {asker}, so the asker is treated as a new member."
        )


def _print_suggestions(
    suggestions: Suggestions, classification: QuestionClassification | None
) -> None:
    if classification and classification.label:
        probability = classification.probabilities[classification.label]
        print_text(f"Question type: {classification.label} ({probability:.0%})")
    if suggestions.experts and not suggestions.good_match:
        print_text("No member is a good match for this question. These members rank highest.")
    for rank, expert in enumerate(suggestions.experts, 1):
        _print_expert(rank, expert)
    print_text(f"\n{suggestions.basis}")


def _print_expert(rank: int, expert: Expert) -> None:
    id_suffix = "" if expert.name == expert.user else f" (id {expert.user})"
    print_text(f"\n{rank}. {expert.name}{id_suffix}: {expert.probability:.1%}")
    for reason in expert.reasons:
        print_text(f"   {reason.text}")
        if reason.url:
            print_text(f"     {reason.url}")
