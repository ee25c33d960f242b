"""A network's training configuration, and its saved weights with their cached predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from transformers import PreTrainedTokenizerBase

from threadwise.atomic import write_atomically
from threadwise.experiments.orca.inputs import Segments
from threadwise.experiments.orca.networks import (
    EncoderClassifier,
    HeadType,
    SequenceClassifier,
    TextCNN,
    TokenizedExample,
)
from threadwise.neural.hardware import enter_inference_mode, get_accelerator
from threadwise.neural.pretrained import freeze_lower_layers, load_pretrained
from threadwise.neural.runs import build_checkpoint_path


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The hyperparameters that, with the training examples, determine a network's weights."""

    base_checkpoint: str  # a Hugging Face model id or a directory
    head_type: HeadType
    epoch_count: int
    batch_size: int
    learning_rate: float
    head_learning_rate: float
    max_token_count: int
    frozen_layer_count: int
    seed: int

    def build_network(self) -> tuple[SequenceClassifier, PreTrainedTokenizerBase]:
        """Return the network with its initial weights, on the training device."""
        torch.manual_seed(self.seed)
        encoder, tokenizer = load_pretrained(self.base_checkpoint)
        if self.frozen_layer_count:
            freeze_lower_layers(encoder, self.frozen_layer_count)
        head_type = self.head_type
        network = TextCNN(encoder) if head_type == "cnn" else EncoderClassifier(encoder, head_type)
        return network.to(get_accelerator().device), tokenizer

    def tokenize_example(
        self, tokenizer: PreTrainedTokenizerBase, segments: Segments, label_index: int = 0
    ) -> TokenizedExample:
        """Tokenize `segments`, truncated to `max_token_count` tokens in total."""
        encoding = tokenizer(
            *segments, truncation=True, max_length=self.max_token_count, return_token_type_ids=True
        )
        return TokenizedExample(encoding["input_ids"], encoding["token_type_ids"], label_index)


@dataclass(frozen=True)
class ModelCheckpoint:
    """A network's trainable weights at the end of one epoch."""

    config: TrainingConfig
    weights_path: Path
    validation_accuracy: float  # NaN if there were no validation examples

    def predict_probabilities(self, inputs: Sequence[Segments]) -> NDArray[np.float64]:
        """Return probabilities of shape (inputs, classes), cached beside the weights."""
        cache_path = build_checkpoint_path(self.weights_path.parent, self.weights_path.name, inputs)
        if cache_path.exists():
            return load_file(cache_path)["probabilities"].numpy()
        network, tokenizer = self.config.build_network()
        # The file omits frozen weights, which come from the base checkpoint.
        network.load_state_dict(load_file(self.weights_path), strict=False)
        examples = [self.config.tokenize_example(tokenizer, segments) for segments in inputs]
        with enter_inference_mode(network):
            logits = network.compute_logits(examples)
        probabilities = logits.cpu().double().softmax(dim=1)
        _save_tensors({"probabilities": probabilities}, cache_path)
        return probabilities.numpy()


def save_trainable_weights(network: SequenceClassifier, path: Path) -> None:
    """Write the weights file of a `ModelCheckpoint`."""
    weights = {
        name: parameter.detach()
        for name, parameter in network.named_parameters()
        if parameter.requires_grad
    }
    _save_tensors(weights, path)


def _save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    if get_accelerator().is_local_main_process:
        with write_atomically(path) as temporary_path:
            save_file(tensors, temporary_path)
