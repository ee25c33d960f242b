"""Exporting a forum in the thread format."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Thread
from threadwise.services.directory import ForumDirectory
from threadwise.store import Store, export_state, posts, site_validation

if TYPE_CHECKING:
    from threadwise.sources.exporting import PageDetails

MAX_RECORDS_PER_LINE = 2000


class ExportService:
    """Writes the posts, preferences and removals of one consistent state of the forum."""

    def __init__(self, directory: ForumDirectory) -> None:
        self._directory = directory

    def write_file(self, path: str | Path, progress: ProgressCallback) -> int:
        """Write the export to `path`, gzipped if it ends in .gz, and return the thread count."""
        from threadwise.sources import exporting

        path = Path(path).expanduser()
        if path.exists() and path.samefile(self._directory.store.path):
            raise InputError(f"{path} is the forum's own database. Export to another file.")
        return exporting.write_lines(self.iterate_lines(progress=progress), path)

    def iterate_lines(
        self, *, progress: ProgressCallback = ignore_progress
    ) -> Iterator[dict[str, Any]]:
        """Yield the JSON object of each line of the export, oldest thread first."""
        from threadwise.sources import exporting

        # A separate connection holds the read transaction, so the caller can write meanwhile.
        with closing(Store(self._directory.store.path)) as store, store.begin_read():
            site = site_validation.get_site(store)
            thread_count = posts.count_threads(store)
            # Removals are attached to the first threads, so that normally every line is a thread.
            record_batches = batched(
                export_state.iterate_forum_records(store), MAX_RECORDS_PER_LINE
            )
            exported_count = 0
            for threads in posts.iterate_thread_pages(store):
                details = _read_page_details(store, threads)
                for thread in threads:
                    yield exporting.build_line(thread, details, site, next(record_batches, ()))
                exported_count += len(threads)
                progress("Exporting", exported_count, thread_count)
            for records in record_batches:
                yield exporting.build_state_line(site, records)


def _read_page_details(store: Store, threads: Sequence[Thread]) -> PageDetails:
    from threadwise.sources.exporting import PageDetails

    thread_ids = [thread.id for thread in threads]
    author_ids = {thread.author for thread in threads if thread.author}
    for thread in threads:
        author_ids.update(answer.author for answer in thread.answers if answer.author)
    return PageDetails(
        members=posts.get_members(store, author_ids),
        preferences=export_state.get_member_preferences(store, author_ids),
        votes=posts.get_votes(store, thread_ids),
        histories=export_state.get_post_histories(store, thread_ids),
    )
