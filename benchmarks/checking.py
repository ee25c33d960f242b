"""Evaluate the bundled classifiers.

Usage: `python -m benchmarks.checking [validation] [test] [elsewhere]`. The default is all three.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.forums import DATA_DIRECTORY
from threadwise import Forum, Thread
from threadwise.checking.results import QuestionClassification, Verdict
from threadwise.checking.tasks import Post, Task
from threadwise.checking.training import cross_validate
from threadwise.cli.classifier_training import print_classification_metrics
from threadwise.evaluation.classification_metrics import (
    evaluate_majority_baseline,
    evaluate_predictions,
)
from threadwise.progress import ignore_progress
from threadwise.sources import read_threads
from training.examples import FORUM_PATHS, QATAR_LIVING, load_semeval_threads, read_json_lines
from training.rebuild import TRAIN_FUNCTIONS, load_training_posts, open_untrained_checker

CALIBRATION_BIN_COUNT = 10
QUEST_RATING_THRESHOLD = 0.5
NF_CATS_OPINION_CATEGORIES = ("DEBATE", "EXPERIENCE")
UNLABELLED_FORUM_PATHS = {
    "French meta": DATA_DIRECTORY / "stackexchange" / "french.meta.stackexchange.com.7z",
    "DBA meta": DATA_DIRECTORY / "stackexchange" / "dba.meta.stackexchange.com.7z",
}

Predictions = Sequence[QuestionClassification | Verdict]


def run_cross_validation() -> None:
    """Cross-validate on SemEval-2019 Task 8's train and dev threads, retraining for each fold."""
    for task, train in TRAIN_FUNCTIONS.items():
        posts = load_training_posts(task)
        with open_untrained_checker(task) as checker:
            predictions = cross_validate(checker, posts, ignore_progress, train)
        _print_report(task, posts, {"cross-validated": predictions})


def evaluate_test_split() -> None:
    """Evaluate on Task 8's test split; answers both without and with a forum for evidence."""
    question_threads = load_semeval_threads(Task.QUESTIONS, "test")
    answer_threads = load_semeval_threads(Task.ANSWERS, "test")
    with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
        classifications = list(forum.classify_threads(question_threads))
        verdicts_by_system = {"no forum": list(forum.check_threads(answer_threads))}
        forum.import_(FORUM_PATHS[QATAR_LIVING])
        verdicts_by_system["with Qatar Living"] = list(forum.check_threads(answer_threads))
    question_posts = Task.QUESTIONS.list_posts(question_threads)
    _print_report(Task.QUESTIONS, question_posts, {"bundled": classifications})
    _print_report(Task.ANSWERS, Task.ANSWERS.list_posts(answer_threads), verdicts_by_system)


def evaluate_out_of_domain() -> None:
    """Classify questions from datasets and forums that are not in the training data."""
    datasets = {"Google QUEST": _load_google_quest(), "NF-CATS": _load_nf_cats()}
    with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
        for name, threads in datasets.items():
            _print_binary_metrics(name, threads, list(forum.classify_threads(threads)))
        for name, path in UNLABELLED_FORUM_PATHS.items():
            classifications = forum.classify_threads(read_threads(path))
            print(f"{name}:", Counter(classification.label for classification in classifications))


def _load_google_quest() -> list[Thread]:
    """Return the questions rated as either fact-seeking or opinion-seeking, but not both."""
    threads = []
    for record in read_json_lines(DATA_DIRECTORY / "other-labels" / "google-quest.jsonl.gz"):
        is_factual = record["fact_seeking"] > QUEST_RATING_THRESHOLD
        is_opinion = record["opinion_seeking"] > QUEST_RATING_THRESHOLD
        if is_factual != is_opinion:
            label = "factual" if is_factual else "opinion"
            threads.append(Thread(title=record["title"], body=record["body"], label=label))
    return threads


def _load_nf_cats() -> list[Thread]:
    threads = []
    for record in read_json_lines(DATA_DIRECTORY / "other-labels" / "nf-cats.jsonl.gz"):
        label = "opinion" if record["category"] in NF_CATS_OPINION_CATEGORIES else "factual"
        threads.append(Thread(title=record["question"], label=label))
    return threads


def _print_binary_metrics(
    name: str, threads: Sequence[Thread], predictions: Sequence[QuestionClassification]
) -> None:
    """Print the metrics of factual versus all other labels."""
    is_factual = np.array([thread.label == "factual" for thread in threads])
    is_predicted_factual = np.array([prediction.label == "factual" for prediction in predictions])
    is_correct = is_factual == is_predicted_factual
    factual_probabilities = [prediction.probabilities["factual"] for prediction in predictions]
    auc = roc_auc_score(is_factual, factual_probabilities)
    label_counts = Counter(prediction.label for prediction in predictions)
    print(
        f"{name}: {len(threads)} questions, {is_factual.mean():.1%} factual. "
        f"AUC {auc:.3f}, accuracy {is_correct.mean():.3f}, "
        f"recall {is_correct[is_factual].mean():.3f} (factual) "
        f"and {is_correct[~is_factual].mean():.3f} (other). {label_counts}"
    )


def _print_report(
    task: Task, posts: Sequence[Post], predictions_by_system: Mapping[str, Predictions]
) -> None:
    """Print each system's metrics beside the majority baseline, then its error breakdown."""
    train_posts = task.list_labelled_posts(load_semeval_threads(task, "train"))
    metrics_by_system = {"constant": evaluate_majority_baseline(task, train_posts, posts)}
    for system, predictions in predictions_by_system.items():
        metrics_by_system[system] = evaluate_predictions(task, posts, predictions)
    print(f"{len(posts)} {task}")
    print_classification_metrics(metrics_by_system)
    for system, predictions in predictions_by_system.items():
        confusion = metrics_by_system[system].confusion
        calibration_error = _compute_calibration_error(task, posts, predictions)
        print(f"{system}: confusion {confusion}, calibration error {calibration_error:.3f}")
        if task is Task.ANSWERS:
            _print_contingency_table("finding", [verdict.finding for verdict in predictions], posts)
            _print_contingency_table("label", [verdict.label for verdict in predictions], posts)


def _print_contingency_table(
    field_name: str, values: Sequence[str | None], posts: Sequence[Post]
) -> None:
    """Print the count of each (predicted value, gold label) pair."""
    counts = Counter((str(value), post.label) for value, post in zip(values, posts, strict=True))
    print(f"  by {field_name} and gold label:", dict(sorted(counts.items())))


def _compute_calibration_error(
    task: Task, posts: Sequence[Post], predictions: Predictions
) -> float:
    """Return the expected calibration error over all labels, with equal-width bins."""
    probabilities = np.ravel(
        [[prediction.probabilities[label] for label in task.labels] for prediction in predictions]
    )
    outcomes = np.eye(len(task.labels))[task.encode_labels(posts)].ravel()
    bin_indices = (probabilities * CALIBRATION_BIN_COUNT).astype(int)
    bin_errors = np.bincount(bin_indices, weights=probabilities - outcomes)
    return float(np.abs(bin_errors).sum() / len(probabilities))


BENCHMARKS = {
    "validation": run_cross_validation,
    "test": evaluate_test_split,
    "elsewhere": evaluate_out_of_domain,
}


def main() -> None:
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main()
