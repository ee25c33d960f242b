"""The ExpertPLM ranker. It trains with torch, and scores with ONNX Runtime."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from threadwise.artifacts import make_load_error
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.rankers.expertplm.activity import ACTIVITY_FEATURE_COUNT, ActivityIndex
from threadwise.rankers.expertplm.embedding_cache import ExpertEmbeddingCache
from threadwise.rankers.expertplm.onnx_model import MODEL_FILENAMES, ModelFiles, OnnxModel
from threadwise.rankers.expertplm.settings import resolve_expertplm_settings
from threadwise.records import Thread
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.ranker import Ranker, TrainingContext


class ExpertPLM(Ranker):
    """Scores a question's embedding against the cached embedding of each member's history."""

    needs_training = True

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self._overrides = dict(settings or {})
        resolve_expertplm_settings(self._overrides)  # Rejects a bad value before torch is loaded.
        self._lock = threading.Lock()  # Guards the title, embedding and activity caches.
        self._activity_index = ActivityIndex()
        self._embedding_cache: ExpertEmbeddingCache | None = None

    def fit(self, training: TrainingContext) -> dict[str, Any]:
        # Imported on use, since scoring must work without the `neural` extra.
        from threadwise.rankers.expertplm.training.finetuning import finetune_model

        result = finetune_model(training, self._overrides)
        self.load_files(result.files)
        if self.cache_directory:
            # Fill the cache, so that the first question does not wait for every member's embedding.
            case = Case(training.history, Thread())
            self.score(case, case.eligible_members, training.progress)
        return result.settings.model_dump() | {"stages": result.summaries_by_stage}

    def score(
        self, case: Case, members: Indices, progress: ProgressCallback = ignore_progress
    ) -> Floats:
        with self._lock:
            if self._embedding_cache is None:  # `cache_directory` is set only after `load`.
                self._embedding_cache = ExpertEmbeddingCache(self._model, self.cache_directory)
            embeddings = self._embedding_cache.get_embeddings(case.history, members, progress)
            activity_features = self._compute_activity_features(case, members)
            question = self._model.input_builder.build_question_sequence(case.thread)
        question_embedding = self._model.encode_question(question)
        return self._model.score_experts(question_embedding, embeddings, activity_features)

    def save(self, directory: Path) -> None:
        for filename, content in self._model.files.items():
            (directory / filename).write_bytes(content)

    @classmethod
    def load(cls, directory: Path) -> Self:
        ranker = cls()
        try:
            ranker.load_files({name: (directory / name).read_bytes() for name in MODEL_FILENAMES})
        # Neither ONNX Runtime nor tokenizers has a base class for its errors.
        except Exception as error:
            raise make_load_error(directory, error) from error
        return ranker

    def load_files(self, files: ModelFiles) -> None:
        """Score with the model in `files`, and discard the embeddings of any previous model."""
        self._model = OnnxModel(files)
        self._embedding_cache = None

    def _compute_activity_features(self, case: Case, members: Indices) -> Floats:
        if not self._model.settings.activity:
            return np.zeros((len(members), ACTIVITY_FEATURE_COUNT), np.float32)
        return self._activity_index.compute_features(
            case.history, members, case.answer_count, case.query_time
        )
