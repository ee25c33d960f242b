"""`File`: one input file, with the options and counters that a format's reader uses."""

import gzip
import io
import json
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, cast

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import SourceMetadata
from threadwise.sources import limits
from threadwise.sources.discourse_categories import CategoryVisibility

Source = str | Path
"""A file, a directory or an HTTP(S) URL."""

PREFIX_BYTES = 2**16
BUFFER_BYTES = 2**16
GZIP_SIGNATURE = b"\x1f\x8b"


@dataclass
class File:
    """An input file, which may be gzipped.

    A reader gets the content from `opening`, `lines` or `open`. It records the site and the age of
    the file in `metadata`, and what the import report must show in `skipped_counts` and `notes`.
    """

    path: Path
    metadata: SourceMetadata
    progress: ProgressCallback = ignore_progress
    default_site: str | None = None  # the site to link to if the file names none
    # The file is only an entry of a directory or archive, so an unknown format is not an error.
    is_optional: bool = False
    has_separate_answers: bool = False  # answers are records of their own, not in `Thread.answers`
    assume_public: bool = False  # import topics fetched by a logged-in user without a site file
    # An import shares one instance among its files, and resolves it after the last.
    category_visibility: CategoryVisibility = field(default_factory=CategoryVisibility)
    skipped_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    _discovery_time: float = field(default_factory=time.time)
    _is_gzip_verified: bool = False

    def count_skipped(self, reason: str) -> None:
        """Count one skipped row. `reason` is a plural noun phrase, such as "deleted posts"."""
        self.skipped_counts[reason] += 1

    def make_error(self, cause: object, line_number: int | None = None) -> InputError:
        """Return an error whose message has the file name, `line_number` and `cause`."""
        location = (
            f"{self.metadata.name}, line {line_number}" if line_number else self.metadata.name
        )
        return InputError(f"{location}: {str(cause).rstrip('.')}.")

    def update_latest_timestamp(self, timestamp: float | None) -> None:
        """Advance the file's `as_of` time to `timestamp`, unless that is in the future."""
        if timestamp and self.metadata.as_of < timestamp <= self._discovery_time:
            self.metadata.as_of = timestamp

    @cached_property
    def prefix(self) -> bytes:
        """The first `PREFIX_BYTES` of the decompressed content, for format detection."""
        with self._open_stream(progress_stage=None) as stream:
            return stream.read(PREFIX_BYTES)

    @cached_property
    def encoding(self) -> str:
        """The name of the text codec: UTF-8, or the UTF-16 that Windows tools write."""
        return json.detect_encoding(self.prefix)

    @cached_property
    def opening(self) -> str:
        """`prefix` as text, with replacement characters for invalid bytes."""
        return self.prefix.decode(self.encoding, "replace")

    @cached_property
    def is_gzipped(self) -> bool:
        """Whether the file starts with the gzip signature, whatever its suffix."""
        with self.path.open("rb") as raw_stream:
            return raw_stream.read(len(GZIP_SIGNATURE)) == GZIP_SIGNATURE

    def open(self, *, report_progress: bool = True) -> AbstractContextManager[BinaryIO]:
        """Open the decompressed content as a binary stream."""
        if self.is_gzipped and not self._is_gzip_verified:
            self._verify_gzip()
        return self._open_stream("Reading" if report_progress else None)

    def lines(self, *, report_progress: bool = True) -> Iterator[str]:
        """Yield the decoded lines, with every line ending converted to a line feed."""
        with self.open(report_progress=report_progress) as stream:
            # Invalid bytes become surrogates, so that the error can name the line that has them.
            text_stream = io.TextIOWrapper(stream, self.encoding, "surrogateescape")
            line_number = 1
            try:
                while line := text_stream.readline(limits.MAX_ROW_BYTES):
                    if len(line) == limits.MAX_ROW_BYTES:
                        raise self.make_error(limits.ROW_LIMIT_MESSAGE, line_number)
                    line.encode()  # raises on a surrogate
                    yield line
                    line_number += 1
            except UnicodeError:
                cause = "this is not UTF-8 text. Save the file as UTF-8 (in Excel: CSV UTF-8)"
                raise self.make_error(cause, line_number) from None

    def _verify_gzip(self) -> None:
        """Decompress the file and discard the result, to reject a truncated or oversized one early.

        Decompression is much faster than parsing, so the extra pass costs little.
        """
        with self._open_stream("Checking") as stream:
            while stream.read(limits.MEGABYTE):
                pass
        self._is_gzip_verified = True

    @contextmanager
    def _open_stream(self, progress_stage: str | None) -> Iterator[BinaryIO]:
        with self.path.open("rb") as raw_stream:
            reader = _ProgressReader(self, raw_stream, progress_stage)
            yield cast(BinaryIO, io.BufferedReader(reader, BUFFER_BYTES))


class _ProgressReader(io.RawIOBase):
    """Decompresses `raw_stream` within the limits, and reports progress if `stage` is not None."""

    def __init__(self, file: File, raw_stream: io.BufferedReader, stage: str | None) -> None:
        self._file = file
        self._raw_stream = raw_stream
        self._stream = gzip.GzipFile(fileobj=raw_stream) if file.is_gzipped else raw_stream
        self._stage = stage
        self._total_bytes = file.path.stat().st_size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        file = self._file
        try:
            byte_count = self._stream.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            offset = self._raw_stream.tell()
            cause = f"the gzip file is truncated or corrupt near byte {offset:,} ({error})"
            raise file.make_error(cause) from None
        offset = self._raw_stream.tell()
        if limits.exceeds_compression_limit(offset, self._stream.tell()):
            raise file.make_error(limits.COMPRESSION_LIMIT_MESSAGE)
        if self._stage:
            file.progress(f"{self._stage} {file.metadata.name}", offset, self._total_bytes)
        return byte_count
