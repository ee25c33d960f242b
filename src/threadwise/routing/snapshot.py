"""Caches a `History` on disk, so that a new process indexes only the threads changed since."""

from pathlib import Path

import numpy as np

from threadwise.atomic import write_atomically
from threadwise.routing.history import History
from threadwise.routing.index.serialization import (
    CorruptSnapshotError,
    Snapshot,
    read_snapshot,
    write_snapshot,
)
from threadwise.routing.member_vocabulary import MemberVocabulary
from threadwise.store import changes

LAYOUT = 6  # Increment this when the index's columns or content change, to force a rebuild.
FILE_PREFIX = "history-"
LAYOUT_PREFIX = f"{FILE_PREFIX}{LAYOUT}-"


def save_history(history: History, directory: Path) -> None:
    """Write the snapshot of `history` atomically, and delete the snapshots of other layouts."""
    snapshot = Snapshot(
        index=history.index.compact_storage(),
        member_ids=_list_persistent_member_ids(history),
        store_identity=changes.get_database_id(history.store),
        revision=history.revision,
    )
    snapshot_path = _get_snapshot_path(history, directory)
    with write_atomically(snapshot_path) as temporary_path:
        write_snapshot(snapshot, temporary_path)
    # A purge that ran while the file was written could not delete it, so check for changes now.
    if history.has_changed_threads():
        snapshot_path.unlink(missing_ok=True)
    for path in directory.glob(f"{FILE_PREFIX}*"):
        if not path.name.startswith(LAYOUT_PREFIX):
            path.unlink(missing_ok=True)


def has_snapshot(history: History, directory: Path) -> bool:
    """Return whether `directory` has a snapshot for the encoder of `history`."""
    return _get_snapshot_path(history, directory).exists()


def restore_history(empty_history: History, directory: Path) -> History:
    """Return the saved history, or `empty_history` if there is no valid one for its store."""
    try:
        snapshot = read_snapshot(_get_snapshot_path(empty_history, directory))
    except OSError, CorruptSnapshotError:
        return empty_history
    store = empty_history.store
    is_same_store = snapshot.store_identity == changes.get_database_id(store)
    if not is_same_store or snapshot.revision > changes.get_revision(store):
        return empty_history
    member_indices = {member_id: index for index, member_id in enumerate(snapshot.member_ids)}
    members = MemberVocabulary(member_indices)
    return History(store, empty_history.encoder, snapshot.revision, snapshot.index, members)


def _list_persistent_member_ids(history: History) -> list[str]:
    """Return the member ids, with a placeholder for each member who has no post left.

    Such a member keeps their index, but their id must not be written to disk again.
    """
    authors = set(np.union1d(history.answers.member, history.threads.asker).tolist())
    return [
        member_id if index in authors else f"\0{index}"
        for index, member_id in enumerate(history.member_ids)
    ]


def _get_snapshot_path(history: History, directory: Path) -> Path:
    encoder_key = history.encoder.digest if history.encoder else "words"
    return directory / f"{LAYOUT_PREFIX}{encoder_key}"
