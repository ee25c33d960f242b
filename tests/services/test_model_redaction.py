"""Forgetting a member removes their hashed id and their words from saved baselines."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.removal_helpers import ERASED_ID, SECRET, list_files_containing
from tests.support.synthetic_forum import build_thread, create_forum
from threadwise import Answer, Forum
from threadwise.rankers.published.vocabulary import HashedVocabulary
from threadwise.routing.ranker import PUBLISHED
from threadwise.timestamps import DAY_SECONDS

pytestmark = pytest.mark.slow

START_TIME = 1.6e9
QUESTION = "How do I feed a sourdough starter?"
RELEASED_FORUM_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_0_1_0" / "forum"
CLI_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from threadwise.cli import main
main()
"""


def build_threads():
    for index in range(120):
        is_secret = index % 2 == 0
        answer = Answer(author=ERASED_ID if is_secret else "baker", body="Add flour")
        yield build_thread(
            str(index),
            answer,
            Answer(author="miller" if index % 3 else "brewer", body="Add water"),
            created=START_TIME + index * DAY_SECONDS,
            title=SECRET if index % 4 == 1 else QUESTION,
            author=ERASED_ID if index % 4 == 1 else "asker",
        )


@pytest.mark.parametrize("ranker", ["useremb", "nerank"])
def test_forget_redacts_every_saved_version(tmp_path, ranker):
    digest = HashedVocabulary.from_names([ERASED_ID], min_frequency=1).digests.tobytes()
    with create_forum(tmp_path / "forum", list(build_threads())) as forum:
        models_directory = forum.directory.models_directory

        def has_digest():
            paths = models_directory.rglob("*.safetensors")
            return any(digest in path.read_bytes() for path in paths)

        for _ in range(2):
            forum.train(ranker, encoder="none", settings={"width": "8", "epochs": "1"})
        assert has_digest()
        assert list_files_containing(models_directory, SECRET)

        forum.erasure.erase_member(ERASED_ID)

        assert not has_digest()
        assert list_files_containing(models_directory, SECRET[-5:]) == []
        assert list_files_containing(models_directory, "sourdough") == ["tokenizer.json"]
        experts = forum.route(QUESTION, ranker=ranker).experts
        assert {"baker", "miller"} <= {expert.user for expert in experts}


def test_forget_without_neural_extra_deletes_only_baselines(tmp_path):
    forum_directory = shutil.copytree(RELEASED_FORUM_DIRECTORY, tmp_path / "forum")
    with Forum(forum_directory) as forum:
        member_id = forum.members.search_members("", limit=1, offset=0)[0].user
        model_names = {path.name for path in forum.directory.models_directory.iterdir()}
    assert model_names > PUBLISHED.keys()

    command = [sys.executable, "-c", CLI_WITHOUT_TORCH, "forget", f"id:{member_id}", "--yes"]
    command += ["--json", "--forum", forum_directory]
    process = subprocess.run(command, capture_output=True, text=True, check=True)

    assert set(json.loads(process.stdout)["retrain"]) == model_names
    remaining_names = {path.parents[1].name for path in forum_directory.glob("models/*/*/*")}
    assert remaining_names == model_names - PUBLISHED.keys()
    for name in PUBLISHED:
        assert f"Deleted the saved {name} model" in process.stderr
