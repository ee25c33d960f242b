"""Damaged or stale routing caches are rebuilt, and retraining replaces a damaged model."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.support.suggestions import get_member_ids
from threadwise import Forum, ThreadwiseError
from threadwise.rankers.default.ranker import WEIGHTS_FILE_NAME, TwoStageRanker
from threadwise.routing.history import History
from threadwise.routing.snapshot import restore_history, save_history
from threadwise.store import mutations


@pytest.fixture
def forum(lexical_forum):
    return lexical_forum


def get_snapshot_path(forum):
    (path,) = forum.directory.cache_directory.glob("history-*")
    return path


def get_model_directory(forum):
    return forum.directory.get_model_registry("default").get_current_version()


def fit_inverted_scorer(ranker, training):
    """A replacement for `TwoStageRanker.fit` that reverses the ranking."""
    scorer = ranker.scorer
    ranker.scorer = replace(
        scorer, output_weights=-scorer.output_weights, skip_weights=-scorer.skip_weights
    )
    return {}


def test_snapshot_with_any_changed_byte_is_rejected(forum):
    path = get_snapshot_path(forum)
    content = path.read_bytes()
    empty_history = History.create_empty(forum.directory.store, None)
    assert restore_history(empty_history, forum.directory.cache_directory).revision
    for offset in [*range(0, len(content), len(content) // 50), len(content) - 1]:
        damaged_content = bytearray(content)
        damaged_content[offset] ^= 1
        path.write_bytes(damaged_content)
        assert restore_history(empty_history, forum.directory.cache_directory) is empty_history, (
            offset
        )


@pytest.mark.parametrize("damage", ["deleted", "emptied", "truncated", "zeroed"])
def test_damaged_snapshot_is_rebuilt_and_rewritten(forum, damage):
    with Forum(forum.path) as intact_forum:
        expected = intact_forum.route("bread")
    path = get_snapshot_path(forum)
    content = path.read_bytes()
    midpoint = len(content) // 2
    match damage:
        case "deleted":
            shutil.rmtree(forum.directory.cache_directory)
        case "emptied":
            path.write_bytes(b"")
        case "truncated":
            path.write_bytes(content[:999])
        case "zeroed":
            path.write_bytes(bytes(midpoint) + content[midpoint:])
    assert forum.route("bread") == expected
    assert path.read_bytes() == content


def test_snapshot_of_a_history_that_predates_a_deletion_is_discarded(forum):
    history = forum.indexes.get_current()
    mutations.remove_thread(forum.directory.store, "q7")
    save_history(history, forum.directory.cache_directory)
    assert not list(forum.directory.cache_directory.glob("history-*"))


def test_running_process_rewrites_a_deleted_snapshot(forum, monkeypatch):
    forum.route("bread")
    path = get_snapshot_path(forum)
    path.unlink()
    monkeypatch.setattr("threadwise.services.indexes.SNAPSHOT_CHECK_INTERVAL_SECONDS", 0)
    forum.route("bread")
    assert path.exists()


def test_damaged_or_newer_model_is_refused_until_retraining(forum):
    directory = get_model_directory(forum)
    (directory / WEIGHTS_FILE_NAME).write_bytes(b"truncated")
    with pytest.raises(ThreadwiseError, match="not a readable model"):
        forum.route("bread")
    manifest = json.loads((directory / "manifest.json").read_text())
    (directory / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(ThreadwiseError, match="newer threadwise"):
        forum.route("bread")
    forum.train()
    assert get_member_ids(forum.route("bread dough"))[0] == "baker"


def test_retraining_keeps_the_encoder_of_a_model_with_damaged_weights(forum):
    (get_model_directory(forum) / WEIGHTS_FILE_NAME).write_bytes(b"")
    assert forum.train()["encoder"] == "none"


def test_conditional_retraining_keeps_a_better_current_model(forum, monkeypatch):
    assert forum.train(only_if_no_worse=True)["saved"]
    expected_directory = get_model_directory(forum)
    monkeypatch.setattr(TwoStageRanker, "fit", fit_inverted_scorer)
    assert not forum.train(only_if_no_worse=True)["saved"]
    assert get_model_directory(forum) == expected_directory


@pytest.mark.parametrize("file_name", [WEIGHTS_FILE_NAME, "manifest.json"])
def test_conditional_retraining_replaces_an_unreadable_model(forum, monkeypatch, file_name):
    forum.route("bread")  # Keeps the intact model in memory.
    (get_model_directory(forum) / file_name).write_bytes(b"")
    monkeypatch.setattr(TwoStageRanker, "fit", fit_inverted_scorer)
    assert forum.train(encoder="none", only_if_no_worse=True)["saved"]
    with Forum(forum.path) as reopened_forum:
        assert reopened_forum.route("bread dough").experts
