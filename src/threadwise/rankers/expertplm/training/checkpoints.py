"""Pre-trained checkpoints: their manifest, and the record of the answers they were trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np

from threadwise.artifacts import MANIFEST_FILENAME, read_manifest, write_manifest
from threadwise.atomic import write_atomically
from threadwise.errors import InputError
from threadwise.rankers.expertplm.training.encoder import VOTE_EMBEDDINGS_FILENAME, VoteEncoder
from threadwise.routing.arrays import Indices
from threadwise.routing.ranker import TrainingContext
from threadwise.timestamps import format_timestamp

SEEN_ANSWERS_FILENAME = "seen.npy"
# A directory with at least two of these files was written by `save_checkpoint`, even if it has
# since lost the third. A checkpoint from elsewhere may have one by coincidence.
MARKER_FILENAMES = (MANIFEST_FILENAME, SEEN_ANSWERS_FILENAME, VOTE_EMBEDDINGS_FILENAME)
MIN_MARKER_COUNT = 2
TIMESTAMP_SHIFT_BITS = 31


class CheckpointManifest(TypedDict):
    """The manifest of a pre-trained checkpoint, which `pretrain --json` also prints."""

    kind: Literal["expertplm-pretrained"]
    settings: dict[str, object]  # Those that affect pre-training.
    until: list[str]  # The cutoff time of each forum.
    lines: int  # The number of examples.
    tokens: int  # In all examples.
    steps: int
    first_loss: float  # The mean over the first tenth of the steps.
    last_loss: float  # The mean over the last tenth.


def save_checkpoint(
    directory: Path,
    encoder: VoteEncoder,
    contexts: Sequence[TrainingContext],
    manifest: CheckpointManifest,
) -> None:
    """Atomically write `encoder`, with the keys of all answers that it was pre-trained on."""
    answer_keys = [_load_seen_keys(encoder.settings.checkpoint)]
    answer_keys += [_compute_answer_keys(context, before_cutoff=True) for context in contexts]
    with write_atomically(directory) as temporary_directory:
        encoder.save(temporary_directory)
        np.save(temporary_directory / SEEN_ANSWERS_FILENAME, np.concatenate(answer_keys))
        write_manifest(temporary_directory, dict(manifest))


def verify_checkpoint(checkpoint: str) -> None:
    """Raise `CorruptModelError` if `save_checkpoint` wrote `checkpoint` and it is now corrupt."""
    marker_count = sum(Path(checkpoint, filename).is_file() for filename in MARKER_FILENAMES)
    if marker_count >= MIN_MARKER_COUNT:
        read_manifest(Path(checkpoint))


def reject_leaking_checkpoint(checkpoint: str, training: TrainingContext) -> None:
    """Raise `InputError` if `checkpoint` was pre-trained on answers from after `training.until`.

    It would know who answered the validation and test questions, which inflates every metric.
    """
    verify_checkpoint(checkpoint)
    later_keys = _compute_answer_keys(training, before_cutoff=False)
    leaked_count = np.count_nonzero(np.isin(later_keys, _load_seen_keys(checkpoint)))
    if leaked_count:
        raise InputError(
            f"{checkpoint} was pre-trained on {leaked_count} of this forum's answers from after "
            f"the training cutoff. Pre-train again with --until {format_timestamp(training.until)}."
        )


def _compute_answer_keys(training: TrainingContext, *, before_cutoff: bool) -> Indices:
    """Return a key for each answer on one side of `training.until`, unique across forums."""
    answers = training.history.answers
    is_selected = (answers.created < training.until) == before_cutoff
    timestamps = answers.created[is_selected].astype(np.int64)
    keys: Indices = (timestamps << TIMESTAMP_SHIFT_BITS) ^ answers.tie_breaker[is_selected]
    return keys


def _load_seen_keys(checkpoint: str) -> Indices:
    path = Path(checkpoint, SEEN_ANSWERS_FILENAME)
    return np.load(path) if path.is_file() else np.empty(0, np.int64)
