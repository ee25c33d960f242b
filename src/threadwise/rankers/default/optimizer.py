"""Trains an `MLPScorer` with Adam, regularized towards its initial weights."""

import math
from dataclasses import dataclass

import numpy as np

from threadwise.progress import ProgressCallback, ignore_progress, track_progress
from threadwise.rankers.default.dataset import RankingDataset
from threadwise.rankers.default.mlp import MLPScorer
from threadwise.routing.arrays import Floats, NamedArrays

BATCH_SIZE = 64
# Adam's beta1 and beta2 are 1 minus these rates.
FIRST_MOMENT_RATE = 0.1
SECOND_MOMENT_RATE = 0.01
ADAM_EPSILON = 1e-6
# The fraction of a question's label that is spread over all its answerers.
SOLVED_LABEL_SMOOTHING = 0.2
UNSOLVED_LABEL_SMOOTHING = 0.5
UNSOLVED_QUESTION_WEIGHT = 0.4


@dataclass(frozen=True)
class OptimizerConfig:
    """The hyperparameters of `train_scorer`."""

    epoch_count: int
    learning_rate: float
    # The strength of the L2 penalty towards the initial weights, as a number of questions.
    prior_regularization: float


class Adam:
    """Updates `parameters` in place."""

    def __init__(self, parameters: NamedArrays, learning_rate: float) -> None:
        self._parameters = parameters
        self._learning_rate = learning_rate
        self._first_moments = {name: np.zeros_like(array) for name, array in parameters.items()}
        self._second_moments = {name: np.zeros_like(array) for name, array in parameters.items()}
        self._step_count = 0

    def apply_gradients(self, gradients: NamedArrays) -> None:
        """Take one step for the parameters that `gradients` names."""
        self._step_count += 1
        first_correction = 1 - (1 - FIRST_MOMENT_RATE) ** self._step_count
        second_correction = 1 - (1 - SECOND_MOMENT_RATE) ** self._step_count
        step_size = self._learning_rate / first_correction
        for name, gradient in gradients.items():
            first_moment = self._first_moments[name]
            second_moment = self._second_moments[name]
            first_moment += FIRST_MOMENT_RATE * (gradient - first_moment)
            second_moment += SECOND_MOMENT_RATE * (gradient**2 - second_moment)
            denominator = np.sqrt(second_moment / second_correction) + ADAM_EPSILON
            self._parameters[name] -= step_size * first_moment / denominator


def train_scorer(
    initial_scorer: MLPScorer,
    dataset: RankingDataset,
    config: OptimizerConfig,
    rng: np.random.Generator,
    progress: ProgressCallback = ignore_progress,
) -> MLPScorer:
    """Return the mean of the weights over the last epoch, which varies less than the final ones."""
    labels = _build_labels(dataset)
    initial_parameters = initial_scorer.get_parameters()
    scorer = initial_scorer.copy()
    parameters = scorer.get_parameters()
    optimizer = Adam(parameters, config.learning_rate)
    penalty_weight = config.prior_regularization / len(dataset)
    batch_count = math.ceil(len(dataset) / BATCH_SIZE)

    averaged_scorer = scorer
    for _ in track_progress(range(config.epoch_count), "Training", progress):
        averaged_scorer = scorer.copy()
        batches = np.array_split(rng.permutation(len(dataset)), batch_count)
        for step_count, batch in enumerate(batches, start=1):
            gradients = scorer.compute_gradients(
                dataset.features[batch], dataset.log_stratum_sizes[batch], labels[batch]
            )
            for name, gradient in gradients.items():
                gradient += penalty_weight * (parameters[name] - initial_parameters[name])
            optimizer.apply_gradients(gradients)
            for name, average in averaged_scorer.get_parameters().items():
                average += (parameters[name] - average) / step_count
    return averaged_scorer


def _build_labels(dataset: RankingDataset) -> Floats:
    """Return the smoothed labels, each row scaled by the weight of its question."""
    is_accepted = dataset.is_accepted[:, None]
    smoothing = np.where(is_accepted, SOLVED_LABEL_SMOOTHING, UNSOLVED_LABEL_SMOOTHING)
    labels = (1 - smoothing) * dataset.target_labels + smoothing * dataset.answerer_labels
    question_weights = np.where(is_accepted, 1, UNSOLVED_QUESTION_WEIGHT)
    weighted_labels: Floats = (labels * question_weights).astype(np.float32)
    return weighted_labels
