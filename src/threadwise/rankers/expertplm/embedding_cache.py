"""A cache of expert embeddings, each recomputed only when the member's inputs have changed."""

import os
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from threadwise.atomic import write_atomically
from threadwise.progress import ProgressCallback, ignore_progress, track_progress
from threadwise.rankers.expertplm.onnx_model import OnnxModel
from threadwise.routing.arrays import Floats, Indices, NamedArrays
from threadwise.routing.history_view import HistoryView

CACHE_SUFFIX = ".vectors"
MAX_CACHED_SEQUENCE_COUNT = 16_384
MAX_OTHER_CACHE_FILE_COUNT = 3  # The files of other model versions that are retained.
# Writing the file costs about as much as encoding this fraction of the members.
MAX_UNSAVED_FRACTION = 0.002


def compute_fingerprints(history: HistoryView) -> Indices:
    """Hash the inputs of each member's embedding. The result is indexed by member.

    A fingerprint is a sum, modulo 2**64, over the member's answers. Each term is the answer's
    content hash, which covers its time, title and tags, times an odd factor that encodes its score.
    """
    outcomes = history.get_outcomes()
    score_bits = outcomes.score.view(np.int32).astype(np.int64)
    factors = 4 * score_bits + 2 * outcomes.has_score + 1
    fingerprints = np.zeros(history.member_count, np.int64)
    np.add.at(fingerprints, history.answers.member, history.answers.content_hash * factors)
    return fingerprints


class ExpertEmbeddingCache:
    """Keeps embeddings in memory and, given a directory, on disk. It is not thread-safe."""

    def __init__(self, model: OnnxModel, directory: Path | None) -> None:
        self._input_builder = model.input_builder
        self._encode_sequence = lru_cache(MAX_CACHED_SEQUENCE_COUNT)(model.encode_expert)
        # These two arrays are indexed by member, and hold what was last computed for each.
        self._embeddings = np.empty((0, model.embedding_dimension), np.float32)
        self._cached_fingerprints = np.empty(0, np.int64)
        self._history: HistoryView | None = None
        self._current_fingerprints: Indices = np.empty(0, np.int64)  # Those of `_history`.
        self._unsaved_count = 0
        self._path: Path | None = None
        self._loaded_by_fingerprint: dict[int, Floats] = {}  # From the file, and not yet used.
        if directory:
            self._path = directory / f"{model.compute_expert_digest()}{CACHE_SUFFIX}"
            _delete_old_files(self._path)
            self._loaded_by_fingerprint = _read_embeddings(self._path)

    def get_embeddings(
        self, history: HistoryView, members: Indices, progress: ProgressCallback = ignore_progress
    ) -> Floats:
        """Return the embeddings of `members` as of `history`, with shape (members, dimension)."""
        if history is not self._history:
            self._switch_history(history)
        is_stale = self._cached_fingerprints[members] != self._current_fingerprints[members]
        for member in track_progress(members[is_stale], "Encoding members", progress):
            self._refresh_member(history, member)
        # Embeddings as of an earlier cutoff are of no use to the next process.
        if history.is_current and self._unsaved_count > MAX_UNSAVED_FRACTION * history.member_count:
            self._save_embeddings()
        return self._embeddings[members]

    def _switch_history(self, history: HistoryView) -> None:
        new_member_count = history.member_count - len(self._embeddings)
        if new_member_count > 0:
            self._embeddings = np.pad(self._embeddings, [(0, new_member_count), (0, 0)])
            self._cached_fingerprints = np.pad(self._cached_fingerprints, (0, new_member_count))
        self._current_fingerprints = compute_fingerprints(history)
        self._history = history

    def _refresh_member(self, history: HistoryView, member: int) -> None:
        fingerprint = int(self._current_fingerprints[member])
        embedding = self._loaded_by_fingerprint.pop(fingerprint, None)
        if embedding is None:
            embedding = self._encode_member(history, member)
            self._unsaved_count += 1
        self._embeddings[member] = embedding
        self._cached_fingerprints[member] = fingerprint

    def _encode_member(self, history: HistoryView, member: int) -> Floats:
        """Return the weighted mean of the embeddings of the member's chunks."""
        answer_rows = history.answers_by_member.find_rows(member)
        weighted_embeddings = []
        for chunk in self._input_builder.split_answers(history, answer_rows, history.cutoff_time):
            sequence = self._input_builder.build_chunk_sequence(history, chunk)
            weighted_embeddings.append(chunk.weight * self._encode_sequence(sequence))
        embedding: Floats = np.sum(weighted_embeddings, axis=0)
        return embedding

    def _save_embeddings(self) -> None:
        """Write every embedding that matches a current fingerprint, computed or loaded."""
        self._unsaved_count = 0
        if self._path is None:
            return
        answerers = np.flatnonzero(self._current_fingerprints)
        fingerprints = self._current_fingerprints[answerers]
        is_fresh = self._cached_fingerprints[answerers] == fingerprints
        loaded = self._loaded_by_fingerprint
        loaded_keys = [key for key in fingerprints[~is_fresh].tolist() if key in loaded]
        loaded_embeddings = [loaded[key] for key in loaded_keys]
        arrays = {
            "fingerprints": np.append(fingerprints[is_fresh], np.array(loaded_keys, np.int64)),
            "embeddings": np.vstack([self._embeddings[answerers[is_fresh]], *loaded_embeddings]),
        }
        arrays["checksum"] = _compute_checksum(arrays)
        # A read-only forum must still route.
        with suppress(OSError), write_atomically(self._path) as temporary_path:
            temporary_path.write_bytes(save(arrays))


def _read_embeddings(path: Path) -> dict[int, Floats]:
    """Return the embeddings by fingerprint. A missing or corrupt file is a cache miss."""
    with suppress(OSError, SafetensorError, KeyError):
        arrays = load(path.read_bytes())
        if np.array_equal(arrays["checksum"], _compute_checksum(arrays)):
            return dict(zip(arrays["fingerprints"].tolist(), arrays["embeddings"], strict=True))
    return {}


def _compute_checksum(arrays: NamedArrays) -> NDArray[np.uint32]:
    """Return the CRC-32 of the fingerprints and embeddings, with shape (1,)."""
    checksum = zlib.crc32(arrays["fingerprints"].tobytes())
    checksum = zlib.crc32(arrays["embeddings"].tobytes(), checksum)
    return np.array([checksum], np.uint32)


def _delete_old_files(current_path: Path) -> None:
    """Delete all but the newest cache files of other model versions."""
    with suppress(OSError):  # Another process may be deleting the same files.
        other_paths = set(current_path.parent.glob(f"*{CACHE_SUFFIX}")) - {current_path}
        for path in sorted(other_paths, key=os.path.getmtime)[:-MAX_OTHER_CACHE_FILE_COUNT]:
            path.unlink()
