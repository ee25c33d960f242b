"""The files of a forum directory."""

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from threadwise import sqlite
from threadwise.artifacts import ModelRegistry
from threadwise.atomic import TEMPORARY_PREFIX
from threadwise.errors import NotFoundError
from threadwise.store import Store
from threadwise.store.database import verify_forum_database
from threadwise.text.embedding_cache import EmbeddingCache

DATABASE_FILE_NAME = "forum.sqlite"


class ForumDirectory:
    """The database, models, caches and lock files under `path`, each opened on first use.

    Everything under `cache_directory` is derived from the database, and is rebuilt when missing.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database_path = path / DATABASE_FILE_NAME
        self.models_directory = path / "models"
        self.cache_directory = path / "cache"
        self.staging_directory = self.cache_directory / "import"
        self.import_lock_path = path / ".import.lock"
        self.sync_lock_path = path / "sync.lock"
        self.embedding_cache = EmbeddingCache(self.cache_directory / "vectors.sqlite")

    @property
    def exists(self) -> bool:
        """Whether the directory contains a database."""
        return self.database_path.exists()

    @cached_property
    def store(self) -> Store:
        """The database. Raises `NotFoundError` if it does not exist."""
        if not self.exists:
            raise NotFoundError(
                f"There is no forum in {self.path}. "
                "Run `threadwise import`, or name the directory with --forum."
            )
        # SQLite would initialize a file this short as a new database. Ours are created atomically.
        if self.database_path.stat().st_size < sqlite.MIN_DATABASE_BYTES:
            raise sqlite.make_corruption_error(self.database_path, "the file is truncated")
        return Store(self.database_path)

    def create_store(self) -> Store:
        """Create the directory and an empty database unless they exist, and return the store."""
        if not self.exists:
            self.path.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=self.path) as temporary_directory:
                temporary_path = Path(temporary_directory, DATABASE_FILE_NAME)
                Store(temporary_path).close()
                self.install_database(temporary_path)
        return self.store

    def install_database(self, source_path: Path) -> bool:
        """Move the closed database at `source_path` into the directory, unless it has one.

        Returns whether the database was moved. Both paths must be on one file system.
        """
        with FileLock(self.path / ".create.lock"):
            if self.exists:
                return False
            # The write-ahead log of a deleted database would be replayed into the new one.
            (self.path / f"{DATABASE_FILE_NAME}-wal").unlink(missing_ok=True)
            source_path.rename(self.database_path)
            return True

    def verify_database(self) -> None:
        """Read the whole database, if any, and raise `CorruptDatabaseError` if it is corrupt."""
        if self.exists:
            verify_forum_database(self.database_path)

    def get_model_registry(self, model_name: str) -> ModelRegistry:
        """Return the saved versions of the ranker or classifier `model_name`."""
        return ModelRegistry(self.models_directory / model_name)

    def list_model_registries(self) -> list[ModelRegistry]:
        """List the registries that hold at least one saved model, ordered by name."""
        registries = [ModelRegistry(path) for path in sorted(self.models_directory.glob("*"))]
        return [registry for registry in registries if registry.get_current_version()]

    def close(self) -> None:
        """Close the calling thread's database connections."""
        if "store" in vars(self):
            self.store.close()
        self.embedding_cache.close()
