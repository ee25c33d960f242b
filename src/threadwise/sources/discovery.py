"""Finding the files of a source: listing a directory, downloading a URL, extracting an archive."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import SourceMetadata
from threadwise.sources.dump_names import find_site, is_ignored_table, is_imported_table
from threadwise.sources.file import File, Source

# The groups omit the credentials and the query, which must not appear in messages.
URL_PATTERN = re.compile(r"(?P<scheme>https?://)(?:[^/?#]*@)?(?P<location>[^?#]*)", re.IGNORECASE)
SEVEN_ZIP_SIGNATURE = b"7z\xbc\xaf\x27\x1c"
# A directory with more files, such as one of saved topics, gets a single progress bar.
MAX_PROGRESS_BAR_COUNT = 20


def iterate_files(
    source: Source,
    progress: ProgressCallback = ignore_progress,
    *,
    site: str | None = None,
    temporary_directory: Path | None = None,
) -> Iterator[File]:
    """Yield the files of `source`. Each is valid only until the next one is requested.

    `site` overrides the site in file names. Downloads and extracted files are written under
    `temporary_directory`, by default the system's.
    """
    with tempfile.TemporaryDirectory(prefix="threadwise-", dir=temporary_directory) as directory:
        finder = _FileFinder(Path(directory), progress, site)
        yield from finder.iterate_source(str(source))


@dataclass
class _FileFinder:
    """The options of one `iterate_files` call."""

    temporary_directory: Path
    progress: ProgressCallback
    site_override: str | None

    def iterate_source(self, source: str) -> Iterator[File]:
        path = Path(source).expanduser()
        if url_match := URL_PATTERN.match(source):
            yield from self._iterate_url(source, url_match["scheme"] + url_match["location"])
        elif not source or not path.exists():
            raise InputError(f"{source}: there is no such file or directory.")
        elif path.is_dir():
            yield from self._iterate_directory(path)
        elif path.is_file():
            site = find_site(path.name, path.absolute().parent.name)
            yield from self._iterate_file(path, source, site)
        else:
            yield from self._iterate_pipe(path, source)

    def _iterate_url(self, url: str, display_name: str) -> Iterator[File]:
        from threadwise.sources.download import download_file

        path = self.temporary_directory / "source"
        download_file(url, display_name, path, self.progress)
        yield from self._iterate_file(path, display_name, find_site(Path(display_name).name))

    def _iterate_pipe(self, pipe_path: Path, display_name: str) -> Iterator[File]:
        """Copy the pipe to a file first, because format detection reads the content repeatedly."""
        path = self.temporary_directory / "source"
        with pipe_path.open("rb") as pipe, path.open("wb") as output_stream:
            shutil.copyfileobj(pipe, output_stream)
        yield from self._iterate_file(path, display_name, site=None)

    def _iterate_directory(self, directory: Path) -> Iterator[File]:
        paths = sorted(
            path for path in directory.iterdir() if path.is_file() and not _is_hidden(path.name)
        )
        if not paths:
            raise InputError(
                f"{directory}: the directory has no files. Subdirectories are not read."
            )
        directory_name = directory.resolve().name
        for index, path in enumerate(paths):
            site = find_site(path.name, directory_name)
            is_optional = not is_imported_table(path.name)
            for file in self._iterate_file(path, str(path), site, is_optional=is_optional):
                if len(paths) > MAX_PROGRESS_BAR_COUNT:
                    file.progress = ignore_progress
                    self.progress(f"Reading {directory}", index, len(paths))
                yield file

    def _iterate_file(
        self, path: Path, display_name: str, site: str | None, *, is_optional: bool = False
    ) -> Iterator[File]:
        """Yield the file at `path`, or its entries if it is an archive."""
        if _is_archive(path) and not is_ignored_table(Path(display_name).name):
            yield from self._iterate_archive(path, display_name, site)
        else:
            yield self._create_file(path, display_name, site, is_optional=is_optional)

    def _iterate_archive(self, path: Path, display_name: str, site: str | None) -> Iterator[File]:
        from threadwise.sources.archives import extract_archive

        with tempfile.TemporaryDirectory(dir=self.temporary_directory) as directory:
            entries = extract_archive(
                path, display_name, _should_extract, Path(directory), self.progress
            )
            if not entries:
                raise InputError(
                    f"{display_name}: the archive contains no Posts, Users or Votes table, "
                    "and no threads."
                )
            for entry in entries:
                is_optional = not is_imported_table(entry.name)
                entry_name = f"{display_name}/{entry.name}"
                yield self._create_file(entry.path, entry_name, site, is_optional=is_optional)

    def _create_file(
        self, path: Path, display_name: str, site: str | None, *, is_optional: bool
    ) -> File:
        metadata = SourceMetadata(
            name=display_name.encode(errors="replace").decode(),  # it may be invalid Unicode
            site=self.site_override or site,
            directory=str(path.resolve().parent),
        )
        return File(path, metadata, self.progress, is_optional=is_optional)


def _is_archive(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(SEVEN_ZIP_SIGNATURE)) == SEVEN_ZIP_SIGNATURE


def _is_hidden(file_name: str) -> bool:
    return file_name.startswith(".")


def _should_extract(file_name: str) -> bool:
    return not _is_hidden(file_name) and not is_ignored_table(file_name)
