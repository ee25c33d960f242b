"""The file format of an index snapshot.

The file holds, in order: the arrays, each followed by its spare capacity; a JSON header; the
offset of that header; and the XXH3 digest of all preceding bytes.
"""

import math
import mmap
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypedDict

import numpy as np
import orjson
from xxhash import xxh3_64

from threadwise.routing.arrays import Array, NamedArrays
from threadwise.routing.index.buffers import BufferPool, compute_capacity
from threadwise.routing.index.builder import TextField
from threadwise.routing.index.forum_index import ForumIndex
from threadwise.routing.index.postings import Postings
from threadwise.routing.index.tables import LabelledAnswerTable, TemporalFeatureTable, ThreadTable

ALIGNMENT_BYTES = 64
HEADER_OFFSET_BYTES = 8
DIGEST_BYTES = 8
READ_BUFFER_BYTES = 1 << 18


class CorruptSnapshotError(Exception):
    """The file is truncated, or does not match its digest."""


@dataclass(frozen=True)
class Snapshot:
    """An index, and the state of the store from which it was built."""

    index: ForumIndex
    member_ids: list[str]  # By member index.
    store_identity: str
    revision: int


class ArrayEntry(TypedDict):
    """The location of one array in the file."""

    group: str
    name: str
    dtype: str
    shape: list[int]
    capacity: int  # In rows.
    offset: int  # In bytes.


class Header(TypedDict):
    """All of a snapshot except the content of its arrays."""

    member_ids: list[str]
    store_identity: str
    revision: int
    main_row_counts: dict[str, int]  # By the name of the postings.
    arrays: list[ArrayEntry]


def write_snapshot(snapshot: Snapshot, path: Path) -> None:
    """Write `snapshot` to a new file at `path`."""
    postings = _get_postings(snapshot.index)
    with path.open("w+b") as file:
        entries = [
            _write_array(file, group, name, array)
            for group, arrays in _group_arrays(snapshot.index).items()
            for name, array in arrays.items()
        ]
        header = Header(
            member_ids=snapshot.member_ids,
            store_identity=snapshot.store_identity,
            revision=snapshot.revision,
            main_row_counts={name: each.main_row_count for name, each in postings.items()},
            arrays=entries,
        )
        header_offset = file.tell()
        file.write(orjson.dumps(header))
        file.write(header_offset.to_bytes(HEADER_OFFSET_BYTES))
        file.write(_compute_digest(file, file.tell()))


def read_snapshot(path: Path) -> Snapshot:
    """Verify and memory-map the file at `path`. Raises `CorruptSnapshotError` or `OSError`.

    Only the pages that a query reads stay in memory, and writes are private to the process.
    """
    with path.open("rb") as file:
        digest_offset = max(file.seek(0, os.SEEK_END) - DIGEST_BYTES, 0)
        if _compute_digest(file, digest_offset) != file.read():
            raise CorruptSnapshotError(f"{path} does not match its digest.")
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    header_stop = digest_offset - HEADER_OFFSET_BYTES
    header_start = int.from_bytes(content[header_stop:digest_offset])
    header: Header = orjson.loads(content[header_start:header_stop])
    index = _map_index(content, header)
    return Snapshot(index, header["member_ids"], header["store_identity"], header["revision"])


def _get_postings(index: ForumIndex) -> dict[str, Postings]:
    postings = {field.value: each for field, each in index.answers_by_term.items()}
    return postings | {"member": index.answers_by_member, "asker": index.threads_by_asker}


def _group_arrays(index: ForumIndex) -> dict[str, NamedArrays]:
    postings = _get_postings(index)
    return {
        "threads": index.threads.get_columns(),
        "answers": index.answers.get_columns(),
        "temporal_features": index.temporal_features.get_columns(),
        "main_keys": {name: each.main_keys for name, each in postings.items()},
        "delta_keys": {name: each.delta_keys for name, each in postings.items()},
        "other": {
            "first_answer_rows": index.first_answer_rows,
            "embeddings": index.embeddings,
            "id_bytes": index.id_bytes,
        },
    }


def _write_array(file: BinaryIO, group: str, name: str, array: Array) -> ArrayEntry:
    """Write `array`, and seek past its spare capacity to the next aligned offset."""
    offset = file.tell()
    capacity = compute_capacity(len(array))
    file.write(np.ascontiguousarray(array).reshape(-1).data)
    byte_count = capacity * array.itemsize * math.prod(array.shape[1:])
    padding = -byte_count % ALIGNMENT_BYTES
    file.seek(offset + byte_count + padding)
    return ArrayEntry(
        group=group,
        name=name,
        dtype=array.dtype.str,
        shape=list(array.shape),
        capacity=capacity,
        offset=offset,
    )


def _map_index(content: mmap.mmap, header: Header) -> ForumIndex:
    buffers = BufferPool()
    groups: dict[str, NamedArrays] = defaultdict(dict)
    for entry in header["arrays"]:
        row_count, *row_shape = entry["shape"]
        buffer = np.ndarray(
            (entry["capacity"], *row_shape), entry["dtype"], content, entry["offset"]
        )
        groups[entry["group"]][entry["name"]] = buffers.create_view(buffer, row_count)
    postings = {
        name: Postings(groups["main_keys"][name], main_row_count, groups["delta_keys"][name])
        for name, main_row_count in header["main_row_counts"].items()
    }
    return ForumIndex(
        threads=ThreadTable(**groups["threads"]),
        answers=LabelledAnswerTable(**groups["answers"]),
        temporal_features=TemporalFeatureTable(**groups["temporal_features"]),
        answers_by_term={field: postings[field] for field in TextField},
        answers_by_member=postings["member"],
        threads_by_asker=postings["asker"],
        buffers=buffers,
        **groups["other"],
    )


def _compute_digest(file: BinaryIO, byte_count: int) -> bytes:
    """Hash the first `byte_count` bytes, in blocks so that resident memory does not grow."""
    hasher = xxh3_64()
    file.seek(0)
    for offset in range(0, byte_count, READ_BUFFER_BYTES):
        hasher.update(file.read(min(READ_BUFFER_BYTES, byte_count - offset)))
    return hasher.digest()
