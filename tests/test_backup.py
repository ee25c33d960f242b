"""Backups: consistency, verification and the state that a restored forum starts in."""

import shutil
import threading
import time
from pathlib import Path

import pytest

from tests.support import corruption
from tests.support.community_forum import LATEST_POST_TIME, community_forum_directory, forum  # noqa: F401
from tests.support.fake_server import FakeServer
from threadwise import Answer, Forum, Thread
from threadwise.errors import CorruptDatabaseError, CorruptModelError, InputError
from threadwise.store import mutations
from threadwise.text.embedding_cache import CacheEntry

# ruff: noqa: F811 - test parameters refer to the imported fixtures

RELEASED_MODELS_DIRECTORY = Path(__file__).parent / "fixtures/release_0_1_0/forum/models"


@pytest.fixture
def backup_directory(tmp_path):
    directory = tmp_path / "backups"
    directory.mkdir()
    return directory / "monday"


def get_top_expert(forum):
    return forum.route("brake pads squeal", tags=["brakes"]).experts[0].user


def test_backup_during_writes_is_consistent(forum, cli, backup_directory):
    forum.assignments.create_requests(["open0"])
    initial_counts = forum.status()
    first_write_event = threading.Event()
    stop_event = threading.Event()

    def write_until_stopped():
        while not stop_event.wait(0.005):
            answers = [
                Answer(author="wes", created=LATEST_POST_TIME),
                Answer(author="wyn", created=LATEST_POST_TIME),
            ]
            forum.posts.add_thread(
                Thread(title="spoke wobble", created=LATEST_POST_TIME, answers=answers)
            )
            first_write_event.set()

    writer_thread = threading.Thread(target=write_until_stopped)
    writer_thread.start()
    try:
        assert first_write_event.wait(timeout=30)
        cli("backup", backup_directory)
    finally:
        stop_event.set()
        writer_thread.join()

    with Forum(backup_directory) as backup:
        added_counts = {
            name: count - initial_counts[name] for name, count in backup.status().items()
        }
        assert added_counts["answers"] == 2 * added_counts["questions"] > 0
        connection = backup.directory.store.connection
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        assert backup.assignments.list_requests() == forum.assignments.list_requests()
        assert backup.models.get_current().metadata == forum.models.get_current().metadata
        assert get_top_expert(backup) == "ada"


def test_backup_rejects_existing_content_and_forum_subdirectory(forum, backup_directory):
    backup_directory.mkdir()
    notes_path = backup_directory / "notes"
    notes_path.write_text("existing")
    for destination in (backup_directory, notes_path, forum.path / "inside"):
        with pytest.raises(InputError):
            forum.backups.create_backup(destination)
    assert notes_path.read_text() == "existing"


def test_backup_into_empty_directory_has_forum_permissions(forum, backup_directory):
    forum.path.chmod(0o700)
    backup_directory.mkdir(0o755)
    forum.backups.create_backup(backup_directory)
    assert backup_directory.stat().st_mode == forum.path.stat().st_mode


def test_backup_of_live_forum_sends_no_requests(forum, backup_directory, monkeypatch):
    with FakeServer() as receiver:
        monkeypatch.setenv("THREADWISE_NOTIFY_URL", f"{receiver.url}/hook")
        monkeypatch.setenv("THREADWISE_NOTIFY_SECRET", "whsec_" + "c2VjcmV0" * 4)
        settings = forum.notifications.update_settings(
            on=["*"], method="webhook", delay_hours=0, live=True
        )
        answer = Answer(author="ada", created=time.time() - 60, accepted=True)
        question = {"title": "Why do my brake pads squeal?", "tags": ["brakes"]}
        forum.posts.add_thread(Thread(**question, created=time.time() - 120, answers=[answer]))
        forum.posts.add_thread(Thread(**question, created=time.time()))
        forum.backups.create_backup(backup_directory)

        assert [action.outcome for action in forum.notifications.dispatch_due_requests()] == [
            "sent"
        ]
        request_count = len(receiver.received_requests)
        with Forum(backup_directory) as backup:
            assert [action.outcome for action in backup.notifications.dispatch_due_requests()] == [
                "dry run"
            ]
            assert backup.notifications.get_settings().categories == settings.categories
        assert len(receiver.received_requests) == request_count


@pytest.mark.parametrize(
    "corrupt_file",
    [
        corruption.empty_file,
        corruption.truncate_file,
        corruption.overwrite_table_pages,
        lambda path: corruption.replace_bytes(path, b"Clean and", b"Clean\xffand"),
        lambda path: corruption.replace_bytes(path, b'["gears"]', bytes(9)),
    ],
)
def test_corrupt_database_fails_backup(forum, backup_directory, corrupt_file):
    corrupt_file(forum.path / "forum.sqlite")
    with pytest.raises(CorruptDatabaseError, match=str(forum.path)):
        forum.backups.create_backup(backup_directory)
    assert list(backup_directory.parent.iterdir()) == []


def test_corrupt_model_fails_backup_until_retrained(forum, backup_directory):
    corruption.flip_middle_bit(
        forum.directory.get_model_registry("default").get_current_version() / "network.safetensors"
    )
    with pytest.raises(CorruptModelError, match=str(forum.path)):
        forum.backups.create_backup(backup_directory)
    assert list(backup_directory.parent.iterdir()) == []

    forum.train(encoder="none")
    with Forum(forum.backups.create_backup(backup_directory)) as backup:
        assert [
            version.name
            for version in backup.directory.get_model_registry("default").list_versions()
        ] == ["2"]
        assert get_top_expert(backup) == "ada"


@pytest.mark.parametrize(
    ("model", "filename"), [("questions", "head.safetensors"), ("expertplm", "expert.onnx")]
)
def test_model_without_checksums_is_verified_by_loading(forum, tmp_path, model, filename):
    shutil.copytree(RELEASED_MODELS_DIRECTORY / model, forum.path / "models" / model)
    forum.backups.create_backup(tmp_path / "first")
    corruption.delete_file(
        forum.directory.get_model_registry(model).get_current_version() / filename
    )
    with pytest.raises(CorruptModelError):
        forum.backups.create_backup(tmp_path / "second")


@pytest.mark.parametrize(
    "corrupt_file", [corruption.randomize_file, corruption.overwrite_table_pages]
)
def test_corrupt_embedding_cache_does_not_fail_backup(forum, backup_directory, corrupt_file):
    forum.directory.embedding_cache.store_entries([CacheEntry("key", "t300", bytes(8))])
    forum.close()
    corrupt_file(forum.directory.embedding_cache.path)
    with Forum(forum.backups.create_backup(backup_directory)) as backup:
        assert backup.status() == forum.status()


def test_backup_completes_pending_purge_while_forum_is_write_locked(forum, backup_directory):
    forum.posts.add_thread(Thread(id="secret", title="hunter2password"))
    forum.directory.embedding_cache.store_entries([CacheEntry("key", "secret", b"hunter2password")])
    mutations.remove_thread(forum.directory.store, "secret")
    with Forum(forum.path) as other_forum, other_forum.directory.store.begin_write():
        forum.backups.create_backup(backup_directory)
    backup_paths = [path for path in backup_directory.rglob("*") if path.is_file()]
    assert backup_directory / "cache" / "vectors.sqlite" in backup_paths
    assert [path for path in backup_paths if b"hunter2password" in path.read_bytes()] == []
