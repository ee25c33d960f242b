"""Parallel parsing of a large XML table, in partitions of consecutive lines.

Dumps have one row per line, so the lines of a partition normally form a well-formed fragment. If
they do not, or a value is invalid, the caller continues sequentially from that partition. The
sequential reader handles rows and comments that span lines, and reports errors with a line number.
"""

import math
import re
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from lxml import etree

from threadwise.errors import InputError
from threadwise.progress import ignore_progress
from threadwise.records import Record
from threadwise.sources import worker_pool, xml_reader
from threadwise.sources.file import File
from threadwise.sources.limits import MAX_ROW_BYTES, MEGABYTE, ROW_LIMIT_MESSAGE
from threadwise.sources.stackexchange.rows import RowParser

PARTITION_BYTES = MEGABYTE
MIN_PARTITION_COUNT = 8  # for a smaller file, starting the workers costs more than they save
XML_DECLARATION_PATTERN = re.compile(rb"<\?xml[^>]*>")


@dataclass(frozen=True)
class PartitionResult:
    """The records of one partition, and what parsing recorded in the worker's copy of the file."""

    row_count: int
    records: list[Record]
    skipped_counts: Counter[str]
    latest_timestamp: float


@dataclass(frozen=True)
class ParallelReadOutcome:
    """The number of rows that were parsed, and whether those are all the rows of the file."""

    row_count: int
    is_complete: bool


def should_read_in_parallel(file: File) -> bool:
    """Return whether `file` can be split at byte offsets, and is large enough to benefit."""
    if file.is_gzipped or not xml_reader.is_ascii_compatible(file):
        return False
    partition_count = math.ceil(file.path.stat().st_size / PARTITION_BYTES)
    return partition_count >= MIN_PARTITION_COUNT and worker_pool.get_worker_count() > 1


def read_partitions(
    parser: RowParser, root_tag: str
) -> Generator[Record, None, ParallelReadOutcome]:
    """Yield the records of `parser.file` in order, up to the first invalid partition."""
    file = parser.file
    file_bytes = file.path.stat().st_size
    offsets = range(0, file_bytes, PARTITION_BYTES)
    # The progress callback may not be picklable.
    worker_parser = replace(parser, file=replace(file, progress=ignore_progress))
    parse_at_offset = partial(_parse_partition, worker_parser, root_tag, PARTITION_BYTES)
    row_count = 0
    with closing(worker_pool.map_in_workers(parse_at_offset, offsets)) as results:
        for offset, result in zip(offsets, results, strict=True):
            if result is None:
                return ParallelReadOutcome(row_count, is_complete=False)
            yield from result.records
            row_count += result.row_count
            file.skipped_counts += result.skipped_counts
            file.update_latest_timestamp(result.latest_timestamp)
            completed_bytes = min(offset + PARTITION_BYTES, file_bytes)
            file.progress(f"Reading {file.metadata.name}", completed_bytes, file_bytes)
    return ParallelReadOutcome(row_count, is_complete=True)


def _parse_partition(
    parser: RowParser, root_tag: str, partition_bytes: int, offset: int
) -> PartitionResult | None:
    """Parse the partition at `offset` in a worker. Return None if its content is invalid."""
    file = parser.file
    file.skipped_counts = Counter()
    try:
        root = read_fragment(file, root_tag, offset, offset + partition_bytes)
        rows = list(root.iter("row"))
        records = [record for row in rows for record in parser.parse_row(row)]
    except InputError, etree.XMLSyntaxError:
        return None
    return PartitionResult(len(rows), records, file.skipped_counts, file.metadata.as_of)


def read_fragment(
    file: File, root_tag: str, start_offset: int, end_offset: int
) -> xml_reader.Element:
    """Parse the lines that start in the byte range (`start_offset`, `end_offset`] as a document.

    The first line of the file belongs to `start_offset` 0. Raises `XMLSyntaxError` if the lines are
    not well-formed, and `InputError` if one is too long.
    """
    with file.path.open("rb") as stream:
        stream.seek(start_offset)
        previous_line_end = stream.readline(MAX_ROW_BYTES) if start_offset else b""
        content = b""
        if stream.tell() <= end_offset:
            content = stream.read(end_offset - stream.tell()) + stream.readline(MAX_ROW_BYTES)
        is_at_end = not stream.read(1)
    if max(len(previous_line_end), len(content)) >= MAX_ROW_BYTES:
        raise file.make_error(ROW_LIMIT_MESSAGE)

    # Only the first partition has the root's start tag, and only the last has its end tag.
    prefix = _get_xml_declaration(file) + f"<{root_tag}>".encode() if start_offset else b""
    suffix = b"" if content and is_at_end else f"</{root_tag}>".encode()
    document = prefix + xml_reader.replace_forbidden_characters(content) + suffix
    return etree.fromstring(document, etree.XMLParser(resolve_entities=False))


def _get_xml_declaration(file: File) -> bytes:
    """Return the declaration of `file`, which names its encoding, or b"" if it has none."""
    match = XML_DECLARATION_PATTERN.match(file.prefix)
    return match[0] if match else b""
