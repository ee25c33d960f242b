"""Finding an encoder's files, in a directory or on the Hugging Face hub, and hashing them."""

import hashlib
import mmap
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

from threadwise.errors import ThreadwiseError

# In order of preference.
GRAPH_FILES = (
    "onnx/model_quantized.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
)
TOKENIZER_FILE = "tokenizer.json"
CONFIG_FILE_PATTERNS = (
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_*_config.json",
    "tokenizer_config.json",
    "*Pooling/config.json",
)
MISSING_ENCODER_ADVICE = (
    "Connect to huggingface.co once to download it, use --encoder DIR with a directory that "
    "contains model.onnx and tokenizer.json, or train with --encoder none to route on words only."
)

# A tensor names its weight file in a protobuf key-value entry with the key "location". The entry
# is field 13 (tag 0x6a) of a TensorProto, and each length is a varint of one or two bytes.
# Matching these bytes avoids a dependency on the onnx package.
_LOCATION_PATTERN = re.compile(rb"\x0a\x08location\x12([\x80-\xff])?([\x00-\x7f])")
_EXTERNAL_DATA_TAG = b"\x6a"
_COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")
_SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class EncoderFiles:
    """The local files of one encoder."""

    source: str  # an absolute directory, or `repository@commit`
    directory: Path
    graph_path: Path

    @classmethod
    def locate(cls, source: str, *, needs_config: bool) -> Self:
        """Find the directory `source`, or else download the hub repository `source`."""
        if Path(source).is_dir():
            directory = Path(source).resolve()
            source = str(directory)
        elif source.startswith((".", "~")) or Path(source).is_absolute():
            raise ThreadwiseError(
                f"The encoder directory {source} does not exist. {MISSING_ENCODER_ADVICE}"
            )
        else:
            directory = download_snapshot(source, needs_config=needs_config)
            repository = source.partition("@")[0]
            source = f"{repository}@{directory.name}"
        graph_path = _find_graph(directory)
        if graph_path is None or not (directory / TOKENIZER_FILE).exists():
            raise ThreadwiseError(
                f"The encoder {source} lacks model.onnx or tokenizer.json. To convert a "
                "sentence-transformers model, run `threadwise export-encoder`."
            )
        return cls(source, directory, graph_path)

    def hash_contents(self) -> list[str]:
        """Return the SHA-256 of the graph, of the tokenizer, and of each external weight file."""
        paths = [self.graph_path, self.directory / TOKENIZER_FILE]
        paths += _list_weight_files(self.graph_path)
        return [_hash_file(path) for path in paths]

    def is_dynamically_quantized(self) -> bool:
        """Return whether the graph computes int8 scales at run time."""
        with _map_file(self.graph_path) as graph_bytes:
            return graph_bytes.find(b"DynamicQuantize") >= 0


def download_snapshot(source: str, *, needs_config: bool = False) -> Path:
    """Return the snapshot directory of `repository[@revision]`, which is named after its commit.

    No request is made if the cache has the model. With `needs_config`, the cache must also have
    every configuration file of the repository.
    """
    repository, _, revision_text = source.partition("@")
    revision = revision_text or None
    if not needs_config:
        pinned_directory = _find_pinned_snapshot(repository, revision_text)
        if pinned_directory:
            return pinned_directory

    import httpx2
    import huggingface_hub as hub

    try:
        cached_path = hub.try_to_load_from_cache(repository, TOKENIZER_FILE, revision=revision)
        if isinstance(cached_path, str):
            directory = Path(cached_path).parent
            has_config = not needs_config or _has_cached_config(repository, directory)
            if has_config and _has_weights(directory):
                return directory
        return _download_files(repository, revision)
    except (OSError, ValueError, httpx2.HTTPError) as error:
        cause = str(error).partition("\n")[0]
        raise ThreadwiseError(
            f"Cannot download the encoder {source} ({cause}). {MISSING_ENCODER_ADVICE}"
        ) from error


