"""Linear classifiers over sentence embeddings: inference with NumPy only, saving and loading."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from threadwise.artifacts import make_load_error, read_manifest, write_manifest
from threadwise.checking.features import (
    HASH_BUCKET_COUNT,
    EncodeFunction,
    compute_bucket_value,
    compute_features,
)
from threadwise.checking.language import has_words, is_english
from threadwise.checking.results import QUESTION_LABELS
from threadwise.checking.tasks import Post, Task
from threadwise.errors import ThreadwiseError
from threadwise.softmax import compute_softmax

BUNDLED_MODEL_DIRECTORY = Path(__file__).with_name("bundled")
WEIGHTS_FILENAME = "head.safetensors"
# The tensor name in `WEIGHTS_FILENAME` for each field of `LinearClassifier`.
TENSOR_NAMES = {
    "dense_weights": "dense",
    "ngram_weights": "wording",
    "bias": "bias",
    "veracity_weights": "veracity",
}
FINGERPRINT_LENGTH = 16

# The answer classifier has two classes: factual claim (index 0) and non-factual (index 1).
CLAIM_CLASS_INDEX = 0
CLASS_COUNTS = {Task.QUESTIONS: len(QUESTION_LABELS), Task.ANSWERS: 2}
VERACITY_WEIGHT_COUNT = 2


class ClassifierManifest(TypedDict):
    """The metadata in a classifier's `manifest.json`."""

    kind: str  # a `Task` value
    encoder: str  # the name that loads the encoder
    digest: str  # identifies the encoder's files and configuration
    english_only: bool
    # Present after training on a user's labels: their count, and the cross-validation metrics.
    labels: NotRequired[int]
    validation: NotRequired[dict[str, object]]


REQUIRED_MANIFEST_TYPES = {"kind": str, "encoder": str, "digest": str, "english_only": bool}


@dataclass(frozen=True)
class LinearClassifier:
    """Softmax regression over `Features`.

    For questions, the classes are `QUESTION_LABELS`. For answers, they are factual claim and
    non-factual. Text does not predict whether a claim is true, so a separate logistic regression
    predicts that from the evidence.

    Attributes:
        dense_weights: Shape (dense_dimension, class_count).
        ngram_weights: Shape (HASH_BUCKET_COUNT, class_count).
        bias: Shape (class_count,).
        veracity_weights: Shape (2,): the intercept and slope that map a claim's conflict score to
            the log odds that it is false. Unused for questions.
    """

    manifest: ClassifierManifest
    dense_weights: NDArray[np.float32]
    ngram_weights: NDArray[np.float32]
    bias: NDArray[np.float32]
    veracity_weights: NDArray[np.float32]

    @property
    def task(self) -> Task:
        return Task(self.manifest["kind"])

    @property
    def class_count(self) -> int:
        return len(self.bias)

    @property
    def fingerprint(self) -> str:
        """A hash of the weights, used to invalidate verdicts stored by another classifier."""
        weight_bytes = self.dense_weights.tobytes() + self.veracity_weights.tobytes()
        return hashlib.sha256(weight_bytes).hexdigest()[:FINGERPRINT_LENGTH]

    @classmethod
    def load(cls, directory: Path) -> LinearClassifier:
        """Load the classifier in `directory`. Raise `ThreadwiseError` if its files are invalid."""
        raw_manifest = read_manifest(directory)
        try:
            manifest = _validate_manifest(raw_manifest)
            tensors = load_file(directory / WEIGHTS_FILENAME)
            _validate_tensors(tensors, Task(manifest["kind"]))
        # safetensors raises TypeError for a dtype that NumPy lacks.
        except (OSError, TypeError, ValueError, SafetensorError) as error:
            raise make_load_error(directory, error) from error
        weights = {field: tensors[name] for field, name in TENSOR_NAMES.items()}
        return cls(manifest, **weights)

    def save(self, directory: Path) -> None:
        """Write the weights and the manifest to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        tensors = {
            name: np.ascontiguousarray(getattr(self, field)) for field, name in TENSOR_NAMES.items()
        }
        save_file(tensors, directory / WEIGHTS_FILENAME)
        write_manifest(directory, dict(self.manifest))

    def predict_probabilities(
        self, posts: Sequence[Post], encode: EncodeFunction
    ) -> NDArray[np.float64]:
        """Return class probabilities of shape (len(posts), class_count)."""
        if not posts:
            return np.empty((0, self.class_count))
        features = compute_features(self.task, posts, encode)
        dense_dimension = features.dense.shape[1]
        if dense_dimension != len(self.dense_weights):
            raise ThreadwiseError(
                f"The classifier for {self.task} has weights for {len(self.dense_weights)} dense "
                f"features, expected {dense_dimension}. Train it again with `threadwise learn`."
            )
        dense_logits = features.dense.astype(np.float64) @ self.dense_weights
        ngram_logits = [
            self.ngram_weights[buckets].sum(axis=0) * compute_bucket_value(len(buckets))
            for buckets in features.ngram_buckets
        ]
        probabilities = compute_softmax(dense_logits + ngram_logits + self.bias)
        return probabilities.astype(np.float64, copy=False)

    def get_unsupported_reason(self, text: str) -> str | None:
        """Return a message that explains why `text` cannot be classified, or None if it can."""
        if not has_words(text):
            return "The text contains no words."
        if self.manifest["english_only"] and not is_english(text):
            return "The text does not appear to be English, and the model supports only English."
        return None


def _validate_manifest(manifest: Mapping[str, object]) -> ClassifierManifest:
    """Return `manifest`, or raise `ValueError` if a required key is missing or has another type."""
    for key, expected_type in REQUIRED_MANIFEST_TYPES.items():
        if not isinstance(manifest.get(key), expected_type):
            raise ValueError(f"manifest key {key!r} must have type {expected_type.__name__}")
    return cast(ClassifierManifest, manifest)


def _validate_tensors(tensors: Mapping[str, NDArray[np.float32]], task: Task) -> None:
    """Raise `ValueError` unless `tensors` are finite float32 weights with the shapes for `task`."""
    expected_names = sorted(TENSOR_NAMES.values())
    if sorted(tensors) != expected_names:
        raise ValueError(f"tensor names are {sorted(tensors)}, expected {expected_names}")
    class_count = CLASS_COUNTS[task]
    # This depends on the encoder, so `predict_probabilities` validates it.
    dense_dimension = tensors["dense"].size // class_count
    expected_shapes = {
        "dense": (dense_dimension, class_count),
        "wording": (HASH_BUCKET_COUNT, class_count),
        "bias": (class_count,),
        "veracity": (VERACITY_WEIGHT_COUNT,),
    }
    for name, expected_shape in expected_shapes.items():
        tensor = tensors[name]
        if tensor.shape != expected_shape:
            raise ValueError(f"tensor {name!r} has shape {tensor.shape}, expected {expected_shape}")
        if tensor.dtype != np.float32:
            raise ValueError(f"tensor {name!r} has dtype {tensor.dtype}, expected float32")
        if not np.isfinite(tensor).all():
            raise ValueError(f"tensor {name!r} contains NaN or infinity")
