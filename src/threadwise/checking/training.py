"""Training and cross-validating a classifier on a forum's own labels.

Training starts from an existing classifier, normally the bundled one, so it needs few labels.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from threadwise.checking.checker import Checker
from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.features import compute_features
from threadwise.checking.fitting import fit_classifier, fit_veracity
from threadwise.checking.folds import split_folds
from threadwise.checking.language import is_english
from threadwise.checking.question_types import classify_questions
from threadwise.checking.results import QuestionClassification, Verdict
from threadwise.checking.tasks import Post, Task, list_distinct_threads
from threadwise.progress import ProgressCallback, track_progress

FOLD_COUNT = 5
MIN_EXAMPLE_COUNT = 5  # of threads, and of posts in each of two classes
MAX_NON_ENGLISH_FRACTION = 0.2  # of the training posts, for a classifier to remain English-only

TrainFunction = Callable[[Checker, Sequence[Post]], LinearClassifier]


def can_train(task: Task, posts: Sequence[Post]) -> bool:
    """Return whether `posts` have enough threads and labels for training and cross-validation."""
    if len(list_distinct_threads(posts)) < MIN_EXAMPLE_COUNT:
        return False
    return _has_two_classes(task.encode_labels(posts))


def train_classifier(checker: Checker, posts: Sequence[Post]) -> LinearClassifier:
    """Return a copy of the classifier of `checker`, fine-tuned on the labels of `posts`.

    The text weights and the veracity weights are fitted separately. Each is left unchanged unless
    two of its classes have `MIN_EXAMPLE_COUNT` examples.
    """
    manifest = checker.classifier.manifest.copy()
    non_english_fraction = np.mean([not is_english(post.text) for post in posts])
    if non_english_fraction > MAX_NON_ENGLISH_FRACTION:
        manifest["english_only"] = False
    classifier = replace(checker.classifier, manifest=manifest)

    class_indices = _encode_text_classes(classifier.task, posts)
    if _has_two_classes(class_indices):
        features = compute_features(classifier.task, posts, checker.encode)
        targets = np.eye(classifier.class_count)[class_indices]
        classifier = fit_classifier(classifier, features, targets, np.ones(len(posts)))

    claim_posts = [post for post in posts if post.label in ("true", "false")]
    if _has_two_classes([post.label for post in claim_posts]):
        classifier = train_veracity(checker.replace_classifier(classifier), claim_posts)
    return classifier


def train_veracity(checker: Checker, claim_posts: Sequence[Post]) -> LinearClassifier:
    """Refit the veracity weights of the checker's classifier on answers labelled true or false."""
    scores_by_answer = {}  # keyed by object identity, since answer ids may be empty
    for thread in list_distinct_threads(claim_posts):
        for assessment in checker.assess_claims(thread).assessments:
            scores_by_answer[id(assessment.claims.answer)] = assessment.conflict_score
    conflict_scores = [scores_by_answer[id(post.answer)] for post in claim_posts]
    is_false = [post.label == "false" for post in claim_posts]
    return fit_veracity(checker.classifier, conflict_scores, is_false)


def predict_posts(
    checker: Checker, posts: Sequence[Post]
) -> Sequence[QuestionClassification | Verdict]:
    """Return the result of `classify` or `check` for each post, depending on the checker's task."""
    if checker.classifier.task is Task.QUESTIONS:
        threads = [post.thread for post in posts]
        return classify_questions(checker.classifier, threads, checker.encode)
    verdicts_by_answer = {}
    for thread in list_distinct_threads(posts):
        for answer, verdict in zip(thread.answers, checker.check_thread(thread), strict=True):
            verdicts_by_answer[id(answer)] = verdict
    return [verdicts_by_answer[id(post.answer)] for post in posts]


def cross_validate(
    checker: Checker,
    posts: Sequence[Post],
    progress: ProgressCallback,
    train: TrainFunction = train_classifier,
) -> list[QuestionClassification | Verdict]:
    """Return an out-of-fold prediction for each post. `train` builds each fold's classifier."""
    predictions_by_index: dict[int, QuestionClassification | Verdict] = {}
    stage = f"Cross-validating on {checker.classifier.task}"
    for train_indices, validation_indices in track_progress(
        split_folds(posts, FOLD_COUNT), stage, progress
    ):
        classifier = train(checker, [posts[index] for index in train_indices])
        validation_posts = [posts[index] for index in validation_indices]
        predictions = predict_posts(checker.replace_classifier(classifier), validation_posts)
        predictions_by_index.update(zip(validation_indices, predictions, strict=True))
    return [predictions_by_index[index] for index in range(len(posts))]


def _encode_text_classes(task: Task, posts: Sequence[Post]) -> list[int]:
    """Return the classifier's class index for each post. True and false answers are both claims."""
    if task is Task.QUESTIONS:
        return Task.QUESTIONS.encode_labels(posts)
    return [int(post.label == "nonfactual") for post in posts]


def _has_two_classes(labels: Sequence[Hashable]) -> bool:
    """Return whether at least two values each occur `MIN_EXAMPLE_COUNT` times in `labels`."""
    return sum(count >= MIN_EXAMPLE_COUNT for count in Counter(labels).values()) >= 2
