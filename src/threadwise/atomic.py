"""Atomic writes of files and directories."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_PREFIX = ".draft"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    The caller creates a file or a directory at the temporary path, which has the same name as
    `path`. The content is flushed to disk before the rename, so after a crash `path` holds
    either its previous content or all of the new content.

    An existing file or empty directory is replaced and keeps its permissions; a non-empty
    directory raises `OSError`. Symbolic links are followed, and missing parents are created.
    A pipe or device cannot be replaced, so its own path is yielded.
    """
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path
        return

    target_path = path.resolve()
    parent_directory = target_path.parent
    parent_directory.mkdir(parents=True, exist_ok=True)
    # The temporary directory is private to its owner, and on the same file system as the target.
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent_directory) as directory:
        temporary_path = Path(directory, target_path.name)
        yield temporary_path
        for written_path in Path(directory).rglob("*"):
            _flush_to_disk(written_path)
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        temporary_path.replace(target_path)
    _flush_to_disk(parent_directory)


def _flush_to_disk(path: Path) -> None:
    # Windows cannot open a directory, and flushes only files that are open for writing.
    is_windows = os.name == "nt"
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