def _find_pinned_snapshot(repository: str, commit: str) -> Path | None:
    """Return the cached snapshot of `commit`, if it has a graph and a tokenizer.

    This follows the hub cache's documented layout, because importing the hub client to look up
    the path takes a fifth of a command's start-up time.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    if not _COMMIT_PATTERN.fullmatch(commit):
        return None
    repository_directory = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    directory = repository_directory / "snapshots" / commit
    try:
        is_complete = (directory / TOKENIZER_FILE).exists() and _has_weights(directory)
    except OSError, ValueError:
        return None  # `download_snapshot` repeats the check, and reports the error.
    return directory if is_complete else None


def _download_files(repository: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    model_info = hub.model_info(repository, revision=revision)
    file_names = {file.rfilename for file in model_info.siblings or []}
    graph_names = [name for name in GRAPH_FILES if name in file_names][:1]
    required_names = [*graph_names, TOKENIZER_FILE, *_select_config_files(file_names)]
    directory = Path(
        hub.snapshot_download(repository, revision=revision, allow_patterns=required_names)
    )
    # Only the graph says which weight files it needs.
    for graph_name in graph_names:
        for path in _list_weight_files(directory / graph_name):
            file_name = path.relative_to(directory).as_posix()
            hub.hf_hub_download(repository, file_name, revision=directory.name)
    return directory


def _has_cached_config(repository: str, directory: Path) -> bool:
    """Return whether the snapshot `directory` has every configuration file of its commit."""
    import huggingface_hub as hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        repository_files = hub.get_cached_repo_tree(repository, revision=directory.name)
    except CachedRepoTreeNotFoundError:
        return False
    config_names = _select_config_files([file.path for file in repository_files])
    return all((directory / name).exists() for name in config_names)


def _select_config_files(file_names: Collection[str]) -> list[str]:
    return [
        name
        for name in file_names
        if any(fnmatch(name, pattern) for pattern in CONFIG_FILE_PATTERNS)
    ]


def _has_weights(directory: Path) -> bool:
    graph_path = _find_graph(directory)
    if graph_path is None:
        return False
    return all(path.exists() for path in _list_weight_files(graph_path))


def _find_graph(directory: Path) -> Path | None:
    paths = (directory / name for name in GRAPH_FILES)
    return next(filter(Path.exists, paths), None)


def _list_weight_files(graph_path: Path) -> list[Path]:
    """Return the external weight files that the graph refers to, sorted by name."""
    with _map_file(graph_path) as graph_bytes:
        locations = set(_read_locations(graph_bytes))
    for location in locations:
        if location.is_absolute() or ".." in location.parts:
            raise ValueError(f"the weight file {location} is outside the model's directory")
    return [graph_path.parent / location for location in sorted(locations)]


def _read_locations(graph_bytes: mmap.mmap) -> Iterator[Path]:
    for match in _LOCATION_PATTERN.finditer(graph_bytes):
        if _EXTERNAL_DATA_TAG not in graph_bytes[match.start() - 3 : match.start() - 1]:
            continue  # a metadata entry with the same key
        low_byte, high_byte = match.groups()
        length = ord(high_byte)
        if low_byte:
            length = (length << 7) | (ord(low_byte) & 0x7F)
        yield Path(graph_bytes[match.end() : match.end() + length].decode())


def _hash_file(path: Path) -> str:
    """Return the SHA-256 of `path`. Raises `ValueError` if it is a damaged hub download."""
    with path.open("rb") as file:
        file_hash = hashlib.file_digest(file, "sha256").hexdigest()
    # The hub cache links each large file to a blob that is named after its SHA-256.
    blob_name = path.readlink().name if path.is_symlink() else ""
    if _SHA256_PATTERN.fullmatch(blob_name) and blob_name != file_hash:
        raise ValueError(
            f"its cached file is damaged. Delete {path.resolve()} to download it again"
        )
    return file_hash


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        yield contents
