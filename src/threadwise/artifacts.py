"""Saved models: manifests, checksums and numbered versions.

A saved model is a directory of files with a JSON manifest. The manifest holds the SHA-256
checksum of every file, including one of its own content.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load_file

from threadwise.atomic import TEMPORARY_PREFIX, write_atomically
from threadwise.errors import CorruptModelError, NotFoundError, ThreadwiseError

MODEL_FORMAT = 1
MANIFEST_FILENAME = "manifest.json"
CHECKSUMS_KEY = "checksums"
MAX_RETAINED_VERSIONS = 3
WITHDRAWN_SUFFIX = ".withdrawn"
CLASSIFIER_KINDS = ("questions", "answers")

# These constants validate models whose manifests have no checksums.
REQUIRED_CLASSIFIER_KEYS = ("encoder", "digest", "english_only")
REQUIRED_RANKER_KEYS = ("calibration", "encoder", "until", "answered", "solved", "learned")
DISK_SECTOR_BYTES = 512

Manifest = dict[str, Any]


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest` with the checksums of the files in `directory`, which must be complete."""
    # The round trip gives the checksum the same values that a reader will parse.
    content: Manifest = json.loads(json.dumps({"format": MODEL_FORMAT} | manifest))
    checksums = {
        path.relative_to(directory).as_posix(): _compute_file_checksum(path)
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    }
    checksums[MANIFEST_FILENAME] = _compute_manifest_checksum(content, checksums)
    content[CHECKSUMS_KEY] = checksums
    (directory / MANIFEST_FILENAME).write_text(json.dumps(content, indent=2) + "\n")


def read_manifest(directory: Path, *, verify_files: bool = True) -> Manifest:
    """Verify the model in `directory`, and return its manifest without the checksums.

    With `verify_files=False`, only the manifest is read and verified. Raises `CorruptModelError`
    if verification fails.
    """
    try:
        manifest: Manifest = json.loads((directory / MANIFEST_FILENAME).read_bytes())
        _require_supported_format(directory, manifest["format"])
        if CHECKSUMS_KEY in manifest:
            checksums = dict(manifest.pop(CHECKSUMS_KEY))
            if checksums.pop(MANIFEST_FILENAME) != _compute_manifest_checksum(manifest, checksums):
                raise ValueError(f"checksum mismatch in {MANIFEST_FILENAME}")
            if verify_files:
                _verify_file_checksums(directory, checksums)
        elif verify_files:
            _validate_unchecksummed_model(directory, manifest)
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise make_load_error(directory, error) from error
    return manifest


def has_checksums(directory: Path) -> bool:
    """Return whether the manifest in `directory` has checksums. Older manifests have none."""
    return CHECKSUMS_KEY in json.loads((directory / MANIFEST_FILENAME).read_bytes())


def make_load_error(directory: Path, cause: object) -> CorruptModelError:
    """Build the error for a model in `directory` that failed to load because of `cause`."""
    advice = "Train it again."
    if directory.parent.name in CLASSIFIER_KINDS:
        advice = "Run `threadwise learn --reset`, and then `threadwise learn` to train it again."
    return CorruptModelError(f"{directory} is not a readable model ({cause}). {advice}")


def _require_supported_format(directory: Path, model_format: int) -> None:
    if model_format > MODEL_FORMAT:
        raise ThreadwiseError(
            f"{directory} was saved by a newer threadwise (model format {model_format}; this "
            f"version reads up to {MODEL_FORMAT}). Upgrade threadwise, or train again."
        )


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _compute_manifest_checksum(manifest: Manifest, checksums: dict[str, str]) -> str:
    """Hash `manifest` and the checksums of the other files, independently of key order."""
    file_checksums = {name: value for name, value in checksums.items() if name != MANIFEST_FILENAME}
    canonical_json = json.dumps([manifest, file_checksums], sort_keys=True)
    return hashlib.sha256(canonical_json.encode()).hexdigest()


def _verify_file_checksums(directory: Path, checksums: dict[str, str]) -> None:
    for filename, expected_checksum in checksums.items():
        if _compute_file_checksum(directory / filename) != expected_checksum:
            raise ValueError(f"checksum mismatch in {filename}")


