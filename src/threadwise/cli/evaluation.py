"""The `evaluate` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from threadwise.cli.options import (
    EncoderOption,
    ForumOption,
    JsonOption,
    SettingsOption,
    TestFractionOption,
    TestSplitOption,
    ValidationSplitOption,
    parse_settings,
)
from threadwise.cli.output import print_json, print_notice, print_table, print_text, show_progress
from threadwise.cli.resources import open_forum

app = typer.Typer()


class ProtocolChoice(StrEnum):
    """The values of `--protocol`."""

    REPLAY = "replay"
    FROZEN = "frozen"


@app.command("evaluate")
def evaluate_rankers(
    ranker_names: Annotated[
        list[str] | None,
        typer.Option(
            "--ranker",
            metavar="NAME",
            help="A ranker to evaluate, if not the default one. Repeatable.",
        ),
    ] = None,
    protocol: Annotated[
        ProtocolChoice,
        typer.Option(
            "--protocol",
            help="Under replay, a question sees all earlier posts. Under frozen, as in the papers, "
            "it sees only the training period.",
        ),
    ] = ProtocolChoice.REPLAY,
    candidate_count: Annotated[
        int | None,
        typer.Option(
            "--candidates",
            metavar="N",
            min=0,
            help="Rank N candidates for each question, or all members if 0. "
            "Default: 20 under frozen, else 0.",
        ),
    ] = None,
    test_fraction: TestFractionOption = 0.1,
    test_path: TestSplitOption = None,
    validation_path: ValidationSplitOption = None,
    use_saved_models: Annotated[
        bool, typer.Option("--saved", help="Evaluate the saved models instead of training.")
    ] = False,
    encoder_name: EncoderOption = None,
    setting_pairs: SettingsOption = None,
    html_path: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Write an HTML report with plots.")
    ] = None,
    trec_directory: Annotated[
        Path | None, typer.Option("--trec", metavar="DIR", help="Write TREC run and qrels files.")
    ] = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare rankers with baselines on the newest questions."""
    from threadwise.evaluation import writers

    forum = open_forum(forum_directory)
    with show_progress() as progress:
        report = forum.evaluate(
            ranker_names or ["default"],
            protocol=protocol.value,
            candidates=candidate_count,
            test_share=test_fraction,
            test=test_path,
            validation=validation_path,
            encoder=encoder_name,
            settings=parse_settings(setting_pairs),
            saved=use_saved_models,
            progress=progress,
        )
    if as_json:
        print_json(report.to_dict())
    else:
        print_text(report.description)
        print_table(*report.format_table())
        print_text(report.legend)
    if html_path:
        writers.write_html(report, html_path)
        print_notice(f"Wrote {html_path}.")
    if trec_directory:
        writers.write_trec(report, trec_directory)
        print_notice(f"Wrote {trec_directory}.")
