"""`forget` removes a member's data from every file, and nothing restores it."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.community_forum import LATEST_POST_TIME, build_tagged_thread
from tests.support.synthetic_forum import write_threads
from threadwise import Answer, Forum, Member, Thread, ThreadwiseError
from threadwise.errors import NotFoundError
from threadwise.store import mutations
from threadwise.text.encoder import DEFAULT_ENCODER

MEMBER_ID = "zq-4471"
MEMBER_NAME = "Zelda Quillfeather"
MARKER_WORD = "xylophonic"  # Occurs only in the member's posts.
MARKER_STEM = MARKER_WORD[:-2]  # The form that a search index stores.


def build_member_threads(author_id=MEMBER_ID):
    """Return one question by `author_id`, which `ada` solved, and eight that they answered."""
    question = build_tagged_thread("own", 410, "brakes", "ada")
    question.author = author_id
    question.title = f"My {MARKER_WORD} brakes"
    answered_threads = [
        build_tagged_thread(f"z{day}", day, "brakes", "z") for day in range(411, 419)
    ]
    for thread in answered_threads:
        thread.answers[0].author = author_id
        thread.answers[0].body = f"A {MARKER_WORD} pad lasts 300 km. " * 300
    return [question, *answered_threads]


def find_files_containing(directory, *search_terms):
    """Return the (file name, term) pairs for `search_terms` under `directory`, ignoring case."""
    matches = set()
    for path in directory.rglob("*"):
        if path.is_file():
            content = path.read_bytes().lower()
            matches |= {
                (path.name, term) for term in search_terms if term.lower().encode() in content
            }
    return matches


def list_suggested_ids(forum, **options):
    return [expert.user for expert in forum.route("brake pads squeal", **options).experts]


def list_answerer_ids(forum, thread_id):
    return [answer.author for answer in forum.posts.get_thread(thread_id).answers]


@pytest.fixture
def forum_with_member(forum, tmp_path):
    forum.import_(write_threads(tmp_path / "member.jsonl", build_member_threads()))
    forum.members.save_member(Member(id=MEMBER_ID, name=MEMBER_NAME))
    return forum


@pytest.mark.slow
def test_forget_cleans_every_file_while_another_process_has_forum_open(
    forum_with_member, cli_process
):
    forum = forum_with_member
    forum.train(encoder=DEFAULT_ENCODER)
    forum.members.update_preferences(MEMBER_ID, weekly_cap=2)
    forum.assignments.create_requests(["open0"], allowed_member_ids=[MEMBER_ID])
    forum.assignments.record_feedback("open0", MEMBER_ID, "good")
    forum.review()
    forum.directory.store.connection.execute("PRAGMA wal_checkpoint")
    matches = find_files_containing(forum.path, MEMBER_ID, MEMBER_NAME, MARKER_WORD)
    assert {"forum.sqlite", "forum.sqlite-wal"} <= {file_name for file_name, _ in matches}
    assert MEMBER_ID in list_suggested_ids(forum)

    result = json.loads(cli_process("forget", MEMBER_NAME, "--json").stdout)

    assert result == {"questions": 1, "answers": 8, "retrain": ["default"], "mentioned_in": []}
    with closing(sqlite3.connect(forum.directory.embedding_cache.path)) as connection:
        rows = connection.execute("SELECT thread FROM vectors").fetchall()
    assert {thread_id for (thread_id,) in rows}.isdisjoint({"own", "z411"})
    assert find_files_containing(forum.path, MEMBER_ID, MEMBER_NAME, MARKER_STEM) == set()
    assert MEMBER_ID not in list_suggested_ids(forum, top=50)
    assert list_answerer_ids(forum, "own") == ["ada"]
    # Routing has rebuilt the caches.
    assert find_files_containing(forum.path, MEMBER_ID, MEMBER_NAME, MARKER_STEM) == set()


@pytest.mark.parametrize("author_id", [MEMBER_ID, None], ids=["same-author", "anonymized"])
def test_import_does_not_restore_erased_member(forum_with_member, tmp_path, author_id):
    forum = forum_with_member
    forum.erasure.erase_member(MEMBER_ID)
    new_thread = build_tagged_thread("newer", 419, "brakes", MEMBER_ID, "abe")
    new_thread.author = MEMBER_ID
    new_thread.body = MARKER_WORD
    new_thread.answers[0].id = "1"
    threads = [*build_member_threads(author_id), new_thread]
    forum.import_(write_threads(tmp_path / "later.jsonl", threads))
    assert list_answerer_ids(forum, "newer") == ["abe"]
    assert find_files_containing(forum.path, MEMBER_ID, MARKER_WORD) == set()


def test_sync_does_not_restore_erased_member(forum_with_member):
    forum = forum_with_member
    question = forum.posts.get_thread("own")
    answered_thread = forum.posts.get_thread("z411")
    forum.erasure.erase_member(MEMBER_ID)
    for remote_thread in [question, answered_thread, replace(question, id="new")]:
        mutations.replace_thread(forum.directory.store, remote_thread)
    mutations.save_records(forum.directory.store, [Member(id=MEMBER_ID, name=MEMBER_NAME)])
    assert find_files_containing(forum.path, MEMBER_ID, MEMBER_NAME, MARKER_WORD) == set()


def test_write_by_erased_member_raises_error(forum_with_member):
    forum = forum_with_member
    forum.erasure.erase_member(MEMBER_ID)
    for write_function in (
        lambda: forum.posts.add_answer("open0", Answer(author=MEMBER_ID)),
        lambda: forum.posts.add_thread(Thread(title="Back again", author=MEMBER_ID)),
        lambda: forum.posts.edit_thread("open0", author=MEMBER_ID),
        lambda: forum.members.save_member(Member(id=MEMBER_ID)),
    ):
        with pytest.raises(ThreadwiseError, match="forgotten"):
            write_function()


def test_erase_member_is_idempotent_and_rejects_unknown_id(forum_with_member):
    forum = forum_with_member
    mention = Answer(author="ada", body=f"As {MEMBER_NAME} said.", created=LATEST_POST_TIME)
    forum.posts.add_answer("open0", mention)
    assert forum.erasure.erase_member(MEMBER_ID).mentioned_in == ["open0"]
    assert forum.erasure.erase_member(forum.members.resolve_member(MEMBER_ID)).answers == 0
    with pytest.raises(NotFoundError):
        forum.erasure.erase_member("zq-4417")


@pytest.mark.slow
def test_reimport_of_real_dump_does_not_restore_erased_member(data, tmp_path):
    dump_path = data / "stackexchange" / "beer.stackexchange.com.7z"
    with Forum(tmp_path / "beer") as forum:
        forum.import_(dump_path)
        profile = forum.analytics.get_profile(forum.members.search_members()[0].user)
        thread = forum.posts.get_thread(profile.latest[0].thread)
        body = next(answer.body for answer in thread.answers if answer.author == profile.user)
        excerpt = body[:60]
        initial_answer_count = forum.status()["answers"]
        assert find_files_containing(forum.path, excerpt, profile.url)

        forum.erasure.erase_member(profile.user)
        forum.import_(dump_path)

        assert forum.status()["answers"] == initial_answer_count - profile.answers
        assert find_files_containing(forum.path, excerpt) == set()
        with pytest.raises(NotFoundError):
            forum.analytics.get_profile(profile.user)


def test_reimport_keeps_manually_set_label(forum_with_member, tmp_path):
    forum = forum_with_member
    forum.posts.edit_answer("own", "own-ada", label="false")
    forum.import_(tmp_path / "member.jsonl")
    assert forum.posts.get_thread("own").answers[0].label == "false"


def test_member_whose_posts_were_all_removed_can_be_erased(forum):
    forum.posts.remove_thread("debut")  # The only thread that `nina` answered.
    forum.erasure.erase_member(forum.members.resolve_member("nina"))
    with pytest.raises(ThreadwiseError, match="forgotten"):
        forum.posts.add_answer("open0", Answer(author="nina"))


def test_save_member_erases_replaced_name(forum_with_member):
    forum = forum_with_member
    assert find_files_containing(forum.path, MEMBER_NAME)
    forum.members.save_member(Member(id=MEMBER_ID, name="Z"))
    assert find_files_containing(forum.path, MEMBER_NAME) == set()


def test_mentions_are_found_by_id_for_member_without_name(forum):
    forum.posts.edit_answer("t301", "t301-wes", body="As @Ada said.")
    assert forum.erasure.erase_member("ada").mentioned_in == ["t301"]


def test_forget_deletes_only_votes_on_erased_answers(tmp_path):
    def build_post(post_id, author_id, **fields):
        created = "2024-01-01T10:00:00Z"
        votes = [{"id": f"vote-{post_id}", "kind": "up", "created": created}]
        post = {"id": post_id, "author": author_id, "created": created, "body": "Brake pads"}
        return post | {"votes": votes} | fields

    answers = [build_post("2", MEMBER_ID), build_post("3", "ada")]
    source_path = tmp_path / "thread.jsonl"
    source_path.write_text(json.dumps(build_post("1", MEMBER_ID, answers=answers)))
    with Forum(tmp_path / "forum") as forum:
        forum.import_(source_path)
        forum.erasure.erase_member(MEMBER_ID)
        vote_rows = forum.directory.store.connection.execute("SELECT id FROM votes ORDER BY id")
        assert vote_rows.fetchall() == [("vote-1",), ("vote-3",)]
