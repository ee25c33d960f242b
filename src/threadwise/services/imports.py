"""Importing files into a forum."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback
from threadwise.records import Record, SourceMetadata, Thread
from threadwise.routing.reference_time import get_future_threshold
from threadwise.services.directory import DATABASE_FILE_NAME, ForumDirectory
from threadwise.services.purges import PurgeService
from threadwise.store import merge, posts, removals, site_validation
from threadwise.store.import_filter import REDACTED, WITHDRAWN_BY_IMPORT
from threadwise.store.merge import MergeResult
from threadwise.store.removals import Reason
from threadwise.store.staging import StagingDatabase

if TYPE_CHECKING:
    from threadwise.sources.discourse_categories import CategoryVisibility

MAX_LISTED_FILE_COUNT = 10
RESTORE_HINT = "(--restore brings them back)"
HELD_BACK_DESCRIPTIONS: dict[str, str] = {
    Reason.ERASED: "posts by forgotten members",
    Reason.PRIVATE: "posts that were found to be private",
    Reason.PRIVATE_AND_DELETED: "posts that were found to be private",
    Reason.DELETED: f"posts that were deleted in this forum {RESTORE_HINT}",
    Reason.WITHDRAWN: f"posts that were deleted or hidden at their source {RESTORE_HINT}",
    Reason.OUTDATED: f"posts that a later sync did not find {RESTORE_HINT}",
    WITHDRAWN_BY_IMPORT: "posts that this import marks as deleted, or that answer such a post",
    REDACTED: f"values that were redacted or replaced {RESTORE_HINT}",
}
# These descriptions are keys of `ImportResult.skipped`, so programs can depend on them.
DUPLICATE_DESCRIPTION = "repeats of a post, merged into its other copy"
ORPHAN_DESCRIPTIONS = {
    "answers": "answers whose question is missing (set aside in case it comes later)",
    "votes": "votes whose post is missing (set aside in case it comes later)",
}
TABLE_NAMES_BY_KIND = {
    "questions": "threads",
    "answers": "answers",
    "members": "members",
    "votes": "votes",
}


@dataclass(frozen=True, slots=True)
class ImportResult:
    """The forum's totals after an import, and what the import did. Field names are JSON keys.

    Attributes:
        read: The number of records read, by kind. `added` and `updated` have the same keys.
        skipped: The number of skipped records, by reason.
        held_back: The number of posts and values in `skipped` that would have undone a removal.
    """

    questions: int
    answers: int
    members: int
    accepted: int
    votes: int
    read: dict[str, int]
    added: dict[str, int]
    updated: dict[str, int]
    skipped: dict[str, int]
    held_back: int
    notes: list[str]


@dataclass
class _ReadReport:
    """What the readers skipped, by reason, and their notes for the user."""

    skipped_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


class ImportService:
    """Reads sources into a staging database, and merges that into the forum in one transaction."""

    def __init__(self, directory: ForumDirectory, purges: PurgeService) -> None:
        self._directory = directory
        self._purges = purges

    def import_sources(
        self,
        sources: Sequence[str | Path],
        *,
        site: str | None,
        assume_public: bool,
        restore: bool,
        progress: ProgressCallback,
    ) -> ImportResult:
        """Import all of `sources` or nothing. `Forum.import_` describes the parameters."""
        from threadwise.sources import dump_names

        if not sources:
            raise InputError("Name at least one file, directory or URL to import.")
        site = dump_names.parse_site(site) if site else None
        staging_path = self._directory.staging_directory / "staging.sqlite"
        with (
            self._lock_staging_directory(progress),
            closing(StagingDatabase(staging_path)) as staging,
        ):
            report = self._stage_sources(staging, sources, site, assume_public, progress)
            staging.finish_staging()
            merge_result = self._merge_staged_records(staging, progress, restore)
        has_removals = bool(merge_result.withdrawn_thread_ids) or merge_result.has_new_erasures
        self._purges.purge_removed_data(is_thorough=has_removals)
        if merge_result.erased_counts.post_count:
            self._purges.redact_models()
        return self._build_result(staging, report, merge_result)

    def _stage_sources(
        self,
        staging: StagingDatabase,
        sources: Sequence[str | Path],
        site: str | None,
        assume_public: bool,
        progress: ProgressCallback,
    ) -> _ReadReport:
        """Read every file into `staging`. Raises `InputError` if there is nothing to import."""
        from threadwise.sources import filter_valid_records, iterate_files
        from threadwise.sources.discourse_categories import CategoryVisibility

        directory = self._directory
        stored_site = site_validation.get_site(directory.store) if directory.exists else None
        visibility = CategoryVisibility()
        report = _ReadReport()
        for source in sources:
            files = iterate_files(
                source, progress, site=site, temporary_directory=directory.staging_directory
            )
            for file in files:
                file.default_site = site or staging.site or stored_site
                file.assume_public = assume_public
                file.category_visibility = visibility
                staging.add_records(filter_valid_records(file), file.metadata, site)
                report.skipped_counts += file.skipped_counts
                report.notes += file.notes

        has_checked_categories = directory.exists and visibility.has_site_file
        is_empty = not staging.read_counts and not has_checked_categories
        self._stage_site_file_findings(staging, visibility, report)
        if is_empty:
            raise _make_empty_import_error(staging.file_names, report)
        return report

    def _stage_site_file_findings(
        self, staging: StagingDatabase, visibility: CategoryVisibility, report: _ReadReport
    ) -> None:
        """Stage a withdrawal for each staged or stored thread in a non-public category."""
        from threadwise.sources.snapshot import RESTRICTED_CATEGORY_REASON

        threads: Iterable[tuple[str, str, str | None]] = ()
        if visibility.has_site_file:
            threads = staging.list_thread_categories()
            if self._directory.exists:
                threads = chain(threads, removals.iterate_thread_categories(self._directory.store))
        withdrawals = visibility.list_withdrawals(threads)
        records: list[Record] = [*withdrawals, *visibility.list_category_access()]
        if records:
            metadata = SourceMetadata(name="the site file", as_of=time.time())
            staging.add_records(records, metadata, site=None)
        if withdrawals:
            report.skipped_counts[RESTRICTED_CATEGORY_REASON] += len(withdrawals)
        if omitted_count := sum(not withdrawal.private for withdrawal in withdrawals):
            report.notes.append(
                f"{omitted_count:,} topics were excluded because the site file does not list their "
                "category. If it is public, import them with a newer site file and --restore."
            )

    def _merge_staged_records(
        self, staging: StagingDatabase, progress: ProgressCallback, restore: bool
    ) -> MergeResult:
        if not self._directory.exists:
            # A new database is built in the staging directory, so a failed import leaves none.
            database_path = self._directory.staging_directory / DATABASE_FILE_NAME
            merge_result = merge.build_database(database_path, staging, progress)
            if self._directory.install_database(database_path):
                return merge_result
        return merge.merge_staged_import(self._directory.store, staging, progress, restore=restore)

    def _build_result(
        self, staging: StagingDatabase, report: _ReadReport, merge_result: MergeResult
    ) -> ImportResult:
        skipped_counts = report.skipped_counts.copy()
        skipped_counts[DUPLICATE_DESCRIPTION] = staging.duplicate_count
        for table_name, count in merge_result.orphan_counts.items():
            skipped_counts[ORPHAN_DESCRIPTIONS[table_name]] += count
        for reason, count in merge_result.held_back_counts.items():
            skipped_counts[HELD_BACK_DESCRIPTIONS[reason]] += count
        notes = [*report.notes, *self._describe_merge(merge_result)]
        return ImportResult(
            **posts.get_counts(self._directory.store),
            read=_get_counts_by_kind(staging.read_counts),
            added=_get_counts_by_kind(merge_result.added_counts),
            updated=_get_counts_by_kind(merge_result.updated_counts),
            skipped={reason: count for reason, count in skipped_counts.most_common() if count},
            held_back=sum(merge_result.held_back_counts.values()),
            notes=list(dict.fromkeys(notes)),
        )

    def _describe_merge(self, merge_result: MergeResult) -> Iterator[str]:
        erased_counts = merge_result.erased_counts
        if erased_counts.post_count:
            yield (
                f"Permanently erased {erased_counts.question_count:,} questions and "
                f"{erased_counts.answer_count:,} answers by members whom the export marks as "
                "forgotten."
            )
        withdrawn_count = len(merge_result.withdrawn_thread_ids)
        if withdrawn_count:
            yield f"{withdrawn_count:,} threads lost posts that are now deleted or private."
        outdated_count = merge_result.outdated_thread_count
        if outdated_count:
            yield f"The forum is newer for {outdated_count:,} threads, so only gaps were filled."
        thread_id = posts.find_thread_with_post_after(self._directory.store, get_future_threshold())
        if thread_id:
            yield (
                f"Thread {thread_id} has a date in the future. "
                "Routing ignores that post until then."
            )

    @contextmanager
    def _lock_staging_directory(self, progress: ProgressCallback) -> Iterator[None]:
        """Hold the import lock, and provide an empty staging directory until the block ends.

        The directory is on the forum's disk, because the system's temporary one may be in memory.
        """
        directory = self._directory
        is_new_directory = not directory.path.exists()
        lock = FileLock(directory.import_lock_path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress("Waiting for another import", 0, None)
            lock.acquire()
        try:
            # A killed import may have left files here.
            shutil.rmtree(directory.staging_directory, ignore_errors=True)
            directory.staging_directory.mkdir(parents=True)
            yield
        finally:
            shutil.rmtree(directory.staging_directory, ignore_errors=True)
            # Each rmdir fails if the directory is in use: the next import can start as soon as the
            # lock file is deleted.
            with suppress(OSError):
                directory.cache_directory.rmdir()
            with suppress(OSError):
                directory.import_lock_path.unlink()
                if is_new_directory and not directory.exists:
                    directory.path.rmdir()
            lock.release()


def read_threads(source: str | Path) -> Iterator[Thread]:
    """Yield the threads of any source that can be imported, without importing them."""
    from threadwise import sources

    return sources.read_threads(source)


def _make_empty_import_error(file_names: Sequence[str], report: _ReadReport) -> InputError:
    sentences = [f"There is nothing to import in {', '.join(file_names[:MAX_LISTED_FILE_COUNT])}."]
    sentences += [f"Skipped {count:,} {reason}." for reason, count in report.skipped_counts.items()]
    sentences += report.notes[:MAX_LISTED_FILE_COUNT]
    return InputError(" ".join(sentences))


def _get_counts_by_kind(counts_by_table: dict[str, int]) -> dict[str, int]:
    return {kind: counts_by_table.get(table, 0) for kind, table in TABLE_NAMES_BY_KIND.items()}
