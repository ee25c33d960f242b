"""A trained forum about bicycles, for the tests of assignment, the server and backups.

Each tag has two experts. `olga` answered brake questions but is inactive, and `nina` is a newcomer.
"""

import shutil

import pytest

from tests.support.synthetic_forum import build_thread, write_threads
from threadwise import Answer, Forum
from threadwise.timestamps import DAY_SECONDS, parse_timestamp

START_TIME = parse_timestamp("2023-01-01")
KEYWORDS_BY_TAG = {
    "brakes": "brake pads squeal",
    "wheels": "spoke tension wobble",
    "gears": "derailleur chain skips",
}
EXPERTS_BY_TAG = {"brakes": ("ada", "abe"), "wheels": ("wes", "wyn"), "gears": ("gil", "gus")}
UNANSWERED_IDS = [f"open{index}" for index in range(8)]  # All have the tag `brakes`.
LAST_DAY = 420
LATEST_POST_TIME = START_TIME + LAST_DAY * DAY_SECONDS


def build_tagged_thread(thread_id, day, tag, *answerer_ids):
    """Return a thread about `tag`, created on `day`. Its first answer is accepted."""
    answers = [
        Answer(author=answerer_id, body=f"Clean and adjust the {tag}.", accepted=index == 0)
        for index, answerer_id in enumerate(answerer_ids)
    ]
    return build_thread(
        thread_id,
        *answers,
        created=START_TIME + day * DAY_SECONDS,
        title=f"Why do my {KEYWORDS_BY_TAG[tag]} on ride {day}?",
        tags=[tag],
        url=f"https://bikes.example/q/{thread_id}",
        author=f"asker-{thread_id}",
    )


def generate_threads():
    """Yield the forum's threads. A tag's first expert solves three in four of its questions."""
    for day in range(20):
        yield build_tagged_thread(f"old{day}", day, "brakes", "olga")
    tags = list(KEYWORDS_BY_TAG)
    for day in range(300, LAST_DAY):
        tag = tags[day % len(tags)]
        first_expert, second_expert = EXPERTS_BY_TAG[tag]
        answerer_ids = [second_expert, first_expert] if day % 4 == 0 else [first_expert]
        yield build_tagged_thread(f"t{day}", day, tag, *answerer_ids)
    yield build_tagged_thread("debut", 400, "gears", "nina")
    for thread_id in UNANSWERED_IDS:
        yield build_tagged_thread(thread_id, LAST_DAY, "brakes")


@pytest.fixture(scope="session")
def community_forum_directory(tmp_path_factory):
    """The directory of the trained forum. Tests must not change it."""
    # Each module that imports this fixture gets its own instance, so they share a fixed path.
    forum_directory = tmp_path_factory.getbasetemp() / "community_forum"
    if not forum_directory.exists():
        build_directory = tmp_path_factory.mktemp("community_build")
        with Forum(build_directory / "forum") as forum:
            forum.import_(write_threads(build_directory / "threads.jsonl", generate_threads()))
            forum.train(encoder="none")
        forum.path.rename(forum_directory)
    return forum_directory


@pytest.fixture
def forum(community_forum_directory, tmp_path):
    """A copy of the trained forum, in the directory that the `cli` fixture uses."""
    with Forum(shutil.copytree(community_forum_directory, tmp_path / "forum")) as forum:
        yield forum
