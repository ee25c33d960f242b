"""The papers' experiments: ExpertPLM's pre-training and studies, and AUTOHOME-ORCA."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from threadwise.checking.tasks import Task
from threadwise.errors import InputError
from threadwise.evaluation import splits
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.routing.ranker import TrainingContext
from threadwise.services.directory import ForumDirectory
from threadwise.services.evaluation import EvaluationService
from threadwise.services.indexes import IndexService
from threadwise.text.encoder import NO_ENCODER
from threadwise.timestamps import TimestampLike, parse_timestamp

if TYPE_CHECKING:
    from threadwise.evaluation.classification_metrics import ClassificationMetrics
    from threadwise.experiments.expertplm_results import StudyResult
    from threadwise.rankers.expertplm.training.checkpoints import CheckpointManifest


class ExperimentService:
    """Runs the experiments. All but `score_predictions` need the `neural` extra."""

    def __init__(
        self, directory: ForumDirectory, indexes: IndexService, evaluation: EvaluationService
    ) -> None:
        self._cache_directory = directory.cache_directory / "expertplm"
        self._indexes = indexes
        self._evaluation = evaluation

    def pretrain_expertplm(
        self,
        output_directory: str | Path,
        *,
        others: Sequence[ExperimentService] = (),
        until: TimestampLike | None = None,
        settings: Mapping[str, str] | None = None,
        seed: int = 0,
        progress: ProgressCallback = ignore_progress,
    ) -> CheckpointManifest:
        """Pre-train on this forum and those of `others`, and write a checkpoint for any forum.

        Only posts before `until` are read. The default is each forum's training split.
        """
        from threadwise.rankers.expertplm.training import pretraining

        if Path(output_directory).exists():
            raise InputError(f"{output_directory} already exists. Specify a new directory.")
        pretraining_settings = pretraining.resolve_pretraining_settings(settings or {})
        contexts = [
            service.build_pretraining_context(until, progress) for service in (self, *others)
        ]
        contexts[0] = replace(
            contexts[0], seed=seed, progress=progress, cache_directory=self._cache_directory
        )
        return pretraining.pretrain_encoder(contexts, pretraining_settings, Path(output_directory))

    def build_pretraining_context(
        self, until: TimestampLike | None, progress: ProgressCallback
    ) -> TrainingContext:
        """Return this forum's posts before `until`, or its training split if `until` is None."""
        history = self._indexes.get_current(NO_ENCODER, progress)
        if until is None:
            return splits.split_by_time(history).training
        return TrainingContext(history, parse_timestamp(until))

    def run_study(
        self,
        name: str,
        values: Sequence[str] = (),
        *,
        seeds: int = 5,
        test: str | Path | None = None,
        validation: str | Path | None = None,
        on_validation: bool = False,
        settings: Mapping[str, str] | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> StudyResult:
        """Run the study "ablations", "share" or "mask-ratio", or compare `values` of a setting.

        To choose a setting, use `on_validation`, which leaves the test split for reporting.
        """
        from threadwise.experiments.expertplm_studies import StudyRunner

        if seeds < 1:
            raise InputError(f"A study needs at least one seed, not {seeds}.")
        history = self._indexes.get_current(NO_ENCODER, progress)
        split, candidates_by_thread = self._evaluation.build_split(
            history, test, validation, is_frozen=True
        )
        training = replace(split.training, progress=progress)
        targets = list(training.validation_targets) if on_validation else split.test
        runner = StudyRunner(
            split=splits.Split(training, targets),
            candidates_by_thread=candidates_by_thread,
            overrides=settings or {},
            cache_directory=self._cache_directory / "studies",
        )
        return runner.run_study(name, values, seed_count=seeds)

    def run_orca(
        self,
        task: str,
        train_path: str | Path,
        paths_by_split: Mapping[str, str | Path],
        output_directory: str | Path,
        *,
        systems: Sequence[str] = ("orca",),
        corpus: str | Path | None = None,
        settings: Mapping[str, object] | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> dict[str, dict[str, ClassificationMetrics]]:
        """Train `systems` from the AUTOHOME-ORCA paper, and return their metrics by split."""
        from threadwise.experiments.orca.comparison import compare_systems
        from threadwise.experiments.orca.settings import resolve_orca_settings

        return compare_systems(
            Task(task),
            systems,
            train_path,
            paths_by_split,
            corpus=corpus,
            settings=resolve_orca_settings(settings or {}),
            output_directory=Path(output_directory),
            progress=progress,
        )

    def score_predictions(
        self, predictions_path: str | Path, gold_path: str | Path
    ) -> ClassificationMetrics:
        """Score the output of `classify --json`, `check --json` or `orca` against gold labels."""
        from threadwise.evaluation.predictions import evaluate_prediction_file

        return evaluate_prediction_file(predictions_path, gold_path)
