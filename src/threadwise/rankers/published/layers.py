"""Embedding and masking helpers that the networks share."""

import torch
from torch import Tensor, nn

PADDING_ID = 0
EMBEDDING_INIT_RANGE = 0.2


def create_embedding(row_count: int, dimension: int, *, has_padding: bool = False) -> nn.Embedding:
    """Create a uniformly initialized table. With `has_padding`, row `PADDING_ID` stays zero."""
    embedding = nn.Embedding(row_count, dimension, padding_idx=PADDING_ID if has_padding else None)
    trainable_rows = embedding.weight[PADDING_ID + 1 :] if has_padding else embedding.weight
    nn.init.uniform_(trainable_rows, -EMBEDDING_INIT_RANGE, EMBEDDING_INIT_RANGE)
    return embedding


def build_token_mask(token_ids: Tensor) -> Tensor:
    """Return which positions of `token_ids`, with shape (texts, length), are not padding.

    The first position is always included, so that an empty text has an embedding too.
    """
    is_first = torch.arange(token_ids.shape[1], device=token_ids.device) == 0
    return (token_ids != PADDING_ID) | is_first
