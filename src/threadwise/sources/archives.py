"""Extraction of 7z archives.

Entries are written to numbered files, so no path or link in an archive can escape the output
directory.
"""

import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import py7zr
from py7zr.io import Py7zIO, WriterFactory

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback
from threadwise.sources import limits


@dataclass(frozen=True, order=True)
class ExtractedEntry:
    """The base name of a file in an archive, and the path that it was extracted to."""

    name: str
    path: Path


def extract_archive(
    path: Path,
    display_name: str,
    should_extract: Callable[[str], bool],
    output_directory: Path,
    progress: ProgressCallback,
) -> list[ExtractedEntry]:
    """Extract the files whose base name satisfies `should_extract`, and return them by name."""
    # Given a stream instead of a path, py7zr uses only this thread, so it can be interrupted.
    with (
        path.open("rb") as stream,
        _translate_archive_errors(display_name),
        py7zr.SevenZipFile(stream) as archive,
    ):
        _validate_archive(archive, path.stat().st_size, display_name)
        selected_entries = [
            entry
            for entry in archive.list()
            if entry.is_file and should_extract(Path(entry.filename).name)
        ]
        total_bytes = sum(entry.uncompressed for entry in selected_entries)
        _check_free_space(output_directory, total_bytes, display_name)

        def report_progress(written_bytes: int) -> None:
            progress(f"Unpacking {display_name}", written_bytes, total_bytes)

        factory = _NumberedFileFactory(output_directory, report_progress)
        archive.extract(targets=[entry.filename for entry in selected_entries], factory=factory)
    return sorted(factory.entries)


def _validate_archive(archive: py7zr.SevenZipFile, archive_bytes: int, display_name: str) -> None:
    if archive.needs_password():
        raise InputError(
            f"{display_name}: the archive has a password. Extract it, and import the directory."
        )
    decompressed_bytes = sum(entry.uncompressed for entry in archive.list())
    if limits.exceeds_compression_limit(archive_bytes, decompressed_bytes):
        raise InputError(f"{display_name}: {limits.COMPRESSION_LIMIT_MESSAGE}.")


def _check_free_space(directory: Path, required_bytes: int, display_name: str) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"{display_name}: extraction needs {required_bytes // limits.MEGABYTE:,} MB, "
            f"but {directory} has {free_bytes // limits.MEGABYTE:,} MB free."
        )


@contextmanager
def _translate_archive_errors(display_name: str) -> Iterator[None]:
    """Convert every exception to `InputError`, except errors of the operating system.

    py7zr propagates whatever its codecs raise on a corrupt header or stream.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{display_name}: the archive is truncated, corrupt or unsafe ({error!r})."
        ) from None


class _NumberedFileFactory(WriterFactory):
    """Gives py7zr a new file in `directory` for each entry, named 0, 1, 2 and so on."""

    def __init__(self, directory: Path, report_progress: Callable[[int], None]) -> None:
        self.entries: list[ExtractedEntry] = []
        self._directory = directory
        self._report_progress = report_progress
        self._written_bytes = 0

    def create(self, filename: str) -> Py7zIO:
        path = self._directory / str(len(self.entries))
        self.entries.append(ExtractedEntry(Path(filename).name, path))
        return _EntryWriter(path, self._count_bytes)

    def _count_bytes(self, byte_count: int) -> None:
        self._written_bytes += byte_count
        self._report_progress(self._written_bytes)


class _EntryWriter(io.BufferedWriter, Py7zIO):
    """A new file that passes the size of each write to `on_write`."""

    def __init__(self, path: Path, on_write: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path, "x"))
        self._on_write = on_write

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._on_write(len(data))
        return super().write(data)

    def size(self) -> int:
        return self.tell()
