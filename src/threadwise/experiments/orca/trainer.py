"""Pre-training and fine-tuning, cached in an output directory.

Each run has a subdirectory named after a hash of its configuration and data. Systems therefore
share the networks that they have in common, and an interrupted run resumes.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForMaskedLM

from threadwise.atomic import write_atomically
from threadwise.checking.tasks import Post
from threadwise.experiments.orca.checkpoints import (
    ModelCheckpoint,
    TrainingConfig,
    save_trainable_weights,
)
from threadwise.experiments.orca.inputs import Segments
from threadwise.experiments.orca.networks import HeadType, SequenceClassifier, TokenizedExample
from threadwise.experiments.orca.settings import OrcaSettings
from threadwise.neural.hardware import get_accelerator
from threadwise.neural.masking import MaskedLanguageModel
from threadwise.neural.pretrained import load_pretrained
from threadwise.neural.runs import build_checkpoint_path
from threadwise.neural.training import Schedule, shuffled_batches, train
from threadwise.progress import ProgressCallback, ignore_progress

RESUME_FILE_NAME = "run.safetensors"
RESULT_FILE_NAME = "done.json"  # written last, so its presence marks a completed run

Predictor = Callable[[Sequence[Post]], NDArray[np.float64]]
"""Returns probabilities of shape (posts, labels), with the columns in the task's label order."""

LabelledInputs = Sequence[tuple[Segments, int]]
"""Pairs of an encoder input and its label index."""


