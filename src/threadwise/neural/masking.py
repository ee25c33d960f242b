"""Masked language modelling (MLM), BERT's pre-training objective."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from threadwise.neural.pretrained import build_attention_mask, pad_sequences

IGNORE_INDEX = -100  # the label that torch's cross-entropy ignores
DEFAULT_MASK_RATIO = 0.15
# Of the selected tokens, 80% become [MASK], 10% stay unchanged and 10% become a random token.
MASK_TOKEN_THRESHOLD = 0.8
RANDOM_TOKEN_THRESHOLD = 0.9


def mask_tokens(
    token_ids: torch.Tensor, tokenizer: PreTrainedTokenizerBase, mask_ratio: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Select each non-special token with probability `mask_ratio`, and corrupt it.

    Returns the corrupted ids and the labels, both with the shape of `token_ids`. A label is the
    original id at a selected position, and `IGNORE_INDEX` elsewhere.

    transformers' `DataCollatorForLanguageModeling` is not used: it masks on the CPU only, and its
    random tokens include added ones, such as ExpertPLM's reputation labels.
    """
    device = token_ids.device
    is_special = torch.isin(token_ids, torch.tensor(tokenizer.all_special_ids, device=device))
    is_selected = ~is_special & (torch.rand(token_ids.shape, device=device) < mask_ratio)
    uniform_samples = torch.rand(token_ids.shape, device=device)
    use_mask_token = is_selected & (uniform_samples < MASK_TOKEN_THRESHOLD)
    use_random_token = is_selected & (uniform_samples >= RANDOM_TOKEN_THRESHOLD)

    random_ids = torch.randint_like(token_ids, tokenizer.vocab_size)
    masked_ids = token_ids.masked_fill(use_mask_token, tokenizer.mask_token_id)
    masked_ids = torch.where(use_random_token, random_ids, masked_ids)
    labels = token_ids.masked_fill(~is_selected, IGNORE_INDEX)
    return masked_ids, labels


def compute_mlm_losses(
    model: PreTrainedModel, labels: torch.Tensor, **inputs: torch.Tensor
) -> torch.Tensor:
    """Return the cross-entropy at each labelled position of `labels`, in row-major order.

    `model` is an `AutoModelForMaskedLM`, and `inputs` are its keyword arguments.
    """
    is_labelled = labels != IGNORE_INDEX

    # The projection to the vocabulary costs as much as a small encoder, so the MLM head receives
    # only the labelled positions, as one sequence.
    def select_labelled_positions(module: nn.Module, arguments: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[is_labelled].unsqueeze(0)

    with model.base_model.register_forward_hook(select_labelled_positions):
        logits = model(**inputs).logits[0]
    return nn.functional.cross_entropy(logits.float(), labels[is_labelled], reduction="none")


class MaskedLanguageModel(nn.Module):
    """Adapts an `AutoModelForMaskedLM` to `train`, for pre-training on plain text."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        mask_ratio: float = DEFAULT_MASK_RATIO,
    ) -> None:
        super().__init__()
        self.model = model
        self.tokenizer = tokenizer
        self.mask_ratio = mask_ratio

    def forward(self, sequences: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the mean MLM loss of `sequences`: token ids that include the special tokens."""
        token_ids = pad_sequences(sequences, self.tokenizer.pad_token_id)
        masked_ids, labels = mask_tokens(token_ids, self.tokenizer, self.mask_ratio)
        losses = compute_mlm_losses(
            self.model, labels, input_ids=masked_ids, attention_mask=build_attention_mask(sequences)
        )
        return losses.sum() / max(len(losses), 1)  # a short batch may have no selected token
