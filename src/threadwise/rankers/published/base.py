"""The base class of the published baselines: settings, persistence and cached post embeddings."""

import math
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, PositiveInt
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from threadwise.artifacts import make_load_error
from threadwise.errors import InputError
from threadwise.evaluation.replay import FROZEN_CANDIDATE_COUNT, Scorer, replay_questions
from threadwise.presets import resolve_settings
from threadwise.rankers.published.embedding_cache import PostEmbeddingCache
from threadwise.rankers.published.integrity import validate_arrays
from threadwise.rankers.published.vocabulary import (
    HashedVocabulary,
    build_question_text,
    train_tokenizer,
)
from threadwise.records import Thread
from threadwise.routing.arrays import Floats, Indices, NamedArrays
from threadwise.routing.case import Case
from threadwise.routing.history_view import HistoryView
from threadwise.routing.ranker import Ranker, TrainingContext

SETTINGS_FILENAME = "settings.json"
TOKENIZER_FILENAME = "tokenizer.json"
ARRAYS_FILENAME = "arrays.safetensors"
PRESET_NAME = "usual"  # The only value of `--set preset`.
MIN_TRAINING_QUESTION_COUNT = 20
MAX_VALIDATION_QUESTION_COUNT = 640
MRR_DECIMAL_COUNT = 4
NORM_EPSILON = 1e-12


class BaselineSettings(BaseModel, frozen=True):
    """The settings of every published baseline. The field names are stored and used by `--set`."""

    width: PositiveInt = 100  # The embedding dimension.
    epochs: PositiveInt = 8


class PublishedRanker[SettingsT: BaselineSettings](Ranker):
    """A ranker whose trained state is a tokenizer and a dictionary of arrays.

    Attributes:
        arrays: The trained parameters. The keys are the tensor names in `ARRAYS_FILENAME`.
        member_rows: The row in the "members" vocabulary of each member index of the history.
    """

    needs_training = True
    settings_class: type[SettingsT]
    default_settings: ClassVar[Mapping[str, object]] = {}
    tokenizer: Tokenizer
    member_rows: Indices
    _member_ids: list[str] | None

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self.name = type(self).__name__
        presets = {PRESET_NAME: self.default_settings}
        self.settings = resolve_settings(
            self.name, self.settings_class, presets, settings or {}, PRESET_NAME
        )
        self.arrays: NamedArrays = {}
        self._lock = threading.Lock()
        self._clear_caches()

    @abstractmethod
    def fit_arrays(self, training: TrainingContext, threads: Sequence[Thread]) -> dict[str, Any]:
        """Fill `arrays`, and return statistics for the manifest.

        `threads` holds the questions before `training.until`, indexed by thread row.
        """

    def build_model(self) -> None:
        """Build any state that derives from `arrays`. Called after both training and loading."""

    def get_post_hashes(self, history: HistoryView) -> Indices:
        """Return the content hash of each post that `encode_posts` embeds, by row."""
        return history.threads.content_hash

    @abstractmethod
    def encode_posts(self, history: HistoryView, rows: Indices) -> Floats:
        """Return an embedding for each post in `rows`.

        An embedding must depend on its post alone, so that later posts cannot leak into it.
        """

    @abstractmethod
    def compute_scores(self, case: Case, members: Indices) -> Floats:
        """Implement `score`. `post_embeddings` and `member_rows` are current for `case.history`."""

    @property
    def post_embeddings(self) -> Floats:
        """The results of `encode_posts`, by row. They can extend past the cutoff of a case."""
        return self._embedding_cache.embeddings

    def fit(self, training: TrainingContext) -> dict[str, Any]:
        if len(training.targets) < MIN_TRAINING_QUESTION_COUNT or not training.validation_targets:
            raise self.make_insufficient_data_error()
        history = training.history
        thread_count = history.threads.created.searchsorted(training.until)
        threads = history.read_threads(range(thread_count))
        self.tokenizer = train_tokenizer(map(build_question_text, threads))
        self._clear_caches()
        statistics = self.fit_arrays(training, threads)
        self.build_model()
        self.update_embeddings(history)
        return self.settings.model_dump() | statistics

    def score(self, case: Case, members: Indices) -> Floats:
        with self._lock:
            self.update_embeddings(case.history)
            return self.compute_scores(case, members)

    def update_embeddings(self, history: HistoryView) -> None:
        """Update `post_embeddings` and `member_rows`, encoding only new and changed posts."""
        # All views of one history share one list of member ids.
        if history.member_ids is not self._member_ids:
            self.member_rows = self.get_vocabulary("members").find_rows(history.member_ids)
            self._member_ids = history.member_ids
        encode_rows = partial(self.encode_posts, history)
        self._embedding_cache.update_rows(self.get_post_hashes(history), encode_rows)

    def get_vocabulary(self, array_name: str) -> HashedVocabulary:
        """Return the vocabulary in `arrays[array_name]`; empty if this ranker stores none."""
        return HashedVocabulary(self.arrays.get(array_name, np.empty(0, np.int64)))

    def make_insufficient_data_error(self) -> InputError:
        """Build the error for a forum that is too small to train on."""
        return InputError(
            f"Training {self.name} requires at least {MIN_TRAINING_QUESTION_COUNT} answered "
            "questions, and members with more than one answer. Import more threads, or use the "
            "default ranker."
        )

    def save(self, directory: Path) -> None:
        (directory / SETTINGS_FILENAME).write_text(self.settings.model_dump_json())
        self.tokenizer.save(str(directory / TOKENIZER_FILENAME))
        save_file(self.arrays, directory / ARRAYS_FILENAME)

    @classmethod
    def load(cls, directory: Path) -> Self:
        ranker = cls()
        try:
            settings_json = (directory / SETTINGS_FILENAME).read_bytes()
            ranker.settings = ranker.settings_class.model_validate_json(settings_json)
            ranker.tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILENAME))
            ranker.arrays = load_file(directory / ARRAYS_FILENAME)
            validate_arrays(ranker.arrays)
            ranker.build_model()
        except Exception as error:  # The tokenizers library raises plain `Exception`.
            raise make_load_error(directory, error) from error
        return ranker

    def _clear_caches(self) -> None:
        self._embedding_cache = PostEmbeddingCache()
        self._member_ids = None


def get_validation_stride(training: TrainingContext) -> int:
    """Return the stride that samples at most `MAX_VALIDATION_QUESTION_COUNT` questions."""
    return math.ceil(len(training.validation_targets) / MAX_VALIDATION_QUESTION_COUNT)


def get_candidate_count(training: TrainingContext) -> int | None:
    """Return the length of a candidate list in validation, or None if all members are ranked."""
    return FROZEN_CANDIDATE_COUNT if training.is_frozen else None


def select_best_scorer[KeyT](
    training: TrainingContext, scorers: Mapping[KeyT, Scorer]
) -> tuple[KeyT, float]:
    """Return the key of the scorer with the highest validation MRR, and that MRR."""
    runs = replay_questions(
        training.history,
        {str(key): scorer for key, scorer in scorers.items()},
        training.validation_targets[:: get_validation_stride(training)],
        cutoff_time=training.evaluation_cutoff_time,
        candidate_count=get_candidate_count(training),
    )
    best_key = max(scorers, key=lambda key: runs[str(key)].mrr)
    return best_key, round(runs[str(best_key)].mrr, MRR_DECIMAL_COUNT)


def normalize_vectors(vectors: Floats) -> Floats:
    """Scale the last axis of `vectors` to unit L2 norm. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    unit_vectors: Floats = vectors / np.maximum(norms, NORM_EPSILON)
    return unit_vectors
