"""Saves an `MLPScorer` as safetensors, with the names of its features in the file's metadata."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from threadwise.rankers.default.features import FEATURE_NAMES
from threadwise.rankers.default.mlp import HIDDEN_DIMENSION, MLPScorer

FEATURE_NAMES_KEY = "feature_names"
# The feature order of files without `FEATURE_NAMES_KEY`, which version 0.1.0 wrote. Never edit it.
IMPLICIT_FEATURE_NAMES_PATH = Path(__file__).with_name("feature_names_0_1_0.txt")
# The stored tensor name of each field of `MLPScorer`.
TENSOR_NAMES = {
    "feature_mean": "mean",
    "feature_std": "spread",
    "hidden_weights": "inner",
    "hidden_bias": "bias",
    "output_weights": "outer",
    "skip_weights": "direct",
    "output_bias": "base",
}


def save_scorer(scorer: MLPScorer, path: Path) -> None:
    """Write the weights of `scorer` and `FEATURE_NAMES` to `path`."""
    tensors = {TENSOR_NAMES[name]: array for name, array in scorer.get_parameters().items()}
    save_file(tensors, path, metadata={FEATURE_NAMES_KEY: json.dumps(FEATURE_NAMES)})


def load_scorer(path: Path) -> MLPScorer:
    """Read a scorer. Raises `ValueError` if its features, shapes or values are invalid."""
    with safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
        parameters = {name: file.get_tensor(tensor) for name, tensor in TENSOR_NAMES.items()}
    if FEATURE_NAMES_KEY in metadata:
        saved_names = json.loads(metadata[FEATURE_NAMES_KEY])
    else:
        saved_names = IMPLICIT_FEATURE_NAMES_PATH.read_text().split()
    _validate_feature_names(saved_names)
    scorer = MLPScorer(**parameters)
    _validate_parameters(scorer)
    return scorer


def _validate_feature_names(saved_names: Sequence[str]) -> None:
    for index, (saved_name, expected_name) in enumerate(zip_longest(saved_names, FEATURE_NAMES)):
        if saved_name != expected_name:
            raise ValueError(
                f"feature {index} was saved as {saved_name!r}, but this version of threadwise "
                f"computes {expected_name!r}"
            )


def _validate_parameters(scorer: MLPScorer) -> None:
    feature_count = len(FEATURE_NAMES)
    expected_shapes = {
        "feature_mean": (feature_count,),
        "feature_std": (feature_count,),
        "hidden_weights": (feature_count, HIDDEN_DIMENSION),
        "hidden_bias": (HIDDEN_DIMENSION,),
        "output_weights": (HIDDEN_DIMENSION,),
        "skip_weights": (feature_count,),
        "output_bias": (1,),
    }
    for name, array in scorer.get_parameters().items():
        tensor_name = TENSOR_NAMES[name]
        if array.shape != expected_shapes[name]:
            raise ValueError(
                f"tensor {tensor_name!r} has shape {array.shape}, not {expected_shapes[name]}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"tensor {tensor_name!r} has values that are not finite")
    if (scorer.feature_std <= 0).any():
        raise ValueError(f"tensor {TENSOR_NAMES['feature_std']!r} has values that are not positive")
