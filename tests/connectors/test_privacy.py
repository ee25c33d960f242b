"""Private, hidden and restricted content stays out of a synced forum."""

import json
import time

import pytest

from tests.support.connector_helpers import (
    list_answer_bodies,
    list_thread_ids,
    read_contents,
    read_directory_bytes,
    sync_new_forum,
)
from tests.support.fake_discourse import (
    SMALL_ACTION_POST,
    WHISPER_POST,
)
from threadwise import ThreadwiseError
from threadwise.connectors import discourse

SECRET = "the launch code is xyzzy"


@pytest.mark.parametrize("has_legacy_feed", [False, True])
@pytest.mark.parametrize("has_lazy_categories", [False, True])
def test_private_content_is_excluded_with_admin_key(
    site, forum, has_legacy_feed, has_lazy_categories
):
    site.has_legacy_feed = has_legacy_feed
    site.has_lazy_categories = has_lazy_categories
    site.create_category(3, "under-staff", parent_category_id=2)
    public_id = site.create_topic("Public")
    site.create_post(public_id, "bob", "A fine answer")
    site.create_post(public_id, "mallory", SECRET, post_type=WHISPER_POST)
    site.create_post(public_id, "mallory", SECRET, hidden=True)
    site.create_post(public_id, "mallory", SECRET, deleted_at="2020-09-14T00:00:00Z")
    site.create_post(public_id, "mallory", SECRET, user_deleted=True)
    site.create_topic(SECRET, "mallory", archetype="private_message", category_id=None)
    site.create_topic(SECRET, "mallory", category_id=2)
    site.create_topic(SECRET, "mallory", category_id=3)
    site.create_topic(SECRET, "mallory", visible=False)
    site.topics[site.create_topic(SECRET, "mallory")]["posts"][0]["hidden"] = True
    result = forum.sync.sync_site(site.url)
    assert (list_thread_ids(forum), list_answer_bodies(forum, public_id)) == (
        [public_id],
        ["A fine answer"],
    )
    assert b"xyzzy" not in read_directory_bytes(forum)
    assert b"mallory" not in read_directory_bytes(forum)
    assert result.left_out == {
        "whispers": 1,
        "hidden or deleted posts": 3,
        "topics in restricted categories": 2,
        "unlisted topics": 1,
        "topics whose first post is hidden": 1,
    }


@pytest.mark.parametrize("has_key", [False, True])
@pytest.mark.parametrize(
    "change",
    [{"category_id": 2}, {"archetype": "private_message", "category_id": None}, {"visible": False}],
)
def test_topic_that_became_private_is_removed(site, forum, monkeypatch, change, has_key):
    if not has_key:
        monkeypatch.delenv(discourse.API_KEY_VARIABLE)
    site.create_topic("Stays")
    site.create_post(site.create_topic("Goes"), "mallory", SECRET)
    forum.sync.sync_site(site.url)
    site.topics[2].update(change)
    assert forum.sync.sync_site().removed == 1
    assert read_contents(forum) == sync_new_forum(site.url)
    forum.close()
    assert b"xyzzy" not in read_directory_bytes(forum)


@pytest.mark.parametrize("has_key", [False, True])
def test_quick_sync_removes_category_that_became_private(site, forum, monkeypatch, has_key):
    if not has_key:
        monkeypatch.delenv(discourse.API_KEY_VARIABLE)
    site.create_category(3, "beta")
    site.create_topic("Stays")
    site.create_post(
        site.create_topic("Goes", category_id=3), "system", "Closed.", post_type=SMALL_ACTION_POST
    )
    forum.sync.sync_site(site.url)
    site.categories[3]["read_restricted"] = True
    assert forum.sync.sync_site(quick=True).removed == 1
    site.categories[3]["read_restricted"] = False
    assert forum.sync.sync_site().added == 1


def test_restricted_category_is_stored_only_while_included(site, forum, monkeypatch):
    site.create_topic("For staff", category_id=2)
    assert forum.sync.sync_site(site.url, restricted=["staff"]).added == 1
    assert forum.sync.sync_site().unchanged == 1
    with (
        monkeypatch.context() as patch_context,
        pytest.raises(ThreadwiseError, match="DISCOURSE_API_KEY"),
    ):
        patch_context.delenv(discourse.API_KEY_VARIABLE)
        forum.sync.sync_site()
    assert forum.sync.sync_site(restricted=[], quick=True).removed == 1


