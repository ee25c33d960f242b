"""Runs pre-training on one or more forums, and writes the resulting checkpoint."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from threadwise.artifacts import read_manifest
from threadwise.errors import CorruptModelError, InputError
from threadwise.neural.hardware import get_accelerator
from threadwise.neural.runs import TrainingResult, build_checkpoint_path
from threadwise.neural.training import Schedule, shuffled_batches, train
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.rankers.expertplm.training.checkpoints import (
    CheckpointManifest,
    save_checkpoint,
    verify_checkpoint,
)
from threadwise.rankers.expertplm.training.encoder import resolve_training_settings
from threadwise.rankers.expertplm.training.pretraining_tasks import (
    PretrainingExample,
    PretrainingModel,
    build_examples,
)
from threadwise.routing.ranker import TrainingContext
from threadwise.timestamps import format_timestamp

MIN_EXAMPLE_COUNT = 5
DEFAULT_STEP_COUNT = 1000
VOTE_LEARNING_RATE_FACTOR = 10  # The vote embeddings start from zero, not from trained weights.
LOSS_WINDOW_DIVISOR = 10  # The first and last losses are means over a tenth of the steps.
CACHED_CHECKPOINT_SUFFIX = ".pretrained"
PRETRAINING_SETTING_NAMES = {
    "checkpoint",
    "history",
    "tokens",
    "titles",
    "chunks",
    "tags",
    "votes",
    "encoder_dropout",
    "minutes",
    "pretrain_steps",
    "pretrain_tokens",
    "pretrain_rate",
    "lines",
    "mask_ratio",
    "reputation",
    "interest",
}


@dataclass(frozen=True)
class PretrainingKey:
    """Everything that determines the result of pre-training. Its `repr` names cache files."""

    data_versions: list[tuple[Path, int, float, int]]  # Store path, revision, cutoff and seed.
    settings: dict[str, object]

    @classmethod
    def from_contexts(
        cls, contexts: Sequence[TrainingContext], settings: ExpertPLMSettings
    ) -> Self:
        """Return the key of pre-training on `contexts`, one per forum."""
        data_versions = [
            (context.history.store.path, context.history.revision, context.until, context.seed)
            for context in contexts
        ]
        setting_names = set(PRETRAINING_SETTING_NAMES)
        if settings.interest:  # The only task that uses pooled embeddings.
            setting_names.add("pooling")
        return cls(data_versions, settings.model_dump(include=setting_names))


def resolve_pretraining_settings(overrides: Mapping[str, object]) -> ExpertPLMSettings:
    """Resolve `overrides`, with `DEFAULT_STEP_COUNT` steps if `pretrain_steps` would be 0."""
    settings = resolve_training_settings(overrides)
    step_count = settings.pretrain_steps or DEFAULT_STEP_COUNT
    return settings.model_copy(update={"pretrain_steps": step_count})


def pretrain_encoder(
    contexts: Sequence[TrainingContext], settings: ExpertPLMSettings, output_directory: Path
) -> CheckpointManifest:
    """Pre-train on `contexts`, one per forum, and write a checkpoint to a new directory.

    The first context supplies the seed, the cache directory and the progress callback.
    """
    verify_checkpoint(settings.checkpoint)
    torch.manual_seed(contexts[0].seed)
    model = PretrainingModel(settings)
    examples = [
        example for context in contexts for example in build_examples(context, model.encoder)
    ]
    if len(examples) < MIN_EXAMPLE_COUNT:
        raise InputError(
            f"Pre-training needs at least {MIN_EXAMPLE_COUNT} examples from before the cutoff, and "
            f"the data has {len(examples)}. Import more threads, add another --forum, or choose a "
            "later --until."
        )
    result = _train_model(model, examples, contexts)

    window_size = max(result.steps // LOSS_WINDOW_DIVISOR, 1)
    cutoff_times = [min(context.until, context.history.latest_post_time) for context in contexts]
    manifest = CheckpointManifest(
        kind="expertplm-pretrained",
        settings=settings.model_dump(include=PRETRAINING_SETTING_NAMES),
        until=[format_timestamp(cutoff_time) for cutoff_time in cutoff_times],
        lines=len(examples),
        tokens=_count_tokens(examples),
        steps=result.steps,
        first_loss=float(np.mean(result.losses[:window_size])),
        last_loss=float(np.mean(result.losses[-window_size:])),
    )
    if get_accelerator().is_local_main_process:
        save_checkpoint(output_directory, model.encoder, contexts, manifest)
    get_accelerator().wait_for_everyone()
    return manifest


def pretrain_with_cache(
    training: TrainingContext, settings: ExpertPLMSettings, cache_directory: Path
) -> Path:
    """Return the directory of a checkpoint pre-trained on one forum, reusing a cached one."""
    key = PretrainingKey.from_contexts([training], settings)
    directory = build_checkpoint_path(cache_directory, key).with_suffix(CACHED_CHECKPOINT_SUFFIX)
    try:
        read_manifest(directory)
    except CorruptModelError:  # Also raised if the directory is missing.
        shutil.rmtree(directory, ignore_errors=True)
        pretrain_encoder([training], settings, directory)
    return directory


def _train_model(
    model: PretrainingModel,
    examples: Sequence[PretrainingExample],
    contexts: Sequence[TrainingContext],
) -> TrainingResult:
    settings = model.encoder.settings
    first_context = contexts[0]
    batch_size = max(round(settings.pretrain_tokens * len(examples) / _count_tokens(examples)), 1)
    schedule = Schedule(
        steps=settings.pretrain_steps,
        rate=settings.pretrain_rate,
        time_budget_minutes=settings.minutes,
        seed=first_context.seed,
    )
    checkpoint_path = None
    if first_context.cache_directory:
        key = PretrainingKey.from_contexts(contexts, settings)
        checkpoint_path = build_checkpoint_path(first_context.cache_directory, key)
    vote_learning_rate = VOTE_LEARNING_RATE_FACTOR * settings.pretrain_rate
    return train(
        model,
        shuffled_batches(examples, batch_size, first_context.seed),
        schedule,
        rates_by_module={model.encoder.vote_embeddings: vote_learning_rate},
        checkpoint_path=checkpoint_path,
        progress=first_context.progress,
        stage="Pre-training",
    )


def _count_tokens(examples: Sequence[PretrainingExample]) -> int:
    return sum(len(example.sequence.token_ids) for example in examples)
