"""Loading and freezing BERT-like checkpoints, and padding and pooling their batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from threadwise.errors import InputError
from threadwise.neural.hardware import BucketedLinear, get_accelerator, translate_memory_errors

EXAMPLE_CHECKPOINT = "google-bert/bert-base-uncased"
DEFAULT_REVISION = "main"


@contextmanager
def resolve_checkpoint(
    checkpoint: str | Path, model_description: str, example_checkpoint: str
) -> Iterator[tuple[str, str]]:
    """Yield the source and revision of `checkpoint`, and convert load failures to `InputError`.

    `checkpoint` is a directory, or a Hugging Face model id with an optional `@revision`.
    `model_description` and `example_checkpoint` are used in the error message.
    """
    transformers_logging: Any = transformers.logging
    transformers_logging.set_verbosity_error()  # its warnings list every newly initialized head
    transformers_logging.disable_progress_bar()
    try:
        with translate_memory_errors():
            yield _parse_checkpoint(checkpoint)
    except (OSError, ValueError, SafetensorError, httpx2.HTTPError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot load the checkpoint {checkpoint} ({cause}). Specify {model_description} on "
            f"huggingface.co, such as {example_checkpoint}, or a directory that contains its "
            "config.json, weights and tokenizer."
        ) from error


def _parse_checkpoint(checkpoint: str | Path) -> tuple[str, str]:
    if Path(checkpoint).is_dir():
        return str(checkpoint), DEFAULT_REVISION
    model_id, _, revision = str(checkpoint).partition("@")
    return model_id, revision or DEFAULT_REVISION


def load_pretrained(
    checkpoint: str | Path, auto_class: Any = AutoModel, **config: object
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Load a BERT-like model in float32 with `auto_class`, and its tokenizer.

    Weights that `checkpoint` lacks are initialized at random, so seed torch first.
    """
    with resolve_checkpoint(checkpoint, "a BERT-like model", EXAMPLE_CHECKPOINT) as (
        source,
        revision,
    ):
        model = auto_class.from_pretrained(source, revision=revision, dtype=torch.float32, **config)
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
        # If the tokenizer files are missing, transformers returns one with only special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("the tokenizer has no vocabulary")
    if None in (tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id):
        raise InputError(
            f"Checkpoint {checkpoint} is not BERT-like: its tokenizer lacks a CLS, SEP or MASK "
            f"token. Use one such as {EXAMPLE_CHECKPOINT}."
        )
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = BucketedLinear
    return model, tokenizer


def freeze_lower_layers(model: PreTrainedModel, layer_count: int) -> None:
    """Freeze the embeddings and the lowest `layer_count` layers, which skips their gradients."""
    encoder = model.base_model
    layers = next(module for module in encoder.modules() if isinstance(module, torch.nn.ModuleList))
    for module in (encoder.get_submodule("embeddings"), *layers[:layer_count]):
        module.requires_grad_(False)


def pad_sequences(sequences: Sequence[Sequence[int]], padding_value: int = 0) -> torch.Tensor:
    """Right-pad `sequences` to a tensor of shape (batch, max length) on the training device."""
    # For lists, this is faster than converting each one to a tensor for torch's `pad_sequence`.
    max_length = max(map(len, sequences))
    rows = [[*sequence, *[padding_value] * (max_length - len(sequence))] for sequence in sequences]
    return torch.tensor(rows, device=get_accelerator().device)


def build_attention_mask(sequences: Sequence[Sequence[int]]) -> torch.Tensor:
    """Return a tensor of shape (batch, max length) that is 1 at tokens and 0 at padding."""
    return pad_sequences([[1] * len(sequence) for sequence in sequences])


def apply_mean_pooling(hidden_states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Average `hidden_states` (batch, length, dimension) where `mask` (batch, length) is 1."""
    weights = mask[..., None].to(hidden_states.dtype)
    return (hidden_states * weights).sum(dim=1) / weights.sum(dim=1)
