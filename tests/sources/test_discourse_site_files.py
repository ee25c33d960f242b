"""Site files decide which saved Discourse topics are public."""

import gzip
import json

import py7zr
import pytest

from tests.support.connector_helpers import (
    list_member_names,
    list_thread_ids,
    read_directory_bytes,
)
from threadwise import Forum, ThreadwiseError

PUBLIC = {"id": 5, "read_restricted": False}
RESTRICTED = {"id": 9, "read_restricted": True}
SITE_DOCUMENT = {"post_types": {"regular": 1}, "categories": [PUBLIC, RESTRICTED]}
LOGGED_IN_FIELDS = {"draft_sequence": 0, "details": {"can_create_post": True}}
ANONYMOUS_FIELDS = {"draft_sequence": None, "details": {"can_edit": False, "notification_level": 1}}
SECRET = "zqxsecret"


def build_topic(topic_id, category_id, text, viewer_fields=LOGGED_IN_FIELDS):
    """Return a topic with one answer, whose title, bodies and usernames all contain `text`."""
    posts = [
        {
            "id": topic_id * 10 + post_number,
            "post_number": post_number,
            "user_id": topic_id * 10 + post_number,
            "username": f"{text}{post_number}",
            "created_at": f"2024-03-0{topic_id}T0{post_number}:00:00Z",
            "cooked": f"<p>Post about {text}</p>",
        }
        for post_number in (1, 2)
    ]
    topic = {
        "id": topic_id,
        "archetype": "regular",
        "title": f"About {text}",
        "category_id": category_id,
    }
    return topic | viewer_fields | {"post_stream": {"posts": posts}}


def write_json_lines(path, *documents):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def assert_only_public_topic(forum):
    assert list_thread_ids(forum) == [1]
    assert list_member_names(forum) == ["shadows1", "shadows2"]
    assert SECRET.encode() not in read_directory_bytes(forum)


@pytest.fixture
def topics_path(tmp_path):
    topics = [build_topic(1, 5, "shadows"), build_topic(2, 9, SECRET)]
    return write_json_lines(tmp_path / "saved" / "topics.jsonl", *topics)


@pytest.fixture
def site_path(tmp_path):
    return write_json_lines(tmp_path / "elsewhere" / "download (1).txt", SITE_DOCUMENT)


@pytest.mark.parametrize(
    ("topic_fields", "post_fields"),
    [
        ({"draft_sequence": 0}, {}),
        ({"details": {"can_flag_topic": True}}, {}),
        ({"last_read_post_number": 2}, {}),
        ({}, {"can_edit": True}),
        ({}, {"yours": True}),
    ],
)
def test_logged_in_topics_are_refused_without_a_site_file(
    forum, tmp_path, topic_fields, post_fields
):
    topic = build_topic(2, 9, SECRET, topic_fields)
    topic["post_stream"]["posts"][1] |= post_fields
    path = write_json_lines(
        tmp_path / "t.jsonl", build_topic(1, 5, "shadows", ANONYMOUS_FIELDS), topic
    )
    with pytest.raises(
        ThreadwiseError, match=r"t\.jsonl: .*logged-in user.*\(9\).*--assume-public"
    ):
        forum.import_(path)
    assert not forum.path.exists()


def test_anonymous_topics_need_no_site_file(forum, tmp_path):
    path = write_json_lines(tmp_path / "t.jsonl", build_topic(1, 5, "shadows", ANONYMOUS_FIELDS))
    result = forum.import_(path)
    assert (result.questions, result.answers, result.notes) == (1, 1, [])


def test_assume_public_option_imports_logged_in_topics(cli, topics_path):
    assert "--assume-public" in cli("import", topics_path, status=1).stderr
    assert (
        json.loads(cli("import", topics_path, "--assume-public", "--json").stdout)["questions"] == 2
    )


def test_site_file_overrides_assume_public(forum, topics_path, site_path):
    forum.import_(topics_path, site_path, assume_public=True)
    assert_only_public_topic(forum)


@pytest.mark.parametrize(
    "layout", ["before", "after", "adjacent", "directory", "gzip", "archive", "inline"]
)
def test_site_file_is_recognized_in_any_location(forum, tmp_path, topics_path, site_path, layout):
    sources = [topics_path, site_path]
    if layout == "before":
        sources.reverse()
    elif layout == "adjacent":
        site_path.rename(topics_path.with_name("site.json"))
        sources = [topics_path]
    elif layout == "directory":
        topics_path.with_name("z.json").write_text(json.dumps(SITE_DOCUMENT, indent=2), "utf-16")
        sources = [topics_path.parent]
    elif layout == "gzip":
        site_path.write_bytes(gzip.compress(site_path.read_bytes()))
    elif layout == "archive":
        sources = [tmp_path / "saved.7z"]
        with py7zr.SevenZipFile(sources[0], "w") as archive:
            archive.write(topics_path, "a/topics.jsonl")
            archive.write(site_path, "b/z.json")
    elif layout == "inline":
        topics_path.write_text(topics_path.read_text() + site_path.read_text())
        sources = [topics_path]
    result = forum.import_(*sources)
    assert_only_public_topic(forum)
    assert result.skipped == {"topics in restricted categories": 1}
    assert result.added == {"questions": 1, "answers": 1, "members": 2, "votes": 0}


