"""Classification metrics and the evaluation of prediction files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, recall_score

from tests.support.checking import build_answer, build_thread
from threadwise import Thread, ThreadwiseError
from threadwise.checking.tasks import Task
from threadwise.evaluation.classification_metrics import (
    evaluate_majority_baseline,
    evaluate_probabilities,
)
from threadwise.sources import read_threads

CLASS_INDICES = [0, 1, 2]
TRUE_ANSWER_PREDICTION = {"thread": "a", "id": "a-2", "label": "True"}
NULL_PREDICTION = {"thread": "a", "id": "a-1", "label": None}


@pytest.fixture
def score_predictions(forum, write_json_lines):
    """A function that scores predictions for a thread with a false answer and a true answer."""
    thread = build_thread(
        "a",
        "When?",
        build_answer("ann", "Soon", label="false"),
        build_answer("bob", "At six", label="true"),
    )
    gold_path = write_json_lines(thread)

    def score_records(*records):
        return forum.experiments.score_predictions(
            write_json_lines(*records, filename="predictions.jsonl"), gold_path
        )

    return score_records


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1))
def test_metrics_match_scikit_learn(class_pairs):
    gold, predicted = np.array(class_pairs).T
    posts = Task.QUESTIONS.list_posts(Thread(label=Task.QUESTIONS.labels[index]) for index in gold)

    metrics = evaluate_probabilities(Task.QUESTIONS, posts, np.eye(3)[predicted])

    macro_options = {"average": "macro", "labels": CLASS_INDICES, "zero_division": 0}
    one_vs_rest_accuracy = np.mean([(gold == k) == (predicted == k) for k in CLASS_INDICES])
    assert metrics.accuracy.value == pytest.approx(accuracy_score(gold, predicted))
    assert metrics.official.value == pytest.approx(one_vs_rest_accuracy)
    assert metrics.macro_f1.value == pytest.approx(f1_score(gold, predicted, **macro_options))
    assert metrics.recall.value == pytest.approx(recall_score(gold, predicted, **macro_options))
    assert metrics.accuracy.low <= metrics.accuracy.value <= metrics.accuracy.high


def test_majority_baseline_matches_reference_values_on_semeval(data):
    directory = data / "semeval2019"
    train_posts = Task.ANSWERS.list_labelled_posts(read_threads(directory / "answers_train.xml"))
    test_posts = Task.ANSWERS.list_labelled_posts(read_threads(directory / "answers_test.xml"))

    metrics = evaluate_majority_baseline(Task.ANSWERS, train_posts, test_posts)

    assert (len(train_posts), metrics.posts) == (495, 310)
    assert round(metrics.accuracy.value, 3) == 0.745
    assert round(metrics.official.value, 3) == 0.830
    assert round(metrics.macro_f1.value, 3) == 0.285
    assert round(metrics.map.value, 3) == 0.456


def test_predictions_are_matched_by_id_and_null_labels_are_errors(score_predictions):
    metrics = score_predictions(TRUE_ANSWER_PREDICTION, NULL_PREDICTION)
    assert metrics.accuracy.value == 0.5
    assert metrics.map.value == 1


def test_missing_prediction_is_rejected(score_predictions):
    with pytest.raises(ThreadwiseError, match="no prediction for 'a-1'"):
        score_predictions(TRUE_ANSWER_PREDICTION)


def test_unknown_predicted_label_is_rejected(score_predictions):
    with pytest.raises(ThreadwiseError, match="line 2 has the unknown label 'yes'"):
        score_predictions(TRUE_ANSWER_PREDICTION, NULL_PREDICTION | {"label": "yes"})


@pytest.mark.parametrize(
    "probabilities", [{"true": 1}, {"true": None, "false": 0.5, "nonfactual": 0.5}, [1, 0, 0]]
)
def test_incomplete_probabilities_are_rejected(score_predictions, probabilities):
    prediction = NULL_PREDICTION | {"probabilities": probabilities}
    with pytest.raises(ThreadwiseError, match="line 2 needs a numeric probability"):
        score_predictions(TRUE_ANSWER_PREDICTION, prediction)
