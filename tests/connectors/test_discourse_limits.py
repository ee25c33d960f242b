"""Syncing where the Discourse API omits, truncates or caches data."""

import json
import time

import pytest

from tests.support.connector_helpers import (
    WEBHOOK_SECRET,
    advance_clock,
    interrupt_after,
    list_answer_bodies,
    list_thread_ids,
    read_contents,
    read_directory_bytes,
    sign_event,
    sync_new_forum,
)
from tests.support.fake_discourse import FORBIDDEN, NOT_FOUND, STAFF_COLOUR_POST
from tests.support.fake_server import PROXY_DENIAL, PROXY_LOGIN_PAGE
from threadwise import Forum, ThreadwiseError
from threadwise.connectors import discourse
from threadwise.connectors.discourse import categories
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS


def add_topics(site, topic_count):
    for index in range(topic_count):
        created = 1.6e9 + index * HOUR_SECONDS
        topic_id = site.create_topic(f"Question {index}", created_at=created)
        site.create_post(topic_id, "bob", "Reply", created_at=created + 60)


def add_category_tree(site, parent_count, child_count):
    """Add nested categories with one topic each, and return their ids."""
    category_ids = []
    for parent_id in range(100, 100 + parent_count):
        site.create_category(parent_id, f"parent-{parent_id}")
        category_ids.append(parent_id)
    for child_id in range(1000, 1000 + child_count):
        site.create_category(
            child_id, f"child-{child_id}", parent_category_id=category_ids[parent_count - 1]
        )
        category_ids.append(child_id)
    site.create_category(2000, "grandchild", parent_category_id=category_ids[-1])
    category_ids.append(2000)
    for category_id in category_ids:
        site.create_topic(f"In category {category_id}", category_id=category_id)
    return category_ids


@pytest.fixture
def send_event(forum, monkeypatch):
    monkeypatch.setenv("DISCOURSE_WEBHOOK_SECRET", WEBHOOK_SECRET)

    def send_signed_event(event_type, payload):
        headers, body = sign_event("discourse", {event_type: payload})
        headers["X-Discourse-Event-Type"] = event_type
        is_queued = forum.sync.receive_event("discourse", headers, body)
        forum.sync.process_events()
        return is_queued

    return send_signed_event


@pytest.mark.parametrize("has_legacy_feed", [False, True])
def test_sync_reads_posts_with_staff_colour(site, forum, has_legacy_feed):
    site.has_legacy_feed = has_legacy_feed
    answered_id = site.create_topic("Answered by staff")
    site.create_post(
        answered_id, "mod", "Solution", post_type=STAFF_COLOUR_POST, accepted_answer=True
    )
    site.create_post(
        answered_id, "mod", "Closed", post_type=STAFF_COLOUR_POST, action_code="closed.enabled"
    )
    staff_topic_id = site.create_topic("Asked by staff", "mod")
    site.topics[staff_topic_id]["posts"][0]["post_type"] = STAFF_COLOUR_POST
    site.create_post(staff_topic_id, "bob", "Reply")
    forum.sync.sync_site(site.url)
    [solution] = forum.posts.get_thread(str(answered_id)).answers
    assert (solution.body, solution.accepted) == ("Solution", True)
    assert list_answer_bodies(forum, staff_topic_id) == ["Reply"]


@pytest.mark.parametrize(
    ("change", "expected"), [({"cooked": "<p>Redacted</p>"}, ["Redacted"]), ({"hidden": True}, [])]
)
def test_full_sync_detects_change_to_post_that_feed_omits(site, forum, change, expected):
    topic_id = site.create_topic("Question")
    post = site.create_post(topic_id, "mod", "The password is xyzzy", post_type=STAFF_COLOUR_POST)
    forum.sync.sync_site(site.url)
    post.update(change)
    forum.sync.sync_site()
    assert list_answer_bodies(forum, topic_id) == expected
    assert b"xyzzy" not in read_directory_bytes(forum)


@pytest.mark.parametrize("has_legacy_feed", [False, True])
def test_quick_sync_finds_muted_topics_across_feed_pages(site, forum, has_legacy_feed):
    site.has_legacy_feed = has_legacy_feed
    add_topics(site, 60)
    forum.sync.sync_site(site.url)
    site.muted_topic_ids = {1}
    site.create_post(1, "eve", "New reply", created_at=time.time())
    for index in range(30):
        topic_id = site.create_topic(f"Muted {index}", created_at=time.time())
        site.create_post(topic_id, "bob", "Reply", created_at=time.time())
        site.muted_topic_ids.add(topic_id)
    site.received_requests.clear()
    result = forum.sync.sync_site(quick=True)
    assert (result.added, result.updated) == (30, 1)
    assert len(site.find_requests("GET /posts.json")) == 2


