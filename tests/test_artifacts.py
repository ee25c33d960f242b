"""Model manifests, checksums and versions."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import corruption, synthetic_forum
from threadwise.artifacts import ModelRegistry, read_manifest, write_manifest
from threadwise.errors import CorruptModelError, NotFoundError

RELEASED_MODELS_DIRECTORY = Path(__file__).parent / "fixtures/release_0_1_0/forum/models"

# Runs the command line with a file size limit during the save. With SIG_IGN the write fails as on a
# full disk. With SIG_DFL the process is killed in the middle of the write, without cleanup.
FILE_SIZE_LIMIT_SCRIPT = """
import resource, signal, sys
from threadwise.cli import main
from threadwise.rankers.default.ranker import TwoStageRanker
original_save = TwoStageRanker.save
signal_handler = getattr(signal, sys.argv.pop(1))
def save_with_size_limit(*arguments):
    signal.signal(signal.SIGXFSZ, signal_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    original_save(*arguments)
TwoStageRanker.save = save_with_size_limit
main()
"""


def save_version(registry, text):
    with registry.create_version() as directory:
        (directory / "first").write_text(text)
        (directory / "second").write_text(text)
        write_manifest(directory, {"kind": "test", "scale": 1.25})


def read_versions(registry):
    return [
        (directory / "first").read_text() + (directory / "second").read_text()
        for directory in registry.list_versions()
    ]


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(tmp_path)


def test_manifest_round_trip_omits_checksums(registry):
    save_version(registry, "weights")
    assert read_manifest(registry.get_current_version()) == {
        "format": 1,
        "kind": "test",
        "scale": 1.25,
    }


@pytest.mark.parametrize("filename", ["first", "manifest.json"])
@pytest.mark.parametrize(
    "corrupt_file",
    [
        corruption.delete_file,
        corruption.empty_file,
        corruption.truncate_file,
        corruption.zero_last_quarter,
        corruption.flip_middle_bit,
    ],
)
def test_corrupt_file_fails_verification(registry, filename, corrupt_file):
    save_version(registry, "weights")
    corrupt_file(registry.get_current_version() / filename)
    with pytest.raises(CorruptModelError, match="Train it again"):
        read_manifest(registry.get_current_version())


def test_changed_manifest_value_fails_verification(registry):
    save_version(registry, "weights")
    corruption.replace_bytes(registry.get_current_version() / "manifest.json", b"1.25", b"9.25")
    with pytest.raises(CorruptModelError, match=r"checksum mismatch in manifest\.json"):
        read_manifest(registry.get_current_version(), verify_files=False)


def test_manifest_of_model_with_corrupt_weights_is_readable_on_request(registry):
    save_version(registry, "weights")
    corruption.empty_file(registry.get_current_version() / "first")
    assert read_manifest(registry.get_current_version(), verify_files=False)["scale"] == 1.25


@pytest.mark.parametrize(
    ("model_directory", "filename"),
    [
        (RELEASED_MODELS_DIRECTORY / "default" / "1", "network.safetensors"),
        (RELEASED_MODELS_DIRECTORY / "questions" / "1", "head.safetensors"),
        (RELEASED_MODELS_DIRECTORY / "answers" / "1", "head.safetensors"),
    ],
)
def test_zeroed_weights_are_detected_without_checksums(tmp_path, model_directory, filename):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    assert read_manifest(directory)["kind"] == model_directory.parent.name
    corruption.zero_last_quarter(directory / filename)
    with pytest.raises(CorruptModelError, match="partly zeroed"):
        read_manifest(directory)


@pytest.mark.parametrize(("model", "key"), [("questions", "digest"), ("bm25", "encoder")])
def test_missing_manifest_key_is_detected_without_checksums(tmp_path, model, key):
    directory = shutil.copytree(RELEASED_MODELS_DIRECTORY / model / "1", tmp_path / "model")
    manifest = read_manifest(directory)
    del manifest[key]
    (directory / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(CorruptModelError, match=f"no key '{key}'"):
        read_manifest(directory)


def test_rollback_to_corrupt_version_keeps_current_version(registry):
    save_version(registry, "old")
    save_version(registry, "new")
    previous_version, current_version = registry.list_versions()
    corruption.flip_middle_bit(previous_version / "first")
    with pytest.raises(CorruptModelError):
        registry.roll_back()
    assert registry.get_current_version() == current_version


@pytest.mark.slow
def test_full_disk_or_kill_during_save_keeps_previous_model(tmp_path):
    forum_directory = tmp_path / "forum"

    def train_with_size_limit(signal_handler):
        arguments = [signal_handler, "train", "--forum", forum_directory]
        command = [sys.executable, "-c", FILE_SIZE_LIMIT_SCRIPT, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    with synthetic_forum.create_forum(
        forum_directory, synthetic_forum.generate_threads(40)
    ) as forum:
        forum.train(encoder="none")
        registry = forum.directory.get_model_registry("default")
        expected_suggestions = forum.route("bread dough")

        failed_process = train_with_size_limit("SIG_IGN")
        assert failed_process.returncode == 1
        assert "too large" in failed_process.stderr
        assert "Traceback" not in failed_process.stderr
        killed_process = train_with_size_limit("SIG_DFL")
        assert killed_process.returncode < 0
        assert len(registry.list_versions()) == 1
        assert forum.route("bread dough") == expected_suggestions

        forum.train()
        assert {path.name for path in registry.directory.iterdir()} - {".lock"} == {"1", "2"}


def test_partly_deleted_version_is_not_listed(registry, monkeypatch):
    original_rmtree = shutil.rmtree

    def interrupt_deletion(directory, **options):
        if Path(directory).name.startswith("1"):
            (directory / "first").unlink()
            raise KeyboardInterrupt
        original_rmtree(directory, **options)

    for text in "123":
        save_version(registry, text)
    monkeypatch.setattr(shutil, "rmtree", interrupt_deletion)
    with pytest.raises(KeyboardInterrupt):
        save_version(registry, "4")
    assert read_versions(registry) == ["22", "33", "44"]


def test_concurrent_saves_and_rollbacks_are_serialized(registry):
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(save_version, [registry] * 3, "xyz"))
        assert sorted(read_versions(registry)) == ["xx", "yy", "zz"]
        futures = [executor.submit(registry.roll_back) for _ in range(3)]
    errors = [future.exception() for future in futures]
    assert [type(error) for error in errors if error] == [NotFoundError]
    assert len(registry.list_versions()) == 1
