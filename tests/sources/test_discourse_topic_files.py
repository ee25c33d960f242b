"""Importing saved Discourse topics."""

import json

import pytest

from tests.support.connector_helpers import (
    list_accepted_flags,
    list_answer_bodies,
    list_bot_names,
    list_member_names,
    list_thread_ids,
    read_contents,
    read_directory_bytes,
)
from tests.support.fake_discourse import (
    STAFF_COLOUR_POST,
    WHISPER_POST,
    FakeDiscourse,
)
from threadwise import Forum, ThreadwiseError

AVATAR_TEMPLATE = "/forum/user_avatar/example.org/ann/{size}/1_2.png"


@pytest.fixture
def site():
    with FakeDiscourse() as server:
        yield server


def write_documents(path, *documents):
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


@pytest.mark.parametrize(
    ("topic_fields", "expected_tags"),
    [
        ({"tags": ["mesh", "gpu"]}, ["gpu", "mesh"]),
        ({"tags": [{"id": 1, "name": "gpu"}]}, ["gpu"]),
        ({}, []),
    ],
)
def test_tags_can_be_strings_objects_or_absent(site, forum, tmp_path, topic_fields, expected_tags):
    forum.import_(
        write_documents(
            tmp_path / "topics.jsonl",
            site.export_topic(site.create_topic("Question", **topic_fields)),
        )
    )
    assert forum.posts.get_thread("1").tags == expected_tags


@pytest.mark.parametrize(
    ("topic_fields", "expected_flags"),
    [
        ({"accepted_answer": {"post_number": 3}}, [False, True]),
        ({"accepted_answers": [{"post_number": 2}, {"post_number": 3}]}, [True, True]),
        ({}, [None, None]),
    ],
)
def test_topic_level_solution_is_used_without_post_flags(
    site, forum, tmp_path, topic_fields, expected_flags
):
    topic_id = site.create_topic("Question", **topic_fields)
    for name in ("bob", "eve"):
        del site.create_post(topic_id, name, "Reply")["accepted_answer"]
    forum.import_(write_documents(tmp_path / "topics.jsonl", site.export_topic(topic_id)))
    assert list_accepted_flags(forum, 1) == expected_flags


def test_likes_system_user_and_deleted_accounts_are_mapped(site, forum, tmp_path):
    topic_id = site.create_topic("Question")
    site.create_post(
        topic_id,
        "bob",
        "Liked",
        score=656.6,
        actions_summary=[{"id": 2, "count": 3}, {"id": 4, "count": 9}],
    )
    site.create_post(
        topic_id, "system", "Welcome", user_id=-1, actions_summary=[{"id": 2, "can_act": True}]
    )
    site.create_post(topic_id, None, "Orphan", user_id=None, cooked="")
    forum.import_(write_documents(tmp_path / "topics.jsonl", site.export_topic(topic_id)))
    answers = forum.posts.get_thread("1").answers
    assert [(answer.author, answer.score) for answer in answers] == [("2", 3), ("-1", 0), (None, 0)]
    assert list_bot_names(forum) == ["system"]


def test_staff_colour_posts_are_imported_as_questions_and_solutions(site, forum, tmp_path):
    topic_id = site.create_topic("Question")
    site.create_post(
        topic_id, "bob", "Official answer", post_type=STAFF_COLOUR_POST, accepted_answer=True
    )
    topic = site.export_topic(topic_id)
    topic["post_stream"]["posts"][0]["post_type"] = 2
    forum.import_(write_documents(tmp_path / "topics.jsonl", topic))
    answers = forum.posts.get_thread("1").answers
    assert [(answer.body, answer.accepted) for answer in answers] == [("Official answer", True)]


@pytest.mark.parametrize(
    "fields",
    [
        {"post_type": 3},
        {"post_type": 2, "action_code": "split_topic"},
        {"post_type": 1, "action_code": "closed.enabled"},
        {"post_type": 2, "hidden": True},
        {"post_type": 99},
    ],
)
def test_notices_hidden_posts_and_unknown_post_types_are_excluded(site, forum, tmp_path, fields):
    topic_id = site.create_topic("Question")
    site.create_post(topic_id, "bob", "Two posts were split to a new topic", **fields)
    forum.import_(write_documents(tmp_path / "topics.jsonl", site.export_topic(topic_id)))
    assert forum.posts.get_thread("1").answers == []


@pytest.mark.parametrize("topic_ids", [(1, 2), (2, 1)])
def test_newest_username_is_kept_in_any_topic_order(site, forum, tmp_path, topic_ids):
    site.create_topic("Old question", "ann", created_at=1.6e9)
    site.create_topic("New question", "ann", created_at=1.7e9)
    site.topics[2]["posts"][0]["username"] = "annika"
    forum.import_(write_documents(tmp_path / "topics.jsonl", *map(site.export_topic, topic_ids)))
    assert list_member_names(forum) == ["annika"]


def test_newer_file_renames_a_member_who_has_no_newer_post(site, forum, tmp_path):
    topic_id = site.create_topic("Question", "ann")
    forum.import_(write_documents(tmp_path / "old.jsonl", site.export_topic(topic_id)))
    site.topics[topic_id]["posts"][0]["username"] = "anon123"
    site.create_post(topic_id, "bob", "Answer", created_at=1.7e9)
    forum.import_(write_documents(tmp_path / "new.jsonl", site.export_topic(topic_id)))
    assert list_member_names(forum) == ["anon123", "bob"]


