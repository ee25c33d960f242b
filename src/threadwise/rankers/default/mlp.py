"""The reranking model: an MLP with one hidden layer and a linear skip connection.

It is plain NumPy, so scoring takes microseconds and needs no deep-learning library.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from threadwise.rankers.default.dataset import RankingDataset
from threadwise.routing.arrays import Floats, NamedArrays
from threadwise.softmax import compute_newcomer_softmax

HIDDEN_DIMENSION = 64

# Initialization.
STATISTICS_STRIDE = 7  # The feature statistics use one question in this many.
FEATURE_STD_EPSILON = 0.1
HIDDEN_WEIGHT_GAIN = 0.5
OUTPUT_WEIGHT_STD = 0.05
INITIAL_OUTPUT_BIAS = -3.0


class Activations(NamedTuple):
    """The values of one forward pass."""

    inputs: Floats  # Shape (row_count, feature_count), standardized.
    hidden: Floats  # Shape (row_count, HIDDEN_DIMENSION).
    scores: Floats  # The shape of the features without their last axis.


@dataclass(frozen=True)
class MLPScorer:
    """Maps a member's features to their log-odds against a newcomer."""

    feature_mean: Floats
    feature_std: Floats
    hidden_weights: Floats  # Shape (feature_count, HIDDEN_DIMENSION).
    hidden_bias: Floats
    output_weights: Floats
    skip_weights: Floats  # Shape (feature_count,): from the inputs directly to the output.
    output_bias: Floats  # Shape (1,).

    @classmethod
    def create_untrained(cls, dataset: RankingDataset, rng: np.random.Generator) -> MLPScorer:
        """Return random weights, with the feature statistics of `dataset`."""
        is_member = np.isfinite(dataset.log_stratum_sizes[::STATISTICS_STRIDE])
        sample = dataset.features[::STATISTICS_STRIDE][is_member].astype(np.float32)
        feature_count = sample.shape[1]
        hidden_std = HIDDEN_WEIGHT_GAIN / np.sqrt(feature_count)
        hidden_weights = rng.normal(0, hidden_std, (feature_count, HIDDEN_DIMENSION))
        output_weights = rng.normal(0, OUTPUT_WEIGHT_STD, HIDDEN_DIMENSION)
        return cls(
            feature_mean=sample.mean(axis=0),
            feature_std=sample.std(axis=0) + FEATURE_STD_EPSILON,
            hidden_weights=hidden_weights.astype(np.float32),
            hidden_bias=np.zeros(HIDDEN_DIMENSION, np.float32),
            output_weights=output_weights.astype(np.float32),
            skip_weights=np.zeros(feature_count, np.float32),
            output_bias=np.full(1, INITIAL_OUTPUT_BIAS, np.float32),
        )

    def get_parameters(self) -> NamedArrays:
        """Return the arrays by field name, without copying them."""
        return dict(vars(self))

    def copy(self) -> MLPScorer:
        """Return a scorer with its own copy of every array."""
        return MLPScorer(**{name: array.copy() for name, array in self.get_parameters().items()})

    def score(self, features: Floats) -> Floats:
        """Return the score of each row of `features`, whose shape is (..., feature_count)."""
        # A matrix product would wake the BLAS threads, which takes milliseconds on busy cores.
        return self._run_forward_pass(features, np.vecmat).scores

    def compute_gradients(
        self, features: Floats, log_stratum_sizes: Floats, labels: Floats
    ) -> NamedArrays:
        """Return the gradients of the mean listwise cross-entropy, by trainable field name.

        The shapes are those of `RankingDataset`. The sum of a row of `labels` is its weight.
        """
        inputs, hidden, scores = self._run_forward_pass(features, np.matmul)
        probabilities = compute_newcomer_softmax(scores + log_stratum_sizes)
        logit_gradients = probabilities * labels.sum(axis=1, keepdims=True) - labels
        score_gradients = logit_gradients[:, :-1].ravel()  # The newcomer's logit is constant.
        score_gradients /= len(features)
        hidden_gradients = (hidden > 0) * score_gradients[:, None] * self.output_weights
        return {
            "hidden_weights": inputs.T @ hidden_gradients,
            "hidden_bias": hidden_gradients.sum(axis=0),
            "output_weights": score_gradients @ hidden,
            "skip_weights": score_gradients @ inputs,
            "output_bias": score_gradients.sum(keepdims=True),
        }

    def _run_forward_pass(
        self, features: Floats, multiply: Callable[[Floats, Floats], Floats]
    ) -> Activations:
        rows = features.reshape(-1, features.shape[-1]).astype(np.float32, copy=False)
        inputs = (rows - self.feature_mean) / self.feature_std
        hidden = np.maximum(multiply(inputs, self.hidden_weights) + self.hidden_bias, 0)
        scores = hidden @ self.output_weights + inputs @ self.skip_weights + self.output_bias
        return Activations(inputs, hidden, scores.reshape(features.shape[:-1]))