@pytest.mark.parametrize(
    "categories", [[PUBLIC, RESTRICTED], [PUBLIC]], ids=["restricted", "omitted"]
)
def test_site_file_alone_purges_stored_topics_permanently(
    forum, tmp_path, topics_path, site_path, categories
):
    forum.import_(topics_path, assume_public=True)
    forum.posts.edit_thread("2", title=f"Edited {SECRET}")
    assert SECRET.encode() in read_directory_bytes(forum)
    forum.import_(write_json_lines(site_path, {"categories": categories}))
    assert_only_public_topic(forum)
    forum.import_(topics_path, assume_public=True)
    assert_only_public_topic(forum)
    forum.backups.create_backup(tmp_path / "backup")
    with Forum(tmp_path / "backup") as backup:
        assert_only_public_topic(backup)


def test_site_file_alone_that_removes_nothing_succeeds(forum, topics_path, site_path):
    forum.import_(topics_path, site_path)
    assert forum.import_(site_path).questions == 1


@pytest.mark.parametrize(
    ("categories", "expected_ids"), [([PUBLIC], [1, 2]), ([PUBLIC, RESTRICTED], [1])]
)
def test_restore_undoes_only_an_omitted_category(
    forum, topics_path, site_path, categories, expected_ids
):
    forum.import_(topics_path, write_json_lines(site_path, {"categories": categories}))
    assert_only_public_topic(forum)
    forum.import_(topics_path, assume_public=True, restore=True)
    assert list_thread_ids(forum) == expected_ids


@pytest.mark.parametrize(
    "documents",
    [
        [
            {
                "categories": [
                    PUBLIC,
                    RESTRICTED | {"id": 8},
                    PUBLIC | {"id": 9, "parent_category_id": 8},
                ]
            }
        ],
        [{"categories": [PUBLIC, PUBLIC | {"id": 9, "parent_category_id": 8}]}],
        [{"categories": [PUBLIC, PUBLIC | {"id": 9}]}, SITE_DOCUMENT],
        [SITE_DOCUMENT, {"categories": [PUBLIC, PUBLIC | {"id": 9}]}],
        [{"category_list": {"categories": [PUBLIC | {"subcategory_list": [RESTRICTED]}]}}],
        [{"category": PUBLIC}, {"category": RESTRICTED}],
    ],
    ids=[
        "restricted-parent",
        "omitted-parent",
        "conflict",
        "conflict-reversed",
        "category-list",
        "show",
    ],
)
def test_non_public_category_is_excluded(forum, tmp_path, topics_path, documents):
    paths = [
        write_json_lines(tmp_path / f"{index}.json", document)
        for index, document in enumerate(documents)
    ]
    forum.import_(topics_path, *paths)
    assert_only_public_topic(forum)


def test_lazily_loaded_site_file_neither_vouches_for_nor_removes_omitted_categories(
    forum, topics_path, site_path
):
    write_json_lines(
        site_path, SITE_DOCUMENT | {"categories": [PUBLIC], "lazy_load_categories": True}
    )
    with pytest.raises(ThreadwiseError, match=r"\(9\).*/c/ID/show\.json"):
        forum.import_(topics_path, site_path)
    forum.import_(topics_path, assume_public=True)
    forum.import_(site_path)
    assert list_thread_ids(forum) == [1, 2]


def test_site_file_of_another_site_removes_nothing(forum, topics_path, site_path):
    forum.import_(topics_path, assume_public=True)
    with pytest.raises(ThreadwiseError, match="lists none of the topics' categories"):
        forum.import_(write_json_lines(site_path, {"categories": [PUBLIC | {"id": 70}]}))
    assert list_thread_ids(forum) == [1, 2]


def test_site_file_keeps_threads_with_named_categories(forum, tmp_path, topics_path, site_path):
    thread = {
        "id": 3,
        "title": "From the mailing list",
        "created": "2024-01-01",
        "category": "mail",
    }
    forum.import_(write_json_lines(tmp_path / "threads.jsonl", thread))
    forum.import_(topics_path, site_path)
    assert list_thread_ids(forum) == [1, 3]


@pytest.mark.parametrize("is_site_file_first", [True, False])
def test_post_moved_to_a_restricted_topic_is_purged(forum, tmp_path, site_path, is_site_file_first):
    public_topic = build_topic(1, 5, "shadows", ANONYMOUS_FIELDS)
    restricted_topic = build_topic(2, 9, SECRET)
    public_topic["post_stream"]["posts"].append(restricted_topic["post_stream"]["posts"][1])
    forum.import_(write_json_lines(tmp_path / "old.jsonl", public_topic))
    sources = [site_path, write_json_lines(tmp_path / "new.jsonl", restricted_topic)]
    forum.import_(*(sources if is_site_file_first else reversed(sources)))
    assert_only_public_topic(forum)


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ({"errors": ["You need to be logged in."]}, "does not list categories"),
        ({"categories": [PUBLIC, {"id": 9}]}, "lacks 'read_restricted'"),
        ({"categories": [PUBLIC | {"read_restricted": "maybe"}]}, "invalid category"),
    ],
)
def test_invalid_site_file_is_an_error(forum, topics_path, document, expected_message):
    write_json_lines(topics_path.with_name("site.json"), document)
    with pytest.raises(ThreadwiseError, match=rf"site\.json: .*{expected_message}"):
        forum.import_(topics_path)
