"""Training a forum's own classifiers from labelled posts."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from threadwise.checking.classifier import BUNDLED_MODEL_DIRECTORY, LinearClassifier
from threadwise.checking.tasks import Post, Task
from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.services.checking import CheckingService
from threadwise.services.directory import ForumDirectory
from threadwise.services.encoders import EncoderLoader
from threadwise.store import posts
from threadwise.text.encoder import DEFAULT_ENCODER, is_no_encoder

if TYPE_CHECKING:
    from threadwise.evaluation.classification_metrics import ClassificationMetrics


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassifierTrainingResult:
    """The result of training for one task. Field names are JSON keys and must not change.

    Attributes:
        labels: The number of labelled posts.
        shipped: The bundled classifier's metrics on those posts, or None if training was skipped.
        learned: The new classifier's cross-validated metrics on the same posts, or None likewise.
        saved: Whether the new classifier was saved and is now in use.
        note: A message for the user that explains the outcome.
    """

    labels: int
    shipped: ClassificationMetrics | None = None
    learned: ClassificationMetrics | None = None
    saved: bool = False
    note: str


class ClassifierTrainingService:
    """Trains classifiers, and compares them with the bundled ones by cross-validation."""

    def __init__(
        self, directory: ForumDirectory, encoders: EncoderLoader, checking: CheckingService
    ) -> None:
        self._directory = directory
        self._encoders = encoders
        self._checking = checking

    def train_classifiers(
        self,
        source: str | Path | None = None,
        *,
        encoder: str | None = None,
        force: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> dict[str, ClassifierTrainingResult]:
        """Train on the labels in the file `source`, or on the forum's, and return results by task.

        A new classifier is saved only if it is no worse than the bundled one, or with `force`.
        """
        from threadwise.checking.label_reader import read_labelled_threads
        from threadwise.checking.training import MIN_EXAMPLE_COUNT, can_train

        if is_no_encoder(encoder):
            raise InputError("Classifiers need an encoder. Name one, or omit --encoder.")
        if source is None:
            threads = list(posts.iterate_threads(self._directory.store))
        else:
            threads = read_labelled_threads(source)
        posts_by_task = {task: task.list_labelled_posts(threads) for task in Task}

        requirement = (
            f"Training needs two different labels, each on {MIN_EXAMPLE_COUNT} posts, "
            f"in {MIN_EXAMPLE_COUNT} threads or more."
        )
        results = {}
        for task, labelled_posts in posts_by_task.items():
            if not labelled_posts:
                continue
            if can_train(task, labelled_posts):
                result = self._train_classifier(task, labelled_posts, encoder, force, progress)
            else:
                result = ClassifierTrainingResult(labels=len(labelled_posts), note=requirement)
            results[task.value] = result
        if not any(result.learned for result in results.values()):
            label_count = sum(result.labels for result in results.values())
            raise InputError(
                f"{source or 'The forum'} has {label_count} labelled posts. {requirement}"
            )
        return results

    def delete_classifiers(self) -> None:
        """Delete the forum's own classifiers, so that the bundled ones are used."""
        for task in Task:
            model_directory = self._directory.get_model_registry(task).directory
            if model_directory.exists():
                shutil.rmtree(model_directory)

    def _train_classifier(
        self,
        task: Task,
        labelled_posts: Sequence[Post],
        encoder_name: str | None,
        force: bool,
        progress: ProgressCallback,
    ) -> ClassifierTrainingResult:
        from threadwise.checking.fitting import create_untrained_classifier
        from threadwise.checking.training import cross_validate, predict_posts, train_classifier
        from threadwise.evaluation.classification_metrics import evaluate_predictions

        create_checker = self._checking.create_checker
        bundled_classifier = LinearClassifier.load(BUNDLED_MODEL_DIRECTORY / task)
        encoder = self._encoders.load_encoder(encoder_name or DEFAULT_ENCODER)
        # Training starts from the bundled weights only if they belong to the same encoder.
        if encoder.matches_digest(bundled_classifier.manifest["digest"]):
            bundled_checker = create_checker(bundled_classifier, encoder_name)
            bundled_checker = bundled_checker.enable_embedding_cache()
            initial_checker = bundled_checker
        else:
            bundled_checker = create_checker(bundled_classifier).enable_embedding_cache()
            untrained_classifier = create_untrained_classifier(task, encoder)
            initial_checker = create_checker(untrained_classifier, encoder_name)
            initial_checker = initial_checker.enable_embedding_cache()

        bundled_predictions = predict_posts(bundled_checker, labelled_posts)
        bundled_metrics = evaluate_predictions(task, labelled_posts, bundled_predictions)
        new_predictions = cross_validate(initial_checker, labelled_posts, progress)
        new_metrics = evaluate_predictions(task, labelled_posts, new_predictions)

        is_no_worse = _compute_quality(new_metrics) >= _compute_quality(bundled_metrics)
        should_save = force or is_no_worse
        note = "The new model did worse, so it was not saved."
        if should_save:
            classifier = train_classifier(initial_checker, labelled_posts)
            classifier.manifest["encoder"] = encoder.name
            classifier.manifest["labels"] = len(labelled_posts)
            classifier.manifest["validation"] = asdict(new_metrics)
            with self._directory.get_model_registry(task).create_version() as version_directory:
                classifier.save(version_directory)
            note = "The new model is in use."
        return ClassifierTrainingResult(
            labels=len(labelled_posts),
            shipped=bundled_metrics,
            learned=new_metrics,
            saved=should_save,
            note=note,
        )


def _compute_quality(metrics: ClassificationMetrics) -> float:
    """Add macro F1 to accuracy, which alone would reward always predicting the majority label."""
    return metrics.accuracy.value + metrics.macro_f1.value