def test_quick_sync_becomes_full_after_a_day(site, forum, monkeypatch):
    add_topics(site, 2)
    forum.sync.sync_site(site.url)
    site.delete_topic(1)
    advance_clock(monkeypatch, DAY_SECONDS - HOUR_SECONDS)
    assert forum.sync.sync_site(quick=True).removed == 0
    advance_clock(monkeypatch, 2 * HOUR_SECONDS)
    assert forum.sync.sync_site(quick=True).removed == 1


@pytest.mark.parametrize(("topic_count", "topic_request_count"), [(20, 0), (30, 6)])
def test_full_sync_reads_topics_beyond_maximum_list_page(
    site, forum, topic_count, topic_request_count
):
    add_topics(site, topic_count)
    site.topics[3]["pinned"] = topic_count == 20
    expected = sync_new_forum(site.url)
    site.max_topics_per_page = 4
    site.max_list_page = 2
    forum.sync.sync_site(site.url)
    assert read_contents(forum) == expected
    assert len(site.find_requests("GET /t/")) == topic_request_count


def test_quick_sync_reads_topics_beyond_maximum_list_page(site, forum):
    site.max_topics_per_page = 2
    site.max_list_page = 1
    forum.sync.sync_site(site.url)
    for index in range(7):
        site.create_topic(f"Question {index}", created_at=time.time())
    assert forum.sync.sync_site(quick=True).added == 7


def test_full_sync_stores_topics_before_listing_every_page(site, forum):
    site.max_topics_per_page = 4
    add_topics(site, 40)
    with pytest.raises(KeyboardInterrupt):
        forum.sync.sync_site(site.url, progress=interrupt_after(3))
    assert list_thread_ids(forum) == [38, 39, 40]
    assert len(site.find_requests("/latest.json")) == 1


def test_reviewable_event_removes_hidden_post(site, forum, send_event):
    topic_id = site.create_topic("Question")
    post = site.create_post(topic_id, "spammer", "xyzzy")
    forum.sync.sync_site(site.url)
    post["hidden"] = True
    assert send_event(
        "reviewable", {"id": 99, "type": "ReviewableFlaggedPost", "topic_id": topic_id}
    )
    assert list_answer_bodies(forum, topic_id) == []
    assert b"xyzzy" not in read_directory_bytes(forum)
    assert not send_event("reviewable", {"id": topic_id, "type": "ReviewableUser"})


def test_reviewable_event_is_rechecked_once(site, forum, send_event, monkeypatch):
    topic_id = site.create_topic("Question")
    post = site.create_post(topic_id, "spammer", "Spam")
    forum.sync.sync_site(site.url)
    send_event("reviewable", {"id": 99, "topic_id": topic_id})
    send_event("topic", {"id": topic_id})
    post["hidden"] = True
    forum.sync.process_events()
    assert list_answer_bodies(forum, topic_id) == ["Spam"]
    for _ in range(2):
        advance_clock(monkeypatch, discourse.RECHECK_DELAY_SECONDS)
        forum.sync.process_events()
    assert list_answer_bodies(forum, topic_id) == []
    assert len(site.find_requests("GET /t/")) == 3


def test_anonymous_reads_bypass_site_cache(site, forum, send_event, monkeypatch):
    monkeypatch.delenv(discourse.API_KEY_VARIABLE)
    site.anonymous_cache = {}
    topic_id = site.create_topic("Question")
    post = site.create_post(topic_id, "bob", "Original")
    forum.sync.sync_site(site.url)
    send_event("post", post)
    post["cooked"] = "<p>Redacted</p>"
    send_event("post", post)
    assert list_answer_bodies(forum, topic_id) == ["Redacted"]
    forum.sync.sync_site()
    assert list_answer_bodies(forum, topic_id) == ["Redacted"]


