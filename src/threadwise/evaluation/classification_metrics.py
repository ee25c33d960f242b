"""The metrics of SemEval-2019 Task 8, for any question or answer classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from threadwise.checking.results import QuestionClassification, Verdict
from threadwise.checking.tasks import Post, Task
from threadwise.errors import InputError
from threadwise.evaluation.bootstrap import Estimate, bootstrap_sums
from threadwise.evaluation.ranking_metrics import estimate_mean


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassificationMetrics:
    """Metrics with 95% bootstrap intervals. Field names are JSON keys and must not change.

    The bootstrap resamples whole threads, since the answers in a thread are correlated.

    Attributes:
        posts: The number of evaluated posts.
        official: The metric that Task 8 calls accuracy: the mean of the one-vs-rest accuracies.
        recall: Macro-averaged recall.
        map: Mean average precision of true answers, over the threads that have one.
        confusion: One row per gold label and one column per predicted label, plus a final column
            for posts with no predicted label.
    """

    posts: int
    accuracy: Estimate
    official: Estimate
    macro_f1: Estimate
    recall: Estimate
    map: Estimate | None
    confusion: list[list[int]]


def evaluate_probabilities(
    task: Task,
    posts: Sequence[Post],
    probabilities: NDArray[np.float64],
    predicted_classes: Sequence[int | None] | None = None,
) -> ClassificationMetrics:
    """Evaluate a classifier's output against the gold labels of `posts`.

    Args:
        task: Determines the labels and their class indices.
        posts: Labelled posts. The posts of each thread must be consecutive.
        probabilities: Shape (len(posts), len(task.labels)).
        predicted_classes: A class index per post, or None for no prediction, which counts as an
            error. Defaults to the argmax of `probabilities`.
    """
    if not posts:
        raise InputError(f"There are no labelled {task} to score against.")
    if predicted_classes is None:
        predicted_classes = probabilities.argmax(axis=1).tolist()
    gold_classes = np.array(task.encode_labels(posts))
    indices_by_thread = _group_indices_by_thread(posts)

    thread_confusions = _compute_thread_confusions(
        gold_classes, predicted_classes, indices_by_thread, class_count=len(task.labels)
    )
    confusion = thread_confusions.sum(axis=0)
    resampled_metrics = _compute_confusion_metrics(_bootstrap_confusions(thread_confusions))
    estimates = {
        name: Estimate.from_resamples(value, resampled_metrics[name])
        for name, [value] in _compute_confusion_metrics(confusion[np.newaxis]).items()
    }

    mean_average_precision = None
    if task is Task.ANSWERS:
        true_class = task.labels.index("true")
        mean_average_precision = _estimate_mean_average_precision(
            probabilities[:, true_class], gold_classes == true_class, indices_by_thread
        )
    return ClassificationMetrics(
        posts=len(posts), map=mean_average_precision, confusion=confusion.tolist(), **estimates
    )


def evaluate_predictions(
    task: Task, posts: Sequence[Post], predictions: Sequence[QuestionClassification | Verdict]
) -> ClassificationMetrics:
    """Evaluate one result of `classify` or `check` per post. A null label counts as an error."""
    probabilities = []
    predicted_classes = []
    for prediction in predictions:
        probabilities.append([prediction.probabilities[label] for label in task.labels])
        predicted_classes.append(task.labels.index(prediction.label) if prediction.label else None)
    return evaluate_probabilities(task, posts, np.array(probabilities), predicted_classes)


def evaluate_majority_baseline(
    task: Task, train_posts: Sequence[Post], test_posts: Sequence[Post]
) -> ClassificationMetrics:
    """Evaluate always predicting the most frequent training label, with answers in input order."""
    majority_class = np.bincount(task.encode_labels(train_posts)).argmax()
    probabilities = np.zeros((len(test_posts), len(task.labels)))
    probabilities[:, majority_class] = 1
    return evaluate_probabilities(task, test_posts, probabilities)


def _group_indices_by_thread(posts: Sequence[Post]) -> list[list[int]]:
    """Return the indices of each run of consecutive posts from one thread object."""
    runs = groupby(range(len(posts)), key=lambda index: id(posts[index].thread))
    return [list(indices) for _, indices in runs]


def _compute_thread_confusions(
    gold_classes: NDArray[np.int64],
    predicted_classes: Sequence[int | None],
    indices_by_thread: Sequence[list[int]],
    class_count: int,
) -> NDArray[np.int64]:
    """Return confusion matrices of shape (thread_count, class_count, class_count + 1)."""
    confusions = np.zeros((len(indices_by_thread), class_count, class_count + 1), np.int64)
    for confusion, indices in zip(confusions, indices_by_thread, strict=True):
        for index in indices:
            predicted_class = predicted_classes[index]
            column = class_count if predicted_class is None else predicted_class
            confusion[gold_classes[index], column] += 1
    return confusions


def _bootstrap_confusions(thread_confusions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the total confusion matrix of each bootstrap resample of the threads."""
    thread_count, *matrix_shape = thread_confusions.shape
    flat_confusions = thread_confusions.reshape(thread_count, -1)
    return bootstrap_sums(flat_confusions).reshape(-1, *matrix_shape)


def _compute_confusion_metrics(confusions: NDArray[np.int64]) -> dict[str, NDArray[np.float64]]:
    """Return each metric, by field name, for a batch of confusion matrices."""
    correct_counts = np.diagonal(confusions, axis1=1, axis2=2)
    gold_counts = confusions.sum(axis=2)
    predicted_counts = confusions.sum(axis=1)[:, :-1]
    accuracy = correct_counts.sum(axis=1) / gold_counts.sum(axis=1)
    f1_by_class = 2 * correct_counts / np.maximum(gold_counts + predicted_counts, 1)
    recall_by_class = correct_counts / np.maximum(gold_counts, 1)
    return {
        "accuracy": accuracy,
        # Each misclassified post is an error in two of the three one-vs-rest problems.
        "official": 1 - 2 / 3 * (1 - accuracy),
        "macro_f1": f1_by_class.mean(axis=1),
        "recall": recall_by_class.mean(axis=1),
    }


def _estimate_mean_average_precision(
    scores: NDArray[np.float64],
    is_relevant: NDArray[np.bool_],
    indices_by_thread: Sequence[list[int]],
) -> Estimate | None:
    """Return MAP over the threads that have a relevant post, or None if there are none."""
    average_precisions = [
        _compute_average_precision(scores[indices], is_relevant[indices])
        for indices in indices_by_thread
        if is_relevant[indices].any()
    ]
    return estimate_mean(np.array(average_precisions)) if average_precisions else None


def _compute_average_precision(
    scores: NDArray[np.float64], is_relevant: NDArray[np.bool_]
) -> float:
    """Return the average precision of ranking by descending `scores`. Ties keep input order."""
    ranking = np.argsort(-scores, kind="stable")
    relevant_ranks = np.flatnonzero(is_relevant[ranking]) + 1
    hit_counts = np.arange(1, len(relevant_ranks) + 1)
    return float(np.mean(hit_counts / relevant_ranks))
