"""The `learn` and `score` commands."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from threadwise.cli.options import ForumOption, JsonOption
from threadwise.cli.output import print_json, print_table, print_text, show_progress
from threadwise.cli.resources import open_forum
from threadwise.errors import InputError

if TYPE_CHECKING:
    from threadwise.evaluation.bootstrap import Estimate
    from threadwise.evaluation.classification_metrics import ClassificationMetrics

app = typer.Typer()


@app.command("learn")
def train_classifiers(
    labels_path: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE",
            help="A file of labelled threads, or a CSV file. Default: the forum's labels.",
        ),
    ] = None,
    encoder_name: Annotated[
        str | None,
        typer.Option(
            "--encoder",
            metavar="NAME",
            help="Train from scratch with this encoder, for example for another language.",
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Save a new classifier even if the bundled one is better."),
    ] = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="Delete your classifiers, and use the bundled ones.")
    ] = False,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train the classifiers on your own labels.

    The classify and check commands use a new classifier if it is no worse than the bundled one.
    """
    if reset and (labels_path or encoder_name or force):
        raise InputError("--reset cannot be combined with a label file, --encoder or --force.")
    forum = open_forum(forum_directory)

    if reset:
        forum.classifier_training.delete_classifiers()
        if as_json:
            print_json({})
        else:
            print_text("The bundled classifiers are in use.")
        return

    with show_progress() as progress:
        results_by_task = forum.classifier_training.train_classifiers(
            labels_path, encoder=encoder_name, force=force, progress=progress
        )
    if as_json:
        print_json(results_by_task)
        return
    for task, result in results_by_task.items():
        print_text(f"{result.labels:,} labelled {task}. {result.note}")
        if result.shipped and result.learned:
            print_classification_metrics(
                {"bundled": result.shipped, "yours, cross-validated": result.learned}
            )


@app.command("score")
def score_predictions(
    predictions_path: Annotated[
        str,
        typer.Argument(
            metavar="PREDICTIONS", help="The output of classify --json, check --json or orca."
        ),
    ],
    gold_path: Annotated[
        str, typer.Argument(metavar="GOLD", help="The same threads, with their gold labels.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Score predictions with the metrics of SemEval-2019 Task 8."""
    metrics = open_forum(None).experiments.score_predictions(predictions_path, gold_path)
    if as_json:
        print_json(metrics)
    else:
        print_classification_metrics({predictions_path: metrics})


def print_classification_metrics(metrics_by_system: Mapping[str, ClassificationMetrics]) -> None:
    """Print a table of each system's metrics, with their 95% confidence intervals."""
    header = ["", "Accuracy", "Official", "Macro F1", "Average recall"]
    if any(metrics.map for metrics in metrics_by_system.values()):
        header.append("MAP")
    rows = []
    for system_name, metrics in metrics_by_system.items():
        estimates = [metrics.accuracy, metrics.official, metrics.macro_f1, metrics.recall]
        if metrics.map:
            estimates.append(metrics.map)
        rows.append([system_name, *map(_format_estimate, estimates)])
    print_table(header, rows)


def _format_estimate(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.2f}-{estimate.high:.2f})"