def _validate_unchecksummed_model(directory: Path, manifest: Manifest) -> None:
    """Detect corruption that a model's loader would accept: missing keys and zeroed weights."""
    kind = manifest["kind"]
    if kind in CLASSIFIER_KINDS:
        _require_keys(manifest, REQUIRED_CLASSIFIER_KEYS)
        # Such a classifier started from the bundled weights. Others start from zeros and keep some.
        if manifest["english_only"]:
            _validate_dense_weights(directory / "head.safetensors")
    elif kind != "expertplm-pretrained":
        _require_keys(manifest, REQUIRED_RANKER_KEYS)
        if kind in ("default", "default+expertplm"):
            _validate_dense_weights(directory / "network.safetensors")


def _require_keys(manifest: Manifest, required_keys: tuple[str, ...]) -> None:
    for key in required_keys:
        if key not in manifest:
            raise ValueError(f"{MANIFEST_FILENAME} has no key {key!r}")


def _validate_dense_weights(path: Path) -> None:
    """Reject non-finite values, and runs of zeros that trained dense weights never contain."""
    for name, tensor in load_file(path).items():
        if not np.isfinite(tensor).all():
            raise ValueError(f"tensor {name!r} in {path.name} is not finite")
        if bytes(DISK_SECTOR_BYTES) in tensor.tobytes():
            raise ValueError(f"tensor {name!r} in {path.name} is partly zeroed")


@dataclass(frozen=True)
class ModelRegistry:
    """The numbered versions of one model, as subdirectories of `directory`.

    The highest number is the current version, so one rename switches all readers to a new one.
    """

    directory: Path

    def list_versions(self) -> list[Path]:
        """List the version directories, oldest first."""
        if not self.directory.is_dir():
            return []
        # This runs on every request, and os.listdir is faster than Path.iterdir.
        names = [name for name in os.listdir(self.directory) if name.isdecimal()]  # noqa: PTH208
        return [self.directory / name for name in sorted(names, key=int)]

    def get_current_version(self) -> Path | None:
        """Return the directory of the current version, or None if no model is saved."""
        versions = self.list_versions()
        return versions[-1] if versions else None

    def lock_versions(self) -> FileLock:
        """Return the interprocess lock that is held while versions are added or withdrawn."""
        return FileLock(self.directory / ".lock")

    @contextmanager
    def create_version(self) -> Iterator[Path]:
        """Yield an empty directory that becomes the current version if the block succeeds."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.lock_versions():
            # A process that was killed while saving leaves its temporary directory behind.
            self._delete_directories(f"{TEMPORARY_PREFIX}*")
            version_directory = self.directory / str(self._get_next_number())
            try:
                with write_atomically(version_directory) as temporary_directory:
                    temporary_directory.mkdir()
                    yield temporary_directory
            except (OSError, SafetensorError) as error:  # a full disk can raise either
                raise ThreadwiseError(
                    f"Cannot save the model in {self.directory}: {error}."
                ) from error
            # Renaming before deleting means that a crash cannot leave a partial version.
            for version in self.list_versions()[:-MAX_RETAINED_VERSIONS]:
                version.rename(version.with_suffix(WITHDRAWN_SUFFIX))
            self._delete_directories(f"*{WITHDRAWN_SUFFIX}")

    def roll_back(self) -> Path:
        """Withdraw the current version, and return the directory of the previous one.

        If the previous version fails verification, the current version stays in use.
        """
        if self.directory.is_dir():
            with self.lock_versions():
                versions = self.list_versions()
                if len(versions) > 1:
                    previous_version, current_version = versions[-2:]
                    read_manifest(previous_version)
                    current_version.rename(current_version.with_suffix(WITHDRAWN_SUFFIX))
                    return previous_version
        raise NotFoundError(f"There is no earlier {self.directory.name} model to roll back to.")

    def _get_next_number(self) -> int:
        # Withdrawn versions count too: a running server would not reload a reused number.
        numbers = [int(path.stem) for path in self.directory.iterdir() if path.stem.isdecimal()]
        return max(numbers, default=0) + 1

    def _delete_directories(self, pattern: str) -> None:
        for directory in list(self.directory.glob(pattern)):
            shutil.rmtree(directory)
