"""The commands that need the `neural` extra: the papers' experiments, and exporting an encoder."""

from pathlib import Path
from typing import Annotated

import typer

from threadwise.checking.tasks import Task
from threadwise.cli.classifier_training import print_classification_metrics
from threadwise.cli.options import (
    ForumOption,
    JsonOption,
    SeedOption,
    SettingsOption,
    TestSplitOption,
    ValidationSplitOption,
    parse_settings,
)
from threadwise.cli.output import print_json, print_notice, print_table, print_text, show_progress
from threadwise.cli.resources import open_forum
from threadwise.errors import InputError

app = typer.Typer()


@app.command("pretrain")
def pretrain_expertplm(
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new directory for the checkpoint.")
    ],
    forum_directories: Annotated[
        list[Path] | None,
        typer.Option("--forum", metavar="DIR", help="A forum directory. Repeatable."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(
            "--until",
            metavar="DATE",
            help="Use only posts before this date. Default: the training split of evaluate.",
        ),
    ] = None,
    setting_pairs: SettingsOption = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Pre-train ExpertPLM on one or more forums.

    Requires the neural extra.
    """
    forums = [open_forum(directory) for directory in forum_directories or []]
    first_forum, *other_forums = forums or [open_forum(None)]
    with show_progress() as progress:
        manifest = first_forum.experiments.pretrain_expertplm(
            output_directory,
            others=[forum.experiments for forum in other_forums],
            until=until,
            settings=parse_settings(setting_pairs),
            seed=seed,
            progress=progress,
        )
    if as_json:
        print_json(manifest)
        return
    print_text(f"Pre-trained for {manifest['steps']:,} steps on {manifest['tokens']:,} tokens.")
    print_text(f"The loss went from {manifest['first_loss']:.2f} to {manifest['last_loss']:.2f}.")
    print_text(
        "Fine-tune it with: "
        f"threadwise train --ranker expertplm --set checkpoint={output_directory}"
    )


@app.command("study")
def run_study(
    study_name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="The study: ablations, share, mask-ratio, or any setting's name."
        ),
    ],
    values: Annotated[
        list[str] | None, typer.Argument(metavar="VALUES", help="The values to compare.")
    ] = None,
    seed_count: Annotated[
        int, typer.Option("--seeds", metavar="N", min=1, help="The number of runs of each variant.")
    ] = 5,
    test_path: TestSplitOption = None,
    validation_path: ValidationSplitOption = None,
    on_validation: Annotated[
        bool,
        typer.Option(
            "--on-validation", help="Evaluate on the validation split, to choose a setting."
        ),
    ] = False,
    plot_path: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE", help="The SVG plot. Default: study-NAME.svg."),
    ] = None,
    setting_pairs: SettingsOption = None,
    forum_directory: ForumOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare variants of ExpertPLM over several seeds.

    Prints a table, and writes a plot. Requires the neural extra.
    """
    forum = open_forum(forum_directory)
    with show_progress() as progress:
        result = forum.experiments.run_study(
            study_name,
            values or (),
            seeds=seed_count,
            test=test_path,
            validation=validation_path,
            on_validation=on_validation,
            settings=parse_settings(setting_pairs),
            progress=progress,
        )
    if as_json:
        print_json(result.build_summary())
    else:
        print_table(*result.format_table())
        print_text(
            "Each p-value compares MRR with the first row. "
            "Shuffled: each question's text is replaced with another question's."
        )
    plot_path = plot_path or Path(f"study-{study_name}.svg")
    plot_path.write_text(result.render_plot(), encoding="utf-8")
    print_notice(f"Wrote {plot_path}.")


@app.command("orca")
def run_orca(
    task: Annotated[
        Task,
        typer.Argument(
            metavar="TASK", help="The task: questions (subtask A) or answers (subtask B)."
        ),
    ],
    train_path: Annotated[
        str, typer.Option("--train", metavar="FILE", help="The labelled threads to train on.")
    ],
    dev_path: Annotated[
        str | None,
        typer.Option(
            "--dev", metavar="FILE", help="Development threads to predict, and score if labelled."
        ),
    ] = None,
    test_path: Annotated[
        str | None,
        typer.Option(
            "--test", metavar="FILE", help="Test threads to predict, and score if labelled."
        ),
    ] = None,
    corpus_path: Annotated[
        str | None,
        typer.Option(
            "--corpus",
            metavar="FILE",
            help="The threads to pre-train on. Default: those of --train.",
        ),
    ] = None,
    system_names: Annotated[
        list[str] | None,
        typer.Option(
            "--system", metavar="NAME", help="A system to train, or all. Repeatable. Default: orca."
        ),
    ] = None,
    output_directory: Annotated[
        Path,
        typer.Option("--out", metavar="DIR", help="The directory for checkpoints and predictions."),
    ] = Path("orca"),
    setting_pairs: SettingsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train AUTOHOME-ORCA, or the systems that its paper compares.

    Requires the neural extra.
    """
    optional_paths = {"dev": dev_path, "test": test_path}
    paths_by_split = {split: path for split, path in optional_paths.items() if path}
    if not paths_by_split:
        raise InputError("Give the threads to predict, with --dev FILE or --test FILE.")
    with show_progress() as progress:
        metrics_by_split = open_forum(None).experiments.run_orca(
            task,
            train_path,
            paths_by_split,
            output_directory,
            systems=system_names or ["orca"],
            corpus=corpus_path,
            settings=parse_settings(setting_pairs),
            progress=progress,
        )
    print_notice(f"Predictions are in {output_directory / 'predictions'}.")
    if as_json:
        print_json(metrics_by_split)
        return
    for split, metrics_by_system in metrics_by_split.items():
        print_text(split)
        print_classification_metrics(metrics_by_system)


@app.command("export-encoder")
def export_encoder(
    encoder_name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A sentence encoder: a Hugging Face model name or a directory."
        ),
    ],
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new directory for the exported encoder.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Export a sentence encoder to ONNX, for use with --encoder.

    Exporting requires the neural extra. The exported encoder runs without it.
    """
    from threadwise.neural import sentence_encoder

    cosine_similarity = sentence_encoder.export_encoder(encoder_name, output_directory)
    if as_json:
        print_json({"folder": str(output_directory), "cosine": cosine_similarity})
        return
    print_text(
        f"Wrote {output_directory}. Its cosine similarity to the original is "
        f"{cosine_similarity:.3f}. Use it with --encoder {output_directory}."
    )
