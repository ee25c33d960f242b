"""Training a ranker on the forum's history."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace

from threadwise.artifacts import Manifest
from threadwise.errors import InputError, ThreadwiseError
from threadwise.evaluation import splits
from threadwise.evaluation.replay import replay_questions
from threadwise.progress import ProgressCallback
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.ranker import TrainingContext, get_ranker_class
from threadwise.services.directory import ForumDirectory
from threadwise.services.indexes import IndexService
from threadwise.services.models import ModelService
from threadwise.timestamps import TimestampLike, parse_timestamp


class TrainingService:
    """Fits rankers, and saves them as new model versions."""

    def __init__(
        self, directory: ForumDirectory, models: ModelService, indexes: IndexService
    ) -> None:
        self._directory = directory
        self._models = models
        self._indexes = indexes

    def train_ranker(
        self,
        ranker_name: str,
        *,
        until: TimestampLike | None,
        encoder_name: str | None,
        settings: Mapping[str, str] | None,
        seed: int,
        only_if_no_worse: bool,
        progress: ProgressCallback,
    ) -> Manifest:
        """Fit and save a ranker. `Forum.train` describes the parameters and the result."""
        validate_settings(ranker_name, settings)
        cutoff_time = math.inf if until is None else parse_timestamp(until)
        encoder_name = encoder_name or self._models.get_saved_encoder_name(ranker_name)
        history = self._indexes.get_current(encoder_name, progress)
        training = splits.build_training_context(history, cutoff_time)
        if not training.targets and not training.validation_targets:
            period = "" if until is None else f" before {until}"
            raise InputError(
                "There is nothing to learn from: "
                f"no question had an answer from another member{period}."
            )

        training = replace(training, seed=seed, progress=progress)
        model = self.fit_ranker(ranker_name, training, settings)
        is_rejected = only_if_no_worse and self._is_worse_than_current(model, training)
        is_main_process = os.environ.get("RANK", "0") == "0"  # `torchrun` sets RANK.
        if is_main_process and not is_rejected:
            self._models.save_version(model)
        return {"ranker": ranker_name, "saved": not is_rejected} | dict(model.metadata or {})

    def fit_ranker(
        self, ranker_name: str, training: TrainingContext, settings: Mapping[str, str] | None = None
    ) -> CalibratedRanker:
        """Fit and calibrate a ranker without saving it."""
        cache_directory = self._directory.cache_directory / ranker_name
        training = replace(training, cache_directory=cache_directory)
        return CalibratedRanker.fit(ranker_name, training, settings)

    def _is_worse_than_current(self, model: CalibratedRanker, training: TrainingContext) -> bool:
        """Return whether `model` has a lower validation MRR than the saved model."""
        version_directory = self._directory.get_model_registry(model.name).get_current_version()
        if not training.validation_targets or not version_directory:
            return False
        try:
            # The copy in memory can outlive its files, so the model is read from disk.
            current_model = self._models.load_version(model.name, version_directory)
        except ThreadwiseError:
            return False  # Any model is better than an unreadable one.
        scorers = {"new": model.score, "current": current_model.score}
        runs = replay_questions(training.history, scorers, training.validation_targets)
        return runs["new"].mrr < runs["current"].mrr


def validate_settings(ranker_name: str, settings: Mapping[str, str] | None) -> None:
    """Raise `InputError` for an unknown ranker or setting, before any slow work starts."""
    get_ranker_class(ranker_name)(settings)