def test_directory_of_pages_equals_single_file(site, forum, tmp_path):
    long_id = site.create_topic("Long")
    short_id = site.create_topic("Short")
    for number in range(25):
        site.create_post(
            long_id, "bob", f"Reply {number}", avatar_template=AVATAR_TEMPLATE.replace("ann", "bob")
        )
    forum.import_(
        write_documents(
            tmp_path / "topics.jsonl", site.export_topic(short_id), site.export_topic(long_id)
        )
    )
    directory = tmp_path / "topics"
    directory.mkdir()
    document = site.export_topic(long_id)
    for name, post_range in [("1", slice(20)), ("1-page-2", slice(20, None))]:
        post_stream = document["post_stream"]
        page = document | {"post_stream": post_stream | {"posts": post_stream["posts"][post_range]}}
        (directory / f"{name}.json").write_text(json.dumps(page, indent=2))
    (directory / "0.json").write_text(json.dumps(site.export_topic(short_id)), encoding="utf-8-sig")
    with Forum(tmp_path / "from-directory") as other_forum:
        other_forum.import_(directory)
        assert read_contents(other_forum) == read_contents(forum)
    assert forum.posts.get_thread("2").url == "https://example.org/forum/t/2"
    assert len(list_answer_bodies(forum, long_id)) == 25


def test_private_posts_and_restricted_categories_are_excluded(site, forum, tmp_path):
    public_id = site.create_topic("Public")
    site.create_post(public_id, "mallory", "xyzzy", post_type=WHISPER_POST)
    site.create_topic("xyzzy", "mallory", archetype="private_message")
    site.create_topic("xyzzy", "mallory", category_id=2)
    directory = tmp_path / "topics"
    directory.mkdir()
    for topic_id in site.topics:
        write_documents(directory / f"{topic_id}.json", site.export_topic(topic_id))
    write_documents(
        directory / "2-posts.json",
        {"id": 2, "post_stream": {"posts": [site.create_post(2, "mallory", "xyzzy")]}},
    )
    write_documents(directory / "site.json", {"categories": list(site.categories.values())})
    forum.import_(directory)
    assert list_thread_ids(forum) == [public_id]
    assert b"xyzzy" not in read_directory_bytes(forum)
    assert b"mallory" not in read_directory_bytes(forum)


def test_newer_file_removes_posts_that_became_private(site, forum, tmp_path):
    public_id = site.create_topic("Public")
    private_id = site.create_topic("Private later")
    flagged_post = site.create_post(public_id, "bob", "Rude")
    forum.import_(
        write_documents(
            tmp_path / "old.jsonl", site.export_topic(public_id), site.export_topic(private_id)
        )
    )
    flagged_post["hidden"] = True
    site.topics[private_id]["archetype"] = "private_message"
    forum.import_(
        write_documents(
            tmp_path / "new.jsonl", site.export_topic(public_id), site.export_topic(private_id)
        )
    )
    assert (list_thread_ids(forum), list_answer_bodies(forum, public_id)) == ([public_id], [])


def test_newer_file_moves_post_to_new_topic(site, forum, tmp_path):
    old_id = site.create_topic("Old")
    post = site.create_post(old_id, "bob", "Off topic")
    forum.import_(write_documents(tmp_path / "old.jsonl", site.export_topic(old_id)))
    new_id = site.create_topic("New", created_at=1.7e9)
    site.move_post(post, new_id)
    forum.import_(
        write_documents(
            tmp_path / "new.jsonl", site.export_topic(old_id), site.export_topic(new_id)
        )
    )
    assert list_answer_bodies(forum, old_id) == []
    assert list_answer_bodies(forum, new_id) == ["Off topic"]


@pytest.mark.parametrize("number_type", [str, float])
def test_numbers_can_be_strings_or_floats(site, forum, tmp_path, number_type):
    site.create_post(
        site.create_topic("Question"), "bob", "Liked", actions_summary=[{"id": 2, "count": 3}]
    )
    forum.import_(write_documents(tmp_path / "clean.jsonl", site.export_topic(1)))
    with Forum(tmp_path / "rewritten") as other_forum:
        other_forum.import_(
            write_documents(
                tmp_path / "other.jsonl",
                json.loads(json.dumps(site.export_topic(1)), parse_int=number_type),
            )
        )
        assert read_contents(other_forum) == read_contents(forum)


def test_invalid_topic_error_has_line_number(site, forum, tmp_path):
    valid_topic = site.export_topic(site.create_topic("Valid"))
    invalid_topic = site.export_topic(site.create_topic("Invalid"))
    del invalid_topic["post_stream"]["posts"][0]["cooked"]
    with pytest.raises(ThreadwiseError, match=r"line 2: .* lacks 'cooked'"):
        forum.import_(write_documents(tmp_path / "topics.jsonl", valid_topic, invalid_topic))


def test_official_client_fixture_is_imported(forum, data):
    forum.import_(data / "discourse" / "client-fixtures" / "topic.json")
    assert forum.posts.get_thread("57").body.startswith("Welcome!")