@dataclass(frozen=True)
class OrcaTrainer:
    """Trains the networks that the systems request, unless `output_directory` has them."""

    output_directory: Path
    settings: OrcaSettings
    corpus: Sequence[str]  # forum text for domain-adaptive pre-training
    usernames_by_id: Mapping[str, str]  # for the ablation of input fields
    progress: ProgressCallback = ignore_progress

    def create_config(
        self,
        head_type: HeadType,
        *,
        epoch_count: int,
        batch_size: int,
        learning_rate: float,
        domain_pretraining: bool = True,
    ) -> TrainingConfig:
        """Return a fine-tuning configuration. With `domain_pretraining`, pre-train first."""
        settings = self.settings
        return TrainingConfig(
            base_checkpoint=self.pretrain_encoder() if domain_pretraining else settings.checkpoint,
            head_type=head_type,
            epoch_count=epoch_count,
            batch_size=batch_size,
            learning_rate=learning_rate,
            head_learning_rate=settings.head_rate,
            max_token_count=settings.max_tokens,
            frozen_layer_count=settings.frozen_layers,
            seed=settings.seed,
        )

    def pretrain_encoder(self) -> str:
        """Continue masked language modelling on `corpus`, and return the resulting checkpoint."""
        settings = self.settings
        if not settings.pretraining_steps:
            return settings.checkpoint
        run_directory = self._create_run_directory(
            settings.checkpoint,
            settings.pretraining_steps,
            settings.pretraining_rate,
            settings.seed,
            settings.pretraining_batch,
            settings.max_tokens,
            self.corpus,
        )
        if not (run_directory / RESULT_FILE_NAME).exists():
            losses = self._run_pretraining(run_directory)
            _write_result(run_directory, losses)
        return str(run_directory)

    def finetune_network(
        self,
        stage: str,
        config: TrainingConfig,
        train_inputs: LabelledInputs,
        validation_inputs: LabelledInputs = (),
        checkpoint_count: int = 1,
    ) -> list[ModelCheckpoint]:
        """Return the `checkpoint_count` epochs with the highest validation accuracy, best first.

        Without `validation_inputs`, return the last epoch. `stage` labels the progress bar.
        """
        run_directory = self._create_run_directory(
            astuple(config), train_inputs, validation_inputs, checkpoint_count
        )
        result_path = run_directory / RESULT_FILE_NAME
        if not result_path.exists():
            accuracies = self._run_finetuning(
                stage, run_directory, config, train_inputs, validation_inputs
            )
            best_accuracies = _prune_checkpoints(run_directory, accuracies, checkpoint_count)
            _write_result(run_directory, best_accuracies)
        return [
            ModelCheckpoint(config, run_directory / file_name, accuracy)
            for file_name, accuracy in json.loads(result_path.read_bytes()).items()
        ]

    def _run_pretraining(self, run_directory: Path) -> list[float]:
        """Save the pre-trained model in `run_directory`, and return the loss of each step."""
        settings = self.settings
        torch.manual_seed(settings.seed)
        model, tokenizer = load_pretrained(settings.checkpoint, AutoModelForMaskedLM)
        encoding = tokenizer(list(self.corpus), truncation=True, max_length=settings.max_tokens)
        # Texts of similar length share a batch, to reduce padding. Only the batches are shuffled.
        batches = list(batched(sorted(encoding.input_ids, key=len), settings.pretraining_batch))
        sample_batches = shuffled_batches(batches, batch_size=1, seed=settings.seed)
        schedule = Schedule(
            steps=settings.pretraining_steps, rate=settings.pretraining_rate, seed=settings.seed
        )
        result = train(
            MaskedLanguageModel(model, tokenizer),
            lambda step: sample_batches(step)[0],
            schedule,
            checkpoint_path=run_directory / RESUME_FILE_NAME,
            progress=self.progress,
            stage="Pre-training on the forum's text",
        )
        if get_accelerator().is_local_main_process:
            model.save_pretrained(run_directory)
            tokenizer.save_pretrained(run_directory)
        return result.losses

    def _run_finetuning(
        self,
        stage: str,
        run_directory: Path,
        config: TrainingConfig,
        train_inputs: LabelledInputs,
        validation_inputs: LabelledInputs,
    ) -> dict[str, float]:
        """Save weights in `run_directory`, and return the validation accuracy by file name.

        Every epoch is saved if there are `validation_inputs`, and otherwise only the last one.
        """
        network, tokenizer = config.build_network()
        train_examples = [config.tokenize_example(tokenizer, *pair) for pair in train_inputs]
        validation_examples = [
            config.tokenize_example(tokenizer, *pair) for pair in validation_inputs
        ]
        steps_per_epoch = math.ceil(len(train_examples) / config.batch_size)

        def validate_network() -> float:
            return _compute_accuracy(network, validation_examples)

        def save_epoch(step: int, _accuracy: float) -> None:
            file_name = _format_weights_file_name(step // steps_per_epoch)
            save_trainable_weights(network, run_directory / file_name)

        schedule = Schedule(
            steps=config.epoch_count * steps_per_epoch,
            rate=config.learning_rate,
            evaluation_count=config.epoch_count,
            early_stopping_patience=config.epoch_count,  # disables early stopping
            seed=config.seed,
        )
        result = train(
            network,
            shuffled_batches(train_examples, config.batch_size, config.seed),
            schedule,
            validate=validate_network if validation_examples else None,
            on_evaluation=save_epoch,
            rates_by_module={network.head: config.head_learning_rate},
            checkpoint_path=run_directory / RESUME_FILE_NAME,
            progress=self.progress,
            stage=stage,
        )
        if not validation_examples:
            save_epoch(result.steps, math.nan)
            return {_format_weights_file_name(config.epoch_count): math.nan}
        return {
            _format_weights_file_name(epoch): accuracy
            for epoch, accuracy in enumerate(result.scores, start=1)
        }

    def _create_run_directory(self, *cache_key: object) -> Path:
        run_directory = build_checkpoint_path(
            self.output_directory.resolve(), *cache_key
        ).with_suffix("")
        run_directory.mkdir(parents=True, exist_ok=True)
        return run_directory


def _compute_accuracy(network: SequenceClassifier, examples: Sequence[TokenizedExample]) -> float:
    predicted_labels = network.compute_logits(examples).argmax(dim=1).cpu().numpy()
    return float(np.mean(predicted_labels == [example.label_index for example in examples]))


def _format_weights_file_name(epoch: int) -> str:
    return f"epoch-{epoch}.safetensors"


def _prune_checkpoints(
    run_directory: Path, accuracies: Mapping[str, float], checkpoint_count: int
) -> dict[str, float]:
    """Delete all but the `checkpoint_count` most accurate files, and return those, best first."""
    file_names = sorted(accuracies, key=lambda file_name: accuracies[file_name], reverse=True)
    for file_name in file_names[checkpoint_count:]:
        (run_directory / file_name).unlink(missing_ok=True)
    return {file_name: accuracies[file_name] for file_name in file_names[:checkpoint_count]}


def _write_result(run_directory: Path, result: object) -> None:
    """Mark the run as completed, and wait until every process can read its result."""
    if get_accelerator().is_local_main_process:
        with write_atomically(run_directory / RESULT_FILE_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(result))
    get_accelerator().wait_for_everyone()
