"""Writing single threads to the store."""

from dataclasses import replace

import pytest

from tests.support.synthetic_dumps import (
    build_answer_row,
    build_question_row,
    format_day,
    write_dump,
)
from threadwise import Forum
from threadwise.errors import InputError
from threadwise.records import Answer, Thread, Vote
from threadwise.store import changes, mutations, posts, site_validation
from threadwise.timestamps import DAY_SECONDS, parse_timestamp

RETAINED_ANSWER = Answer(
    id="2", thread="1", created=parse_timestamp(format_day(2)), body="Old", label="true"
)
REMOVED_ANSWER = Answer(id="3", thread="1", created=parse_timestamp(format_day(3)))
THREAD = Thread(
    id="1",
    title="Hops?",
    created=parse_timestamp(format_day(1)),
    label="factual",
    answers=[RETAINED_ANSWER, REMOVED_ANSWER],
)


@pytest.fixture
def forum(tmp_path):
    with Forum(tmp_path / "forum") as new_forum:
        mutations.save_records(
            new_forum.directory.create_store(),
            [THREAD, *(Vote(id=n, post=n, kind="up", created=9.0) for n in "123")],
        )
        yield new_forum


def test_replace_thread_removes_missing_answers_and_keeps_labels(forum):
    live_thread = replace(
        THREAD, label=None, answers=[replace(RETAINED_ANSWER, body="New", label=None)]
    )
    mutations.replace_thread(forum.directory.store, live_thread)
    assert forum.posts.get_thread("1") == replace(
        THREAD, answers=[replace(RETAINED_ANSWER, body="New")]
    )
    assert forum.status()["votes"] == 2
    revision = changes.get_revision(forum.directory.store)
    mutations.replace_thread(forum.directory.store, live_thread)
    assert changes.get_revision(forum.directory.store) == revision


def test_dump_does_not_overwrite_synced_thread(forum, tmp_path):
    mutations.replace_thread(forum.directory.store, THREAD)
    forum.import_(
        write_dump(tmp_path / "dump", [build_question_row(1), build_answer_row(2, 1)], [], [])
    )
    assert (forum.posts.get_thread("1").title, forum.posts.get_thread("1").answers[0].body) == (
        "Hops?",
        "Old",
    )


def test_remove_thread_cascades_and_is_listed_in_change_feed(forum):
    revision = changes.get_revision(forum.directory.store)
    assert [mutations.remove_thread(forum.directory.store, "1") for _ in range(2)] == [True, False]
    assert not any(forum.status().values())
    assert changes.list_changed_thread_ids(forum.directory.store, revision) == ["1"]


def test_pagination_includes_threads_with_equal_timestamps(forum, monkeypatch):
    monkeypatch.setattr(posts, "THREADS_PER_PAGE", 2)
    mutations.save_records(
        forum.directory.store, [Thread(id=letter, title="Malt?", created=5.0) for letter in "ebdca"]
    )
    assert [thread.id for thread in posts.iterate_threads(forum.directory.store)] == [*"abcde", "1"]


def test_set_site_rejects_second_site(forum):
    site_validation.set_site(forum.directory.store, "one.example")
    site_validation.set_site(forum.directory.store, "one.example")
    with pytest.raises(InputError, match=r"holds one\.example"):
        site_validation.set_site(forum.directory.store, "two.example")


def test_thread_identity_allows_new_title_but_not_new_title_and_date(forum):
    site_validation.validate_thread_identity(
        forum.directory.store, replace(THREAD, title="Which hops?")
    )
    with pytest.raises(InputError, match="'Visas\\?' at its source"):
        site_validation.validate_thread_identity(
            forum.directory.store,
            replace(THREAD, title="Visas?", created=THREAD.created + 9 * DAY_SECONDS),
        )
