"""Array type aliases and functions shared by routing and the rankers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Booleans = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.signedinteger[Any]]
RowSelector = Indices | list[int] | slice
NamedArrays = dict[str, Array]

ALL_ROWS = slice(None)


def concatenate_ranges(stops: Indices, lengths: Indices) -> Indices:
    """Return `range(stop - length, stop)` for each pair of `stops` and `lengths`, concatenated."""
    offsets = (stops - lengths.cumsum()).repeat(lengths)
    indices: Indices = np.arange(len(offsets)) + offsets
    return indices
