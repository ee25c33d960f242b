"""Loading, saving and rolling back a forum's rankers."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from threadwise.artifacts import Manifest, read_manifest
from threadwise.errors import ThreadwiseError
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.ranker import DEFAULT_RANKER, get_ranker_class
from threadwise.services.directory import ForumDirectory
from threadwise.text.encoder import DEFAULT_ENCODER, resolve_saved_name


class _LoadedModel(NamedTuple):
    version_directory: Path | None  # None for an untrained model.
    model: CalibratedRanker


class ModelService:
    """Keeps the current version of each ranker in memory. Thread-safe."""

    def __init__(self, directory: ForumDirectory) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._loaded_models: dict[str, _LoadedModel] = {}

    def get_current(self, ranker_name: str = DEFAULT_RANKER) -> CalibratedRanker:
        """Return the current model. A version saved by another process takes effect at once."""
        get_ranker_class(ranker_name)  # Validates the name before it is used in a path.
        with self._lock:
            registry = self._directory.get_model_registry(ranker_name)
            version_directory = registry.get_current_version()
            loaded = self._loaded_models.get(ranker_name)
            if loaded is None or loaded.version_directory != version_directory:
                model = self.load_version(ranker_name, version_directory)
                loaded = _LoadedModel(version_directory, model)
                self._loaded_models[ranker_name] = loaded
            return loaded.model

    def load_version(self, ranker_name: str, version_directory: Path | None) -> CalibratedRanker:
        """Read a model from disk, or create an untrained one if `version_directory` is None."""
        if version_directory is None:
            return CalibratedRanker.create_untrained(ranker_name)
        cache_directory = self._directory.cache_directory / ranker_name
        return CalibratedRanker.load(version_directory, cache_directory)

    def save_version(self, model: CalibratedRanker) -> None:
        """Save `model` as its ranker's current version."""
        with self._directory.get_model_registry(model.name).create_version() as version_directory:
            model.save(version_directory)

    def roll_back(self, ranker_name: str = DEFAULT_RANKER) -> Manifest:
        """Make the ranker's previous version current, and return its manifest."""
        get_ranker_class(ranker_name)
        return read_manifest(self._directory.get_model_registry(ranker_name).roll_back())

    def get_model_encoder_name(self, model: CalibratedRanker) -> str:
        """Return the name of the encoder whose embeddings `model` expects."""
        if model.metadata:
            return resolve_saved_name(model.metadata["encoder"])
        return self.get_encoder_name(model.name)

    def get_encoder_name(self, ranker_name: str = DEFAULT_RANKER) -> str:
        """Return the name that reproduces the embeddings of the ranker's current model."""
        return resolve_saved_name(self.get_saved_encoder_name(ranker_name))

    def get_saved_encoder_name(self, ranker_name: str) -> str:
        """Return the encoder name in the ranker's manifest, else in the default ranker's.

        Unreadable manifests are skipped, so that training can always replace a corrupt model.
        """
        for name in (ranker_name, DEFAULT_RANKER):
            version_directories = self._directory.get_model_registry(name).list_versions()
            for version_directory in reversed(version_directories):
                with suppress(ThreadwiseError, KeyError):
                    return str(read_manifest(version_directory, verify_files=False)["encoder"])
        return DEFAULT_ENCODER
