"""Fitting classifier weights by softmax regression with an L2 penalty centred on prior weights.

scikit-learn's `LogisticRegression` supports neither soft targets nor a non-zero prior, so the loss
is defined here and minimized with SciPy's L-BFGS.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from threadwise.checking.classifier import (
    CLASS_COUNTS,
    VERACITY_WEIGHT_COUNT,
    ClassifierManifest,
    LinearClassifier,
)
from threadwise.checking.features import (
    HASH_BUCKET_COUNT,
    Features,
    compute_bucket_value,
    compute_features,
    make_encode_function,
)
from threadwise.checking.tasks import Task
from threadwise.records import Answer, Thread
from threadwise.softmax import compute_softmax
from threadwise.text.encoder import Encoder

CLASSIFIER_L2_PENALTY = 1.5
VERACITY_L2_PENALTY = 0.25  # two weights need less regularization than thousands
CONVERGENCE_TOLERANCE = 1e-8
LOG_EPSILON = 1e-300  # prevents log(0)


def create_untrained_classifier(task: Task, encoder: Encoder) -> LinearClassifier:
    """Return a classifier for `task` and `encoder` whose weights are all zero."""
    empty_posts = task.list_posts([Thread(answers=[Answer()])])
    features = compute_features(task, empty_posts, make_encode_function(encoder))
    dense_dimension = features.dense.shape[1]
    class_count = CLASS_COUNTS[task]
    return LinearClassifier(
        manifest=ClassifierManifest(
            kind=task.value, encoder=encoder.name, digest=encoder.digest, english_only=False
        ),
        dense_weights=np.zeros((dense_dimension, class_count), np.float32),
        ngram_weights=np.zeros((HASH_BUCKET_COUNT, class_count), np.float32),
        bias=np.zeros(class_count, np.float32),
        veracity_weights=np.zeros(VERACITY_WEIGHT_COUNT, np.float32),
    )


def fit_classifier(
    prior: LinearClassifier,
    features: Features,
    targets: NDArray[np.float64],
    sample_weights: NDArray[np.float64],
) -> LinearClassifier:
    """Return a copy of `prior` with its dense weights, n-gram weights and bias refitted.

    Args:
        prior: Provides the initial weights and the centre of the L2 penalty.
        features: The features of the training examples.
        targets: Class probabilities of shape (example_count, class_count); one-hot or soft.
        sample_weights: Shape (example_count,).
    """
    bias_column = np.ones(len(features.dense))
    weights = _fit_softmax_regression(
        dense_features=np.column_stack([features.dense, bias_column]),
        sparse_features=_build_ngram_matrix(features.ngram_buckets),
        targets=targets,
        sample_weights=sample_weights,
        prior_weights=np.vstack([prior.dense_weights, prior.bias, prior.ngram_weights]),
        l2_penalty=CLASSIFIER_L2_PENALTY,
    )
    bias_row = len(prior.dense_weights)
    return replace(
        prior,
        dense_weights=weights[:bias_row],
        bias=weights[bias_row],
        ngram_weights=weights[bias_row + 1 :],
    )


def fit_veracity(
    prior: LinearClassifier, conflict_scores: Sequence[float], is_false: Sequence[bool]
) -> LinearClassifier:
    """Return a copy of `prior` with `veracity_weights` refitted on one example per claim."""
    claim_count = len(conflict_scores)
    # Logistic regression with weights w is a softmax over (true, false) with weights (-w/2, w/2).
    weights = _fit_softmax_regression(
        dense_features=np.column_stack([np.ones(claim_count), conflict_scores]),
        sparse_features=sparse.csr_array((claim_count, 0)),
        targets=np.eye(2)[np.array(is_false, int)],
        sample_weights=np.ones(claim_count),
        prior_weights=np.outer(prior.veracity_weights, [-0.5, 0.5]),
        l2_penalty=VERACITY_L2_PENALTY,
    )
    intercept, slope = weights[:, 1] - weights[:, 0]
    # A small sample can give a negative slope, but a conflict must never raise P(true).
    return replace(prior, veracity_weights=np.array([intercept, max(slope, 0)], np.float32))


def _build_ngram_matrix(ngram_buckets: Sequence[Sequence[int]]) -> sparse.csr_array:
    """Return the n-gram features as a matrix of shape (example_count, HASH_BUCKET_COUNT)."""
    bucket_counts = [len(buckets) for buckets in ngram_buckets]
    values = np.repeat([compute_bucket_value(count) for count in bucket_counts], bucket_counts)
    column_indices = list(chain.from_iterable(ngram_buckets))
    row_offsets = np.cumsum([0, *bucket_counts])
    shape = (len(ngram_buckets), HASH_BUCKET_COUNT)
    return sparse.csr_array((values, column_indices, row_offsets), shape)


def _fit_softmax_regression(
    *,
    dense_features: NDArray[np.float64],
    sparse_features: sparse.csr_array,
    targets: NDArray[np.float64],
    sample_weights: NDArray[np.float64],
    prior_weights: NDArray[np.floating],
    l2_penalty: float,
) -> NDArray[np.float32]:
    """Minimize weighted cross-entropy + `l2_penalty` / 2 * ||weights - `prior_weights`||^2.

    `prior_weights` and the result have one column per class, and one row per dense feature followed
    by one row per sparse feature.
    """
    dense_dimension = dense_features.shape[1]

    def compute_loss_and_gradient(
        flat_delta: NDArray[np.float64],
    ) -> tuple[float, NDArray[np.float64]]:
        delta = flat_delta.reshape(prior_weights.shape)
        weights = prior_weights + delta
        dense_logits = dense_features @ weights[:dense_dimension]
        sparse_logits = sparse_features @ weights[dense_dimension:]
        probabilities = compute_softmax(dense_logits + sparse_logits)

        log_likelihoods = (targets * np.log(probabilities + LOG_EPSILON)).sum(axis=1)
        cross_entropy = -sample_weights @ log_likelihoods
        regularization = l2_penalty / 2 * flat_delta @ flat_delta

        residuals = sample_weights[:, None] * (probabilities - targets)
        gradient = np.vstack([dense_features.T @ residuals, sparse_features.T @ residuals])
        gradient += l2_penalty * delta
        return float(cross_entropy + regularization), gradient.ravel()

    solution = optimize.minimize(
        compute_loss_and_gradient,
        x0=np.zeros(prior_weights.size),
        jac=True,
        method="L-BFGS-B",
        tol=CONVERGENCE_TOLERANCE,
    )
    fitted_weights: NDArray[np.float64] = prior_weights + solution.x.reshape(prior_weights.shape)
    return fitted_weights.astype(np.float32)
