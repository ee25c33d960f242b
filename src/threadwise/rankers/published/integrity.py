"""Detection of zeroed regions in the saved arrays of a published baseline.

A crash or a failing disk can zero part of a file, which safetensors loads without an error. Models
that were saved without checksums have no other protection. Each rule rejects only patterns that
training does not produce.
"""

import numpy as np

from threadwise.routing.arrays import Array, Booleans, NamedArrays

MIN_ZERO_RUN_LENGTH = 16  # This many consecutive zeros indicate corruption.
# Row 0, for padding or unknown members, is zero.
PADDED_ARRAY_NAMES = {"network.words.weight", "network.tags.weight", "nodes"}
# Skip-gram tables, in which the row of a token that training never saw is zero.
TOKEN_ARRAY_NAMES = {"weights", "noise", "words"}


def validate_arrays(arrays: NamedArrays) -> None:
    """Raise `ValueError` if one of `arrays` is not finite or is partly zeroed."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"tensor {name!r} is not finite")
        if _is_partly_zeroed(name, array):
            raise ValueError(f"tensor {name!r} is partly zeroed")
    # Doc2Vec's noise rows are copies of its weight rows. This detects whole rows that were zeroed.
    if "noise" in arrays:
        weight_rows = {row.tobytes() for row in arrays["weights"]}
        if any(row.tobytes() not in weight_rows for row in arrays["noise"]):
            raise ValueError("tensor 'weights' or 'noise' is partly zeroed")


def _is_partly_zeroed(name: str, array: Array) -> bool:
    if name.endswith("bias"):  # A bias can start at zero and receive no gradient.
        return False
    is_zero = array == 0
    if name in PADDED_ARRAY_NAMES:
        return _has_long_run(is_zero[1:])
    if name not in TOKEN_ARRAY_NAMES:
        return _has_long_run(is_zero)
    is_zero_row = is_zero.all(axis=1)
    # Noise tokens are sampled by frequency, so few of them are untrained.
    if name == "noise" and _has_long_run(is_zero_row):
        return True
    # Unseen tokens are parts of later BPE merges, so the last tokens cannot all be unseen.
    if _has_long_run(is_zero_row[-MIN_ZERO_RUN_LENGTH:]):
        return True
    # A zeroed region rarely starts and ends at row boundaries. One zero can result from rounding.
    zero_counts = is_zero[~is_zero_row].sum(axis=1)
    return bool((zero_counts > 1).any())


def _has_long_run(mask: Booleans) -> bool:
    """Return whether the flattened `mask` has `MIN_ZERO_RUN_LENGTH` consecutive true values."""
    return np.ones(MIN_ZERO_RUN_LENGTH, bool).tobytes() in mask.tobytes()
