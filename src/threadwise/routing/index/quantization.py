"""Question embeddings in int8.

They take a quarter of the memory of float32, and their dot products are exact, which makes
rankings reproducible.
"""

from typing import NamedTuple

import numkong
import numpy as np
from numpy.typing import NDArray

from threadwise.routing.arrays import Floats, Indices

MAX_QUANTIZED_VALUE = 127
MIN_MAGNITUDE = 1e-6  # Keeps the scale of a zero vector positive.

QuantizedVectors = NDArray[np.int8]


class QuantizedEmbedding(NamedTuple):
    """One embedding, which is approximately `values * scale`."""

    values: QuantizedVectors
    scale: float


def quantize_vectors(vectors: Floats) -> tuple[QuantizedVectors, Floats]:
    """Return `vectors` of shape (count, dimension) as integers, and the scale of each row."""
    # The embedding cache stores float16. Rounding alike gives one result with or without it.
    vectors = vectors.astype(np.float16).astype(np.float32)
    scales = np.abs(vectors).max(axis=1, initial=MIN_MAGNITUDE) / MAX_QUANTIZED_VALUE
    return np.rint(vectors / scales[:, None]).astype(np.int8), scales


def compute_dot_products(
    query: QuantizedVectors, matrix: QuantizedVectors, rows: Indices
) -> Floats:
    """Return the dot product of `query` with each of `matrix[rows]`."""
    # Most rows are usually adjacent, and reading a block in place is faster than gathering it.
    block_stop = int(rows.max(initial=-1)) + 1
    block_start = max(block_stop - len(rows), 0)
    block_products = _multiply_block(query, matrix[block_start:block_stop])
    products = block_products.take(rows - block_start, mode="clip")
    if block_start:
        is_outside_block = rows < block_start
        gathered_vectors = matrix.take(rows[is_outside_block], axis=0)
        products[is_outside_block] = _multiply_block(query, gathered_vectors)
    return products


def _multiply_block(query: QuantizedVectors, block: QuantizedVectors) -> Floats:
    if not len(block):
        return np.empty(0, np.float32)
    return np.asarray(numkong.cdist(query[None], block, "dot", out_dtype="float32")).ravel()
