"""Backing up a forum."""

import shutil
from contextlib import closing
from pathlib import Path

from threadwise.artifacts import ModelRegistry, has_checksums, make_load_error, read_manifest
from threadwise.atomic import write_atomically
from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.tasks import Task
from threadwise.errors import CorruptModelError, InputError, ThreadwiseError
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.services.directory import ForumDirectory
from threadwise.services.purges import PurgeService
from threadwise.store import Store, backup


class BackupService:
    """Implements the `backup` command."""

    def __init__(self, directory: ForumDirectory) -> None:
        self._directory = directory

    def create_backup(self, destination: str | Path) -> Path:
        """Write a verified copy of the forum to a new directory, even while others write to it.

        The copy is a forum directory whose acting is in dry run. A corrupt database or current
        model fails the backup; a corrupt cache or earlier model version is omitted.
        """
        store = self._directory.store
        target_path = Path(destination).expanduser().resolve()
        self._validate_destination(target_path)
        with write_atomically(target_path) as temporary_path:
            with closing(ForumDirectory(temporary_path)) as backup_directory:
                self._copy_databases(store, backup_directory)
                for registry in self._directory.list_model_registries():
                    _copy_model_versions(registry, backup_directory)
            shutil.copymode(self._directory.path, temporary_path)
            # An existing directory would pass its own permissions to the copy.
            if target_path.exists():
                target_path.rmdir()
        return target_path

    def _validate_destination(self, path: Path) -> None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(
                f"Backup destination {path} already exists and is not an empty directory."
            )
        if path.is_relative_to(self._directory.path.resolve()):
            raise InputError(f"Backup destination {path} must be outside the forum directory.")

    def _copy_databases(self, store: Store, backup_directory: ForumDirectory) -> None:
        """Copy the forum database, and the embeddings, which are the slowest cache to rebuild."""
        backup.back_up_database(store, backup_directory.database_path)
        embedding_cache = self._directory.embedding_cache
        if embedding_cache.path.exists():
            embedding_cache.copy_to(backup_directory.embedding_cache.path)
        # Purging the copy, not the original, means that a backup never waits for a writer.
        PurgeService(backup_directory).purge_removed_data()
        backup.compact_database(backup_directory.store)


def _copy_model_versions(registry: ModelRegistry, backup_directory: ForumDirectory) -> None:
    backup_registry = backup_directory.get_model_registry(registry.directory.name)
    with registry.lock_versions():
        for version_directory in registry.list_versions():
            target_directory = backup_registry.directory / version_directory.name
            shutil.copytree(version_directory, target_directory)
            try:
                _verify_model(target_directory)
            except CorruptModelError as error:
                if version_directory == registry.get_current_version():
                    cause = "its copy failed verification"
                    raise make_load_error(version_directory, cause) from error
                shutil.rmtree(target_directory)


def _verify_model(directory: Path) -> None:
    """Verify a model by its checksums or, if it was saved without them, by loading it."""
    kind = read_manifest(directory)["kind"]
    if has_checksums(directory):
        return
    if kind != directory.parent.name:
        raise make_load_error(directory, f"its manifest has the wrong kind, {kind!r}")
    load_model = LinearClassifier.load if kind in Task else CalibratedRanker.load
    try:
        load_model(directory)
    except CorruptModelError:
        raise
    except ThreadwiseError:
        return  # The ranker needs an extra that is not installed, which must not prevent backups.
