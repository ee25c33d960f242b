"""Evaluating rankers and policies by replaying the forum's history."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import orjson

from threadwise.errors import InputError
from threadwise.evaluation import splits
from threadwise.evaluation.replay import FROZEN_CANDIDATE_COUNT, Scorer, replay_questions
from threadwise.evaluation.report import EvaluationReport
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.history import History
from threadwise.routing.ranker import BASELINES, DEFAULT_RANKER, get_ranker_class
from threadwise.services.directory import ForumDirectory
from threadwise.services.imports import read_threads
from threadwise.services.indexes import IndexService
from threadwise.services.members import MemberService
from threadwise.services.models import ModelService
from threadwise.services.training import TrainingService, validate_settings
from threadwise.store import metadata
from threadwise.text.encoder import NO_ENCODER, resolve_saved_name
from threadwise.timestamps import format_timestamp, parse_timestamp

if TYPE_CHECKING:
    from threadwise.community.simulation import SimulationResult

EvaluationProtocol = Literal["replay", "frozen"]
SUMMARY_KEY = "replay"  # The metadata key of the saved evaluation summary.
# The precision that a timestamp can lose when it is written to a manifest.
TIMESTAMP_TOLERANCE_SECONDS = 1e-4


class EvaluationService:
    """Measures rankers on held-out questions. It never changes a saved model."""

    def __init__(
        self,
        directory: ForumDirectory,
        models: ModelService,
        indexes: IndexService,
        training: TrainingService,
        members: MemberService,
    ) -> None:
        self._directory = directory
        self._models = models
        self._indexes = indexes
        self._training = training
        self._members = members

    def evaluate_rankers(
        self,
        ranker_names: Sequence[str] = (DEFAULT_RANKER,),
        *,
        protocol: EvaluationProtocol = "replay",
        candidate_count: int | None = None,
        test_fraction: float = splits.DEFAULT_TEST_FRACTION,
        test_path: str | Path | None = None,
        validation_path: str | Path | None = None,
        encoder_name: str | None = None,
        settings: Mapping[str, str] | None = None,
        use_saved_models: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> EvaluationReport:
        """Evaluate rankers beside the heuristic baselines. See `Forum.evaluate`."""
        trainable_names = [name for name in ranker_names if name not in BASELINES]
        settings_by_ranker = _group_settings_by_ranker(trainable_names, settings or {})
        candidate_count = _resolve_candidate_count(protocol, candidate_count)
        first_ranker_name = next(iter(ranker_names), DEFAULT_RANKER)
        encoder_name = encoder_name or self._models.get_encoder_name(first_ranker_name)
        history = self._indexes.get_current(encoder_name, progress)
        split, candidates_by_thread = self.build_split(
            history, test_path, validation_path, test_fraction, is_frozen=protocol == "frozen"
        )
        training = replace(split.training, progress=progress)

        scorers: dict[str, Scorer] = {}
        training_seconds = {}
        for name, ranker_settings in settings_by_ranker.items():
            if use_saved_models:
                model = self._load_model_for_split(name, split)
            else:
                model = self._training.fit_ranker(name, training, ranker_settings)
            scorers[name] = model.score
            training_seconds[name] = model.metadata["seconds"] if model.metadata else 0.0
        for name in _select_baselines(history, ranker_names):
            scorers[name] = get_ranker_class(name)().score

        runs = replay_questions(
            history,
            scorers,
            split.test,
            cutoff_time=training.evaluation_cutoff_time,
            candidate_count=candidate_count,
            candidates_by_thread=candidates_by_thread,
            progress=progress,
        )
        return EvaluationReport.from_runs(split, runs, training_seconds, candidate_count)

    def build_split(
        self,
        history: History,
        test_path: str | Path | None = None,
        validation_path: str | Path | None = None,
        test_fraction: float = splits.DEFAULT_TEST_FRACTION,
        *,
        is_frozen: bool = False,
    ) -> tuple[splits.Split, dict[str, list[str]]]:
        """Split by the thread files if `test_path` is set, else by time.

        Returns the split, and the candidate member ids that the files list for each thread id.
        """
        if not test_path:
            if validation_path:
                raise InputError("A validation file requires a test file. Pass --test as well.")
            return splits.split_by_time(history, test_fraction, is_frozen=is_frozen), {}
        test_candidates = _read_candidates(test_path)
        validation_candidates = _read_candidates(validation_path) if validation_path else None
        split = splits.split_by_ids(
            history, test_candidates, validation_candidates, is_frozen=is_frozen
        )
        all_candidates = test_candidates | (validation_candidates or {})
        return split, {thread_id: ids for thread_id, ids in all_candidates.items() if ids}

    def refresh_summary(self) -> dict[str, Any]:
        """Evaluate the default ranker, and store the summary for `get_saved_summary`."""
        summary = self.evaluate_rankers().to_dict()
        summary["measured"] = format_timestamp(int(time.time()))
        metadata.set_value(self._directory.store, SUMMARY_KEY, orjson.dumps(summary))
        return summary

    def get_saved_summary(self) -> dict[str, Any] | None:
        """Return the result of the last `refresh_summary`, or None if it never ran."""
        summary_json = metadata.get_value(self._directory.store, SUMMARY_KEY)
        return orjson.loads(summary_json) if summary_json else None

    def simulate_policies(
        self,
        test_fraction: float = splits.DEFAULT_TEST_FRACTION,
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> list[SimulationResult]:
        """Replay the newest solved questions under several weekly caps."""
        from threadwise.community.simulation import compare_policies

        split = splits.split_by_time(self._indexes.get_current(progress=progress), test_fraction)
        training = replace(split.training, progress=progress)
        model = self._training.fit_ranker(DEFAULT_RANKER, training)
        policy = self._members.get_policy()
        return compare_policies(model, split, policy, progress)

    def _load_model_for_split(self, ranker_name: str, split: splits.Split) -> CalibratedRanker:
        """Return the saved model. Raises `InputError` if it was trained on the test period."""
        model = self._models.get_current(ranker_name)
        model_metadata = model.metadata
        if not model_metadata:
            raise InputError(f"There is no saved {ranker_name} model. Train one, or omit --saved.")
        encoder = split.training.history.encoder
        encoder_name = encoder.name if encoder else NO_ENCODER
        if resolve_saved_name(model_metadata["encoder"]) != resolve_saved_name(encoder_name):
            raise InputError(
                f"The saved {ranker_name} model needs the encoder {model_metadata['encoder']}."
            )

        test_start_time = split.test[0].query_time
        cutoff_time = split.training.until if split.training.is_frozen else test_start_time
        training_end_time = parse_timestamp(model_metadata["until"])
        validation_end_time = parse_timestamp(model_metadata["validation"]["last"] or 0)
        if (
            training_end_time > cutoff_time + TIMESTAMP_TOLERANCE_SECONDS
            or validation_end_time > test_start_time - TIMESTAMP_TOLERANCE_SECONDS
        ):
            cutoff_date = format_timestamp(cutoff_time).partition("T")[0]
            raise InputError(
                f"The saved {ranker_name} model was fitted on posts that it must not have seen "
                f"for this test. Train it with --until {cutoff_date}, "
                "or omit --saved."
            )
        return model


def _read_candidates(path: str | Path) -> dict[str, list[str] | None]:
    return {thread.id: thread.candidates for thread in read_threads(path)}


def _resolve_candidate_count(protocol: str, candidate_count: int | None) -> int | None:
    """Return the length of each candidate list, or None to rank all members."""
    if protocol not in ("replay", "frozen"):
        raise InputError(f"protocol must be replay or frozen, not {protocol!r}.")
    if candidate_count is None:
        return FROZEN_CANDIDATE_COUNT if protocol == "frozen" else None
    if candidate_count < 0:
        raise InputError(f"candidates must be 0 or more, not {candidate_count}.")
    return candidate_count or None


def _select_baselines(history: History, requested_names: Sequence[str]) -> list[str]:
    """Return the baseline names. On a forum without tags, `recent-tags` must be requested."""
    if history.answers.tag_count.any() or "recent-tags" in requested_names:
        return list(BASELINES)
    return [name for name in BASELINES if name != "recent-tags"]


def _group_settings_by_ranker(
    ranker_names: Sequence[str], settings: Mapping[str, str]
) -> dict[str, dict[str, str]]:
    """Give each `RANKER.NAME` setting to that ranker, and any other to all that take settings."""
    if settings and not ranker_names:
        raise InputError(
            f"The simple baselines have no settings, but were given {', '.join(settings)}."
        )
    settings_by_ranker: dict[str, dict[str, str]] = {name: {} for name in ranker_names}
    tunable_names = [name for name in ranker_names if name != DEFAULT_RANKER] or ranker_names
    for key, value in settings.items():
        ranker_name, _, setting_name = key.rpartition(".")
        if ranker_name and ranker_name not in settings_by_ranker:
            raise InputError(f"The setting {key} is for {ranker_name}, which is not being trained.")
        for name in [ranker_name] if ranker_name else tunable_names:
            settings_by_ranker[name][setting_name] = value
    for name, ranker_settings in settings_by_ranker.items():
        validate_settings(name, ranker_settings)
    return settings_by_ranker