def test_anonymous_event_is_rechecked_after_stale_response(site, forum, send_event, monkeypatch):
    monkeypatch.delenv(discourse.API_KEY_VARIABLE)
    topic_id = site.create_topic("Question")
    forum.sync.sync_site(site.url)
    stale_body = json.dumps(site.export_topic(topic_id))
    site.inject_faults("GET /t/", (200, stale_body))
    send_event("post", site.create_post(topic_id, "bob", "Reply"))
    assert list_answer_bodies(forum, topic_id) == []
    advance_clock(monkeypatch, discourse.RECHECK_DELAY_SECONDS)
    forum.sync.process_events()
    assert list_answer_bodies(forum, topic_id) == ["Reply"]


@pytest.fixture
def mega_topic_id(site):
    site.mega_topic_post_count = 50
    topic_id = site.create_topic("Long topic")
    for index in range(90):
        site.create_post(topic_id, "bob", f"Reply {index}")
    del site.topics[topic_id]["posts"][15:45]
    site.muted_topic_ids = {topic_id}  # forces a request for the topic itself
    return topic_id


def test_topic_without_post_id_stream_is_read_completely(site, forum, mega_topic_id):
    forum.sync.sync_site(site.url)
    assert list_answer_bodies(forum, mega_topic_id) == [
        f"Reply {index}" for index in [*range(14), *range(44, 90)]
    ]


def test_truncated_mega_topic_keeps_stored_posts(site, forum, mega_topic_id):
    forum.sync.sync_site(site.url)
    site.inject_faults("post_number", *[(200, {"post_stream": {"posts": []}})] * 2)
    assert forum.sync.sync_site().failed == 1
    assert len(list_answer_bodies(forum, mega_topic_id)) == 60


@pytest.mark.parametrize("is_anonymous", [False, True])
def test_lazy_categories_can_be_selected_by_name(site, forum, monkeypatch, is_anonymous):
    if is_anonymous:
        monkeypatch.delenv(discourse.API_KEY_VARIABLE)
    site.has_lazy_categories = True
    category_ids = add_category_tree(site, parent_count=25, child_count=25)
    forum.sync.sync_site(site.url)
    settings = forum.notifications.update_settings(
        on=[site.categories[category_id]["name"] for category_id in category_ids]
    )
    assert set(settings.categories) == set(map(str, category_ids))
    with pytest.raises(ThreadwiseError, match="No category"):
        forum.notifications.update_settings(on=["staff"])


def test_idle_sync_fetches_lazy_categories_in_batches(site, forum, monkeypatch):
    monkeypatch.setattr(categories, "MAX_IDS_PER_REQUEST", 20)
    site.has_lazy_categories = True
    category_ids = add_category_tree(site, parent_count=25, child_count=14)
    assert forum.sync.sync_site(site.url).added == len(category_ids) == 40
    site.received_requests.clear()
    forum.sync.sync_site(quick=True)
    assert len(site.find_requests("/categories/find.json")) == 2
    assert len(site.received_requests) == 6
    site.categories[124]["read_restricted"] = True  # the ancestor of 15 other categories
    assert forum.sync.sync_site(quick=True).removed == 16


def test_failed_category_batch_does_not_remove_threads(site, forum):
    site.has_lazy_categories = True
    add_category_tree(site, parent_count=2, child_count=2)
    forum.sync.sync_site(site.url)
    site.inject_faults("/categories/find.json", NOT_FOUND)
    assert forum.sync.sync_site(quick=True).removed == 0


@pytest.mark.parametrize("path", ["/site.json", "/latest.json", "/t/1.json"])
def test_long_retry_after_pauses_later_syncs(site, forum, send_event, monkeypatch, path):
    forum.sync.sync_site(site.url)
    site.create_topic("Question", created_at=time.time())
    site.inject_faults(path, (429, "Slow down.", {"Retry-After": 18000}))
    with pytest.raises(ThreadwiseError, match="18000 s"):
        forum.sync.sync_site(quick=True)
    assert site.received_requests[-1].path == path
    site.received_requests.clear()
    with Forum(forum.path) as reopened, pytest.raises(ThreadwiseError, match="rate limit"):
        reopened.sync.sync_site()
    assert forum.sync.run_scheduled_sync() is None
    send_event("topic", {"id": 1})
    assert site.received_requests == []
    advance_clock(monkeypatch, 5 * HOUR_SECONDS)
    forum.sync.process_events()
    assert list_thread_ids(forum) == [1]


