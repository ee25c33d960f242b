"""Classification of questions as factual, opinion or socializing."""

from collections.abc import Sequence

from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.features import EncodeFunction, make_encode_function
from threadwise.checking.results import (
    QUESTION_LABELS,
    QuestionClassification,
    make_uniform_distribution,
)
from threadwise.checking.tasks import Task
from threadwise.records import Thread
from threadwise.text.encoder import Encoder


def classify_question_batch(
    classifier: LinearClassifier, encoder: Encoder, threads: Sequence[Thread]
) -> list[QuestionClassification]:
    """Classify one batch of a bulk job, locally or on a cluster worker, without caching."""
    return classify_questions(classifier, threads, make_encode_function(encoder))


def classify_questions(
    classifier: LinearClassifier, threads: Sequence[Thread], encode: EncodeFunction
) -> list[QuestionClassification]:
    """Classify the question of each thread. Unsupported text gets a note instead of a label."""
    posts = Task.QUESTIONS.list_posts(threads)
    probabilities = classifier.predict_probabilities(posts, encode)
    classifications = []
    for post, row in zip(posts, probabilities, strict=True):
        unsupported_reason = classifier.get_unsupported_reason(post.text)
        if unsupported_reason:
            label = None
            distribution = make_uniform_distribution(QUESTION_LABELS)
        else:
            label = QUESTION_LABELS[row.argmax()]
            distribution = dict(zip(QUESTION_LABELS, row.tolist(), strict=True))
        classifications.append(
            QuestionClassification(
                id=post.id or None, label=label, probabilities=distribution, note=unsupported_reason
            )
        )
    return classifications
