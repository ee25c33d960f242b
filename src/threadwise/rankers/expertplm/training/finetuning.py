"""Fine-tunes a checkpoint on one forum: first the head alone, then the encoders too."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import torch

from threadwise.neural.hardware import get_accelerator, translate_memory_errors
from threadwise.neural.runs import TrainingResult, build_checkpoint_path
from threadwise.neural.training import Schedule, train
from threadwise.rankers.expertplm.onnx_model import ModelFiles
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.rankers.expertplm.training.checkpoints import reject_leaking_checkpoint
from threadwise.rankers.expertplm.training.encoder import resolve_training_settings
from threadwise.rankers.expertplm.training.export import export_model
from threadwise.rankers.expertplm.training.network import TwoTowerModel
from threadwise.rankers.expertplm.training.pretraining import PretrainingKey, pretrain_with_cache
from threadwise.rankers.expertplm.training.sampling import BatchSampler, FinetuningBatch
from threadwise.routing.ranker import TrainingContext

# These label the progress bar, and are keys in the manifest.
HEAD_STAGE = "Training the head"
ENCODER_STAGE = "Fine-tuning"
LOSS_DECIMALS = 4


class StageSummary(TypedDict):
    """The manifest entry of one training stage."""

    steps: int
    seconds: int
    best_step: int | None
    stopped: str | None  # The reason for stopping early, if any.
    validation_losses: list[float]


@dataclass(frozen=True)
class FinetuningResult:
    """An exported model, and how it was trained."""

    files: ModelFiles
    settings: ExpertPLMSettings
    summaries_by_stage: dict[str, StageSummary]


def finetune_model(training: TrainingContext, overrides: Mapping[str, object]) -> FinetuningResult:
    """Pre-train if the settings specify it, then fine-tune and export."""
    settings = resolve_training_settings(overrides)
    reject_leaking_checkpoint(settings.checkpoint, training)
    with translate_memory_errors(), _prepare_checkpoint(training, settings) as checkpoint:
        torch.manual_seed(training.seed)
        model = TwoTowerModel(checkpoint, settings).to(get_accelerator().device)
        input_builder = model.expert_tower.encoder.create_input_builder(training)
        results_by_stage = _StageRunner(model, BatchSampler(training, input_builder)).run_stages()
        files = export_model(model, input_builder)
    summaries = {stage: _summarize_stage(result) for stage, result in results_by_stage.items()}
    return FinetuningResult(files, settings, summaries)


@contextmanager
def _prepare_checkpoint(
    training: TrainingContext, settings: ExpertPLMSettings
) -> Iterator[str | Path]:
    """Yield the checkpoint to fine-tune, after `settings.pretrain_steps` of pre-training.

    A pre-trained checkpoint stays in the cache until the block succeeds, so that an interrupted
    run does not repeat the pre-training.
    """
    if not settings.pretrain_steps:
        yield settings.checkpoint
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = training.cache_directory or Path(temporary_directory)
        checkpoint_directory = pretrain_with_cache(training, settings, cache_directory)
        yield checkpoint_directory
        shutil.rmtree(checkpoint_directory, ignore_errors=True)


class _StageRunner:
    """Runs the stages, which share one time budget, validation batch and sequence of batches."""

    def __init__(self, model: TwoTowerModel, sampler: BatchSampler) -> None:
        self._model = model
        self._sampler = sampler
        self._settings = sampler.settings
        self._training = sampler.training
        self._batches_per_step = sampler.settings.rounds or get_accelerator().num_processes
        self._validation_batch = sampler.build_validation_batch()
        self._results_by_stage: dict[str, TrainingResult] = {}

    def run_stages(self) -> dict[str, TrainingResult]:
        """Train the model in place, and return the result of each stage that has steps."""
        model = self._model
        settings = self._settings
        first_batch = self._sampler.sample_batch(0)
        model.question_tower.fit_standardization(first_batch.questions)
        model.expert_tower.fit_standardization(first_batch.chunks)
        if settings.head_steps:
            for tower in model.towers:
                tower.freeze_encoder()
            self._run_stage(HEAD_STAGE, settings.head_steps, first_step=0)
        if settings.steps:
            for tower in model.towers:
                tower.unfreeze_encoder(settings.frozen)
            self._run_stage(ENCODER_STAGE, settings.steps, first_step=settings.head_steps)
        return self._results_by_stage

    def _run_stage(self, stage: str, step_count: int, first_step: int) -> None:
        def sample_step_batches(step: int) -> list[FinetuningBatch]:
            first_index = (first_step + step) * self._batches_per_step
            batch_indices = range(first_index, first_index + self._batches_per_step)
            return [self._sampler.sample_batch(index) for index in batch_indices]

        schedule = Schedule(
            steps=step_count,
            rate=self._settings.head_rate,
            evaluation_count=self._settings.evaluations,
            time_budget_minutes=self._get_remaining_minutes(),
            seed=self._training.seed,
        )
        self._results_by_stage[stage] = train(
            self._model,
            sample_step_batches,
            schedule,
            validate=self._compute_validation_score if self._validation_batch else None,
            rates_by_module={tower.encoder: self._settings.rate for tower in self._model.towers},
            checkpoint_path=self._build_checkpoint_path(stage),
            progress=self._training.progress,
            stage=stage,
        )

    def _compute_validation_score(self) -> float:
        """Return the negated validation loss, since `train` maximizes the score."""
        return -float(self._model([self._validation_batch]))

    def _get_remaining_minutes(self) -> float | None:
        if self._settings.minutes is None:
            return None
        elapsed_seconds = sum(result.seconds for result in self._results_by_stage.values())
        return self._settings.minutes - elapsed_seconds / 60

    def _build_checkpoint_path(self, stage: str) -> Path | None:
        directory = self._training.cache_directory
        if directory is None:
            return None
        pretraining_key = PretrainingKey.from_contexts([self._training], self._settings)
        return build_checkpoint_path(
            directory, stage, pretraining_key, self._settings, self._batches_per_step
        )


def _summarize_stage(result: TrainingResult) -> StageSummary:
    return StageSummary(
        steps=result.steps,
        seconds=round(result.seconds),
        best_step=result.best_step,
        stopped=result.stopped,
        validation_losses=[round(-score, LOSS_DECIMALS) for score in result.scores],
    )
