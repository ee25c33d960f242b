"""Retrain the bundled classifiers: `python -m training.rebuild`. No test split is read."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from threadwise import Forum
from threadwise.checking.checker import Checker
from threadwise.checking.classifier import BUNDLED_MODEL_DIRECTORY, LinearClassifier
from threadwise.checking.features import compute_features
from threadwise.checking.fitting import create_untrained_classifier, fit_classifier
from threadwise.checking.tasks import Post, Task
from threadwise.checking.training import train_veracity
from training.examples import (
    FORUM_PATHS,
    QATAR_LIVING,
    Example,
    build_cross_domain_question_examples,
    build_cross_domain_reply_examples,
    build_relevance_reply_examples,
    load_model_labelled_questions,
    load_semeval_threads,
    load_unfiltered_answer_threads,
    make_claim_example,
    make_question_example,
)


def train_question_classifier(checker: Checker, posts: Sequence[Post]) -> LinearClassifier:
    """Train the checker's untrained classifier on Task 8's `posts` and the auxiliary questions."""
    threads = [post.thread for post in posts] + load_model_labelled_questions(QATAR_LIVING)
    # Class frequencies differ between forums, so Qatar Living's classes get equal total weight.
    label_counts = Counter(thread.label for thread in threads)
    weight_per_class = len(threads) / len(label_counts)
    examples = [
        make_question_example(thread, weight_per_class / label_counts[thread.label])
        for thread in threads
    ]
    examples.extend(build_cross_domain_question_examples())
    return _fit_examples(checker, examples)


def train_answer_classifier(checker: Checker, posts: Sequence[Post]) -> LinearClassifier:
    """Train the checker's untrained classifier on Task 8's `posts` and the auxiliary replies."""
    examples = [make_claim_example(post, float(post.label != "nonfactual")) for post in posts]
    examples.extend(build_relevance_reply_examples())
    examples.extend(build_cross_domain_reply_examples())
    classifier = _fit_examples(checker, examples)
    claim_posts = [post for post in posts if post.label != "nonfactual"]
    return train_veracity(checker.replace_classifier(classifier), claim_posts)


TRAIN_FUNCTIONS = {Task.QUESTIONS: train_question_classifier, Task.ANSWERS: train_answer_classifier}


def load_training_posts(task: Task) -> list[Post]:
    """Return the labelled posts of Task 8's train and dev splits."""
    if task is Task.QUESTIONS:
        return Task.QUESTIONS.list_labelled_posts(
            load_semeval_threads(Task.QUESTIONS, "train", "dev")
        )
    return Task.ANSWERS.list_labelled_posts(load_unfiltered_answer_threads())


@contextmanager
def open_untrained_checker(task: Task) -> Iterator[Checker]:
    """Yield a checker with an untrained classifier for `task`, and Qatar Living as its store."""
    with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
        forum.import_(FORUM_PATHS[QATAR_LIVING])
        classifier = create_untrained_classifier(task, forum.encoders.load_encoder())
        yield forum.checking.create_checker(classifier).enable_embedding_cache()


def _fit_examples(checker: Checker, examples: Sequence[Example]) -> LinearClassifier:
    posts = [example.post for example in examples]
    classifier = fit_classifier(
        prior=checker.classifier,
        features=compute_features(checker.classifier.task, posts, checker.encode),
        targets=np.array([example.target for example in examples]),
        sample_weights=np.array([example.weight for example in examples]),
    )
    return replace(classifier, manifest=classifier.manifest | {"english_only": True})


def main() -> None:
    for task, train in TRAIN_FUNCTIONS.items():
        with open_untrained_checker(task) as checker:
            classifier = train(checker, load_training_posts(task))
        output_directory = BUNDLED_MODEL_DIRECTORY / task
        classifier.save(output_directory)
        print(f"Wrote {output_directory}.")


if __name__ == "__main__":
    main()