@pytest.mark.parametrize(
    "quote",
    [
        f'<aside class="quote" data-username="mallory" data-topic="1">mallory: {SECRET}</aside>',
        f"<blockquote><p>{SECRET}</p></blockquote>",
        f"<p>[quote=“mallory”]Well, [QUOTE]nested[/QUOTE] {SECRET}[/quote]</p>",
    ],
)
def test_quotes_of_hidden_post_are_removed(site, forum, quote):
    topic_id = site.create_topic("Public")
    site.create_post(topic_id, "mallory", SECRET, hidden=True)
    site.create_post(topic_id, "bob", "", cooked=f"{quote}<p>Do not post that.</p>")
    forum.sync.sync_site(site.url)
    assert list_answer_bodies(forum, topic_id) == ["Do not post that."]


def test_question_keeps_blockquote_and_drops_topic_preview(site, forum):
    preview = (
        '<aside class="quote" data-post="1" data-topic="9">'
        f"<blockquote>{SECRET}</blockquote></aside>"
    )
    site.topics[site.create_topic("Public")]["posts"][0]["cooked"] = (
        f"<blockquote>Segfault at 0</blockquote>{preview}"
    )
    forum.sync.sync_site(site.url)
    assert forum.posts.get_thread("1").body == "Segfault at 0"


def test_stale_listing_does_not_restore_topic_removed_by_event(site, forum):
    site.create_topic("Goes")
    forum.sync.sync_site(site.url)
    stale_response = site.build_response(site.find_requests("GET /posts.json")[0])

    def process_event_during_request():
        site.topics[1]["category_id"] = 2
        with forum.sync.open_synchronizer(forum.sync.get_connection()) as synchronizer:
            synchronizer.refresh_thread("1")
        return stale_response

    site.inject_faults("GET /posts.json", process_event_during_request)
    forum.sync.sync_site()
    assert list_thread_ids(forum) == []


def test_hidden_github_comments_and_their_quotes_are_excluded(repository, forum):
    number = repository.create_discussion("Public")
    hidden_comment = repository.create_comment(number, "mallory", SECRET, isMinimized=True)
    repository.create_comment(
        number, "bob", f"<blockquote>{SECRET}</blockquote>No.", parent=hidden_comment
    )
    repository.create_comment(
        number, "eve", f'Nor I.<div class="email-hidden-reply">{SECRET}</div>', time.time()
    )
    forum.sync.sync_site(repository.repository_url, service="github")
    assert list_answer_bodies(forum, number) == ["No.", "Nor I."]
    assert b"xyzzy" not in read_directory_bytes(forum)


def test_saved_topics_in_subcategory_of_restricted_category_are_excluded(site, forum, tmp_path):
    site.create_category(3, "below staff", parent_category_id=2)
    topic_ids = [site.create_topic("Public"), site.create_topic("Secret", category_id=3)]
    path = tmp_path / "topics.jsonl"
    path.write_text("\n".join(json.dumps(site.export_topic(topic_id)) for topic_id in topic_ids))
    assert forum.import_(path).questions == 2  # fetched anonymously, so they were public
    (tmp_path / "site.json").write_text(json.dumps({"categories": list(site.categories.values())}))
    assert forum.import_(path).notes == ["1 threads lost posts that are now deleted or private."]
    assert [line["title"] for line in forum.exports.iterate_lines()] == ["Public"]


def test_old_file_does_not_restore_posts_that_sync_removed(site, forum, tmp_path):
    public_id = site.create_topic("Public")
    restricted_id = site.create_topic("Restricted later")
    flagged_post = site.create_post(public_id, "bob", "Rude")
    path = tmp_path / "old.jsonl"
    path.write_text("\n".join(json.dumps(site.export_topic(topic_id)) for topic_id in site.topics))
    flagged_post["hidden"] = True
    site.topics[restricted_id]["category_id"] = 2
    forum.sync.sync_site(site.url)
    forum.import_(path)
    assert list_thread_ids(forum) == [public_id]
    assert list_answer_bodies(forum, public_id) == []
