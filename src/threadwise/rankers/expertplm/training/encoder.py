"""A BERT-like encoder with vote level embeddings, a title separator and reputation tokens."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModel

from threadwise.neural.hardware import get_accelerator
from threadwise.neural.pretrained import (
    apply_mean_pooling,
    build_attention_mask,
    load_pretrained,
    pad_sequences,
)
from threadwise.rankers.expertplm.inputs import InputBuilder, InputLayout, TokenSequence
from threadwise.rankers.expertplm.settings import ExpertPLMSettings, resolve_expertplm_settings
from threadwise.rankers.expertplm.votes import (
    MAX_REPUTATION_LEVEL,
    MAX_VOTE_LEVEL,
    NO_VOTE_LEVEL,
    compute_score_range,
)
from threadwise.routing.ranker import TrainingContext

TITLE_SEPARATOR_TOKEN = "[HSEP]"
REPUTATION_TOKENS = [f"[REP{level}]" for level in range(MAX_REPUTATION_LEVEL + 1)]
VOTE_EMBEDDINGS_FILENAME = "votes.safetensors"
# Up to this sequence length, eager attention is faster on a CPU than fused attention.
MAX_EAGER_ATTENTION_TOKENS = 128


class BatchLimits(NamedTuple):
    """The size limits of one forward pass."""

    max_token_count: int
    max_padding_count: int  # The fixed cost of a forward pass, measured in tokens.


CPU_BATCH_LIMITS = BatchLimits(max_token_count=4096, max_padding_count=200)
GPU_BATCH_LIMITS = BatchLimits(max_token_count=32_768, max_padding_count=16_384)


class PaddedBatch(NamedTuple):
    """Sequences of similar length. Each tensor has shape (sequences, max length)."""

    indices: list[int]  # Of each row, in the list that was batched.
    token_ids: torch.Tensor
    vote_levels: torch.Tensor
    attention_mask: torch.Tensor


def resolve_training_settings(overrides: Mapping[str, object]) -> ExpertPLMSettings:
    """Apply `overrides` to the preset that they name, or else to the one for this hardware."""
    default_preset = "gpu" if get_accelerator().device.type == "cuda" else "cpu"
    return resolve_expertplm_settings(overrides, default_preset)


class VoteEncoder(nn.Module):
    """A pre-trained transformer whose input is the sum of token and vote level embeddings."""

    def __init__(
        self, checkpoint: str | Path, settings: ExpertPLMSettings, auto_class: Any = AutoModel
    ) -> None:
        super().__init__()
        self.settings = settings
        self.transformer: Any
        self.tokenizer: Any
        self.transformer, self.tokenizer = load_pretrained(checkpoint, auto_class)
        self._has_fused_attention = self.transformer.config._attn_implementation == "sdpa"
        if TITLE_SEPARATOR_TOKEN not in self.tokenizer.get_vocab():
            self._add_special_tokens()
        self.vote_embeddings = self._load_vote_embeddings(checkpoint)
        if not settings.encoder_dropout:
            for module in self.transformer.modules():
                if isinstance(module, nn.Dropout):
                    module.p = 0.0

    def save(self, directory: Path) -> None:
        """Write a checkpoint that the constructor can load."""
        self.transformer.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)
        save_file(self.vote_embeddings.state_dict(), directory / VOTE_EMBEDDINGS_FILENAME)

    def create_input_builder(self, training: TrainingContext) -> InputBuilder:
        """Return the builder of this encoder's inputs, with the score range of `training`."""
        # RoBERTa and similar models number their positions from after the padding token's id.
        position_offset = getattr(self.transformer.base_model.embeddings, "padding_idx", -1) + 1
        max_position_count = self.transformer.config.max_position_embeddings - position_offset
        min_score, max_score = compute_score_range(training.history, training.until)
        layout = InputLayout(
            start=self.tokenizer.cls_token_id,
            between=self.tokenizer.convert_tokens_to_ids(TITLE_SEPARATOR_TOKEN),
            end=self.tokenizer.sep_token_id,
            tokens=min(self.settings.tokens, max_position_count),
            lowest=min_score,
            highest=max_score,
        )
        return InputBuilder(deepcopy(self.tokenizer.backend_tokenizer), layout, self.settings)

    def embed_tokens(self, token_ids: torch.Tensor, vote_levels: torch.Tensor) -> torch.Tensor:
        """Return the input embeddings, with shape (batch, length, dimension)."""
        token_embeddings = self.transformer.get_input_embeddings()(token_ids)
        embeddings: torch.Tensor = token_embeddings + self.vote_embeddings(vote_levels)
        return embeddings

    def forward(
        self,
        token_ids: torch.Tensor,
        vote_levels: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return the pooled output, with shape (batch, dimension)."""
        output = self.transformer.base_model(
            inputs_embeds=self.embed_tokens(token_ids, vote_levels), attention_mask=attention_mask
        )
        hidden_states: torch.Tensor = output[0].float()
        if self.settings.pooling == "first":
            return hidden_states[:, 0]
        if attention_mask is None:
            return hidden_states.mean(dim=1)
        return apply_mean_pooling(hidden_states, attention_mask)

    def encode_sequences(self, sequences: Sequence[TokenSequence]) -> torch.Tensor:
        """Return the pooled outputs in the order of `sequences`: (sequences, dimension)."""
        indices = []
        embeddings = []
        for batch in self.iterate_batches(sequences):
            indices += batch.indices
            embeddings.append(self(batch.token_ids, batch.vote_levels, batch.attention_mask))
        return torch.cat(embeddings)[torch.tensor(indices).argsort()]

    def iterate_batches(self, sequences: Sequence[TokenSequence]) -> Iterator[PaddedBatch]:
        """Yield batches of similar length, and select the fastest attention kernel for each."""
        is_cpu = get_accelerator().device.type == "cpu"
        lengths = [len(sequence.token_ids) for sequence in sequences]
        for indices in _group_by_length(lengths, CPU_BATCH_LIMITS if is_cpu else GPU_BATCH_LIMITS):
            if is_cpu and self._has_fused_attention:
                is_short = lengths[indices[0]] <= MAX_EAGER_ATTENTION_TOKENS
                self.transformer.config._attn_implementation = "eager" if is_short else "sdpa"
            token_ids = [sequences[index].token_ids for index in indices]
            yield PaddedBatch(
                indices=indices,
                token_ids=pad_sequences(token_ids, self.tokenizer.pad_token_id),
                vote_levels=pad_sequences([sequences[index].vote_levels for index in indices]),
                attention_mask=build_attention_mask(token_ids),
            )

    def _add_special_tokens(self) -> None:
        """Add [HSEP], initialized from [SEP], and the reputation tokens."""
        tokenizer = self.tokenizer
        tokenizer.add_special_tokens(
            {"extra_special_tokens": [TITLE_SEPARATOR_TOKEN, *REPUTATION_TOKENS]},
            replace_extra_special_tokens=False,
        )
        vocabulary_size = max(len(tokenizer), self.transformer.config.vocab_size)
        embeddings = self.transformer.resize_token_embeddings(vocabulary_size, mean_resizing=False)
        separator_id = tokenizer.convert_tokens_to_ids(TITLE_SEPARATOR_TOKEN)
        embeddings.weight.data[separator_id] = embeddings.weight.data[tokenizer.sep_token_id]

    def _load_vote_embeddings(self, checkpoint: str | Path) -> nn.Embedding:
        """Return the checkpoint's vote embeddings, or zeros, which leave its output unchanged."""
        dimension = self.transformer.get_input_embeddings().embedding_dim
        embeddings = nn.Embedding(MAX_VOTE_LEVEL + 1, dimension, padding_idx=NO_VOTE_LEVEL)
        nn.init.zeros_(embeddings.weight)
        path = Path(checkpoint, VOTE_EMBEDDINGS_FILENAME)
        if path.is_file():
            embeddings.load_state_dict(load_file(path))
        return embeddings


def _group_by_length(lengths: Sequence[int], limits: BatchLimits) -> Iterator[list[int]]:
    """Yield groups of indices into `lengths`, longest first, each within `limits`."""
    remaining_indices = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while remaining_indices:
        max_length = lengths[remaining_indices[0]]
        max_group_size = max(limits.max_token_count // max_length, 1)
        candidate_indices = remaining_indices[:max_group_size]
        padding_totals = accumulate(max_length - lengths[index] for index in candidate_indices)
        group_size = sum(total <= limits.max_padding_count for total in padding_totals)
        yield remaining_indices[:group_size]
        remaining_indices = remaining_indices[group_size:]
