"""Loading the classifiers, and classifying questions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING

from threadwise.checking.classifier import BUNDLED_MODEL_DIRECTORY, LinearClassifier
from threadwise.checking.question_types import classify_question_batch
from threadwise.checking.results import QuestionClassification
from threadwise.checking.tasks import Task
from threadwise.errors import InputError
from threadwise.records import Thread
from threadwise.services.directory import ForumDirectory
from threadwise.services.encoders import EncoderLoader
from threadwise.text.encoder import (
    DEFAULT_GRAPH_DIGEST,
    NO_ENCODER,
    Encoder,
    is_no_encoder,
    resolve_saved_name,
)

if TYPE_CHECKING:
    from threadwise.cluster import Cluster

BATCH_SIZE = 256


class EncoderMismatchError(InputError):
    """The requested encoder is not the one that a classifier was trained with."""


class ClassifierService:
    """Classifies questions. It needs no database.

    An `encoder_name` parameter names a copy of the classifier's encoder, for offline use.
    """

    def __init__(self, directory: ForumDirectory, encoders: EncoderLoader) -> None:
        self._directory = directory
        self._encoders = encoders

    def load_classifier(self, task: Task) -> LinearClassifier:
        """Return the forum's own classifier for `task` if it has one, else the bundled one."""
        version_directory = self._directory.get_model_registry(task).get_current_version()
        return LinearClassifier.load(version_directory or BUNDLED_MODEL_DIRECTORY / task)

    def load_encoder(self, classifier: LinearClassifier, encoder_name: str | None) -> Encoder:
        """Return the encoder of `classifier`. Raises `EncoderMismatchError` for any other."""
        expected_name = classifier.manifest["encoder"]
        expected_digest = classifier.manifest["digest"]
        if not is_no_encoder(encoder_name):
            # A copy of the default encoder is recognized by its digest, and needs no options.
            if expected_digest != DEFAULT_GRAPH_DIGEST:
                encoder_name = resolve_saved_name(expected_name, encoder_name)
            encoder = self._encoders.load_encoder(encoder_name or expected_name)
            if encoder.matches_digest(expected_digest):
                return encoder
        raise EncoderMismatchError(
            f"The model for {classifier.task} was trained with the encoder {expected_name}, and "
            "works with no other. Name a copy of that encoder, or train a model for yours with "
            "`threadwise learn --encoder`."
        )

    def classify_threads(
        self,
        threads: Iterable[Thread],
        encoder_name: str | None = None,
        cluster: Cluster | None = None,
    ) -> Iterator[QuestionClassification]:
        """Yield the type of each thread's question."""
        classifier = self.load_classifier(Task.QUESTIONS)
        encoder = self.load_encoder(classifier, encoder_name)
        classify_batch = partial(classify_question_batch, classifier)
        batches = batched(threads, BATCH_SIZE)
        if cluster:
            classified_batches = cluster.map(classify_batch, encoder, batches)
        else:
            classified_batches = map(partial(classify_batch, encoder), batches)
        for classifications in classified_batches:
            yield from classifications

    def classify_if_compatible(
        self, threads: Sequence[Thread], encoder: Encoder | None
    ) -> list[QuestionClassification | None]:
        """Classify `threads` if the classifier uses `encoder`, else return None for each.

        Routing adds the question type this way, so that it never downloads a second encoder.
        """
        try:
            return list(self.classify_threads(threads, encoder.name if encoder else NO_ENCODER))
        except EncoderMismatchError:
            return [None] * len(threads)
