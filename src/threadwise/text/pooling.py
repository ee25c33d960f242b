"""Pooling: reducing the embeddings of a text's tokens to one embedding.

The modes have the names and definitions that they have in sentence-transformers.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def pool_tokens(
    token_embeddings: NDArray[np.float32], modes: Sequence[str], start_index: int = 0
) -> NDArray[np.float32]:
    """Pool an unpadded (tokens, dimension) array with each of `modes`, and concatenate the results.

    Tokens before `start_index`, which belong to a prompt, are excluded.
    """
    included = token_embeddings[start_index:]
    return np.concatenate([_apply_mode(included, mode, start_index) for mode in modes])


def _apply_mode(
    embeddings: NDArray[np.float32], mode: str, start_index: int
) -> NDArray[np.float32]:
    pooled: NDArray[np.float32]
    match mode:
        case "cls":
            pooled = embeddings[0]
        case "lasttoken":
            pooled = embeddings[-1]
        case "max":
            pooled = embeddings.max(axis=0)
        case "mean":
            pooled = embeddings.mean(axis=0)
        case "mean_sqrt_len_tokens":
            pooled = embeddings.sum(axis=0) / len(embeddings) ** 0.5
        case "weightedmean":
            # A token's weight is its 1-based position, counting the prompt.
            weights = np.arange(len(embeddings), dtype=np.float32) + start_index + 1
            pooled = np.average(embeddings, axis=0, weights=weights)
        case _:
            raise ValueError(f"unknown pooling mode {mode!r}")
    return pooled