@pytest.mark.parametrize("source", ["full sync", "quick sync", "webhook"])
def test_api_redactions_and_deletions_survive_site_updates(site, forum, send_event, source):
    topic_id = site.create_topic("Question", text="xyzzy question")
    redacted_post = site.create_post(topic_id, "bob", "xyzzy redacted")
    deleted_post = site.create_post(topic_id, "eve", "xyzzy deleted")
    deleted_topic_id = site.create_topic("xyzzy topic")
    forum.sync.sync_site(site.url)
    forum.posts.edit_thread(str(topic_id), body="[redacted]")
    forum.posts.edit_answer(str(topic_id), str(redacted_post["id"]), body="[redacted]")
    forum.posts.remove_answer(str(topic_id), str(deleted_post["id"]))
    forum.posts.remove_thread(str(deleted_topic_id))
    for active_id in (topic_id, deleted_topic_id):
        post = site.create_post(active_id, "sam", "New reply", created_at=time.time())
        if source == "webhook":
            send_event("post", post)
    if source != "webhook":
        assert forum.sync.sync_site(quick=source == "quick sync").added == 0
    assert list_thread_ids(forum) == [topic_id]
    assert list_answer_bodies(forum, topic_id) == ["[redacted]", "New reply"]
    assert b"xyzzy" not in read_directory_bytes(forum)


@pytest.mark.parametrize("returned_count", [0, 5])
def test_partial_post_batch_keeps_stored_posts(site, forum, returned_count):
    topic_id = site.create_topic("Long topic")
    posts = [site.create_post(topic_id, "bob", f"Reply {index}") for index in range(30)]
    site.muted_topic_ids = {topic_id}
    forum.sync.sync_site(site.url)
    partial_stream = {"posts": posts[19:][:returned_count]}
    site.overrides[f"/t/{topic_id}/posts.json"] = (200, {"post_stream": partial_stream})
    result = forum.sync.sync_site()
    assert (result.failed, result.answers_removed) == (1, 0)
    assert len(list_answer_bodies(forum, topic_id)) == 30


@pytest.mark.parametrize(
    "response",
    [
        PROXY_DENIAL,
        PROXY_LOGIN_PAGE,
        (403, {"message": "Forbidden"}),
        (404, "<html>No such route</html>"),
        (302, "", {"Location": "https://login.invalid/"}),
        FORBIDDEN,  # The key may list topics, but its scopes exclude reading them.
    ],
)
def test_blocked_topic_urls_do_not_remove_threads(site, forum, response):
    add_topics(site, 3)
    site.muted_topic_ids = {1, 2}
    forum.sync.sync_site(site.url)
    [answer] = forum.posts.get_thread("1").answers
    forum.posts.edit_answer("1", answer.id, label="true")
    expected = read_contents(forum)
    site.overrides["GET /t/"] = response
    result = forum.sync.sync_site()
    assert (result.failed, result.removed) == (2, 0)
    assert read_contents(forum) == expected


@pytest.mark.parametrize("response", [PROXY_DENIAL, (404, "<html>No route</html>"), FORBIDDEN])
def test_blocked_category_urls_do_not_remove_threads(site, forum, response):
    site.has_lazy_categories = True
    category_ids = add_category_tree(site, parent_count=2, child_count=2)
    forum.sync.sync_site(site.url)
    site.overrides = {"GET /c/": response, "GET /categories": response}
    with pytest.raises(ThreadwiseError, match=str(response[0])):
        forum.sync.sync_site(quick=True)
    assert len(list_thread_ids(forum)) == len(category_ids)


def test_category_without_visibility_field_does_not_remove_threads(site, forum):
    add_topics(site, 2)
    forum.sync.sync_site(site.url)
    partial_site = {"post_types": {}, "categories": [{"id": 1, "slug": "support"}]}
    site.overrides["/site.json"] = (200, partial_site)
    with pytest.raises(ThreadwiseError, match="read_restricted"):
        forum.sync.sync_site(quick=True)
    assert list_thread_ids(forum) == [1, 2]


@pytest.mark.parametrize("has_permalink", [False, True])
def test_deleted_topic_without_json_error_is_removed(site, forum, has_permalink):
    add_topics(site, 2)
    forum.sync.sync_site(site.url)
    site.has_html_topic_errors = True
    site.delete_topic(1)
    if has_permalink:
        site.overrides["/t/1.json"] = (301, "", {"Location": "https://docs.invalid/faq"})
    assert forum.sync.sync_site().removed == 1
    assert list_thread_ids(forum) == [2]
