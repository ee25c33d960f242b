"""Full and quick syncs with a Discourse site."""

import gzip
import json
import re
import time
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.connector_helpers import (
    advance_clock,
    build_expert,
    interrupt_after,
    list_accepted_flags,
    list_answer_bodies,
    list_thread_ids,
    read_contents,
    read_directory_bytes,
    sync_new_forum,
)
from tests.support.fake_discourse import (
    FORBIDDEN,
    NOT_FOUND,
    SMALL_ACTION_POST,
    WHISPER_POST,
    FakeDiscourse,
)
from tests.support.fake_server import (
    CONNECTION_RESET,
)
from threadwise import Answer, Forum, Member, Thread, ThreadwiseError
from threadwise.store import changes, mutations, purging


def populate_site(site, topic_count=6, reply_count=3):
    site.max_topics_per_page = 4
    for topic_index in range(topic_count):
        created_at = 1.6e9 - 1000 + topic_index
        topic_id = site.create_topic(f"Question {topic_index}", created_at=created_at)
        for reply_index in range(reply_count):
            site.create_post(
                topic_id, f"user{reply_index}", f"Reply {reply_index} to {topic_index}"
            )


def test_first_sync_reads_all_topics_from_listings(site, forum):
    populate_site(site, topic_count=30)
    site.topics[7].update(tags=[{"id": 1, "name": "mesh", "slug": "mesh"}], archived=True)
    site.topics[7]["posts"][2].update(accepted_answer=True, actions_summary=[{"id": 2, "count": 4}])
    result = forum.sync.sync_site(site.url)
    assert (result.added, forum.status()["answers"]) == (30, 90)
    thread = forum.posts.get_thread("7")
    assert (thread.title, thread.tags, thread.closed) == ("Question 6", ["mesh"], True)
    assert thread.url == f"{site.url}/t/7"
    assert list_accepted_flags(forum, 7) == [False, True, False]
    assert [answer.score for answer in thread.answers] == [0, 4, 0]
    assert not site.find_requests("GET /t/")


def test_second_sync_changes_nothing_and_fetches_no_topic(site, forum):
    populate_site(site)
    site.create_post(2, "system", "Closed automatically.", post_type=SMALL_ACTION_POST)
    forum.sync.sync_site(site.url)
    assert len(site.find_requests("GET /t/2.json")) == 1
    revision = changes.get_revision(forum.directory.store)
    assert forum.sync.sync_site().unchanged == 6
    assert changes.get_revision(forum.directory.store) == revision
    assert len(site.find_requests("GET /t/")) == 1


@pytest.mark.parametrize("has_notices", [False, True])
def test_full_sync_detects_changes_without_bump(site, forum, has_notices):
    populate_site(site)
    if has_notices:
        for topic_id in site.topics:
            site.create_post(topic_id, "system", "Pinned.", post_type=SMALL_ACTION_POST)
    site.topics[3]["posts"][1]["accepted_answer"] = True
    forum.sync.sync_site(site.url)
    site.topics[1]["posts"][1]["cooked"] = "<p>Corrected</p>"
    del site.topics[2]["posts"][1]
    site.topics[3]["posts"][1]["accepted_answer"] = False
    site.topics[3]["posts"][2]["accepted_answer"] = True
    site.topics[4].update(title="Renamed", tags=["new"])
    result = forum.sync.sync_site()
    assert (result.updated, result.unchanged, result.answers_removed) == (4, 2, 1)
    assert list_answer_bodies(forum, 1)[0] == "Corrected"
    assert list_accepted_flags(forum, 3) == [False, True, False]
    assert read_contents(forum) == sync_new_forum(site.url)


@pytest.mark.parametrize("status", [403, 404, 410])
def test_deleted_topics_are_removed_and_counted(site, forum, status):
    populate_site(site)
    forum.sync.sync_site(site.url)
    site.delete_topic(2, status)
    result = forum.sync.sync_site()
    assert (result.removed, result.answers_removed) == (1, 3)
    assert result.left_out == {"deleted or inaccessible topics": 1}
    assert list_thread_ids(forum) == [1, 3, 4, 5, 6]


def test_listed_posts_of_inaccessible_topic_are_excluded(site, forum):
    populate_site(site)
    site.muted_topic_ids = {2}
    site.inject_faults("/t/2.json", NOT_FOUND)
    assert forum.sync.sync_site(site.url).left_out == {"deleted or inaccessible topics": 1}
    assert list_thread_ids(forum) == [1, 3, 4, 5, 6]


@pytest.mark.parametrize("quick", [False, True])
def test_moved_post_is_stored_only_in_new_topic(site, forum, quick):
    populate_site(site)
    forum.sync.sync_site(site.url)
    new_id = site.create_topic("Split off", created_at=time.time())
    site.move_post(site.topics[1]["posts"][1], new_id)
    forum.sync.sync_site(quick=quick)
    assert list_answer_bodies(forum, new_id) == ["Reply 0 to 0"]
    assert list_answer_bodies(forum, 1) == ["Reply 1 to 0", "Reply 2 to 0"]
    assert read_contents(forum) == sync_new_forum(site.url)


def test_long_and_muted_topics_are_read_completely(site, forum):
    populate_site(site, topic_count=2, reply_count=64)
    site.muted_topic_ids = {2}
    forum.sync.sync_site(site.url)
    assert len(list_answer_bodies(forum, 1)) == len(list_answer_bodies(forum, 2)) == 64
    assert len(site.find_requests("/t/2/posts.json")) == 3


def test_legacy_feed_is_paged_across_empty_windows(site, forum):
    populate_site(site, reply_count=10)
    private_id = site.create_topic("Private", archetype="private_message", category_id=None)
    for _ in range(130):
        site.create_post(private_id, "ann", "Between us")
    site.create_post(site.create_topic("Newest"), "bob", "Reply")
    expected = sync_new_forum(site.url)
    site.has_legacy_feed = True
    forum.sync.sync_site(site.url)
    assert read_contents(forum) == expected
    assert not site.find_requests("GET /t/")


def test_forbidden_feed_is_replaced_by_topic_requests(site, forum):
    populate_site(site)
    site.inject_faults("GET /posts.json", FORBIDDEN)
    forum.sync.sync_site(site.url)
    assert read_contents(forum) == sync_new_forum(site.url)


def test_quick_sync_reads_active_topics_after_pinned_ones(site, forum):
    populate_site(site)
    site.topics[1]["pinned"] = True
    forum.sync.sync_site(site.url, quick=True)
    assert len(list_thread_ids(forum)) == 6
    site.create_post(2, "bob", "Fresh", created_at=time.time())
    site.received_requests.clear()
    assert forum.sync.sync_site(quick=True).updated == 1
    assert list_answer_bodies(forum, 2)[-1] == "Fresh"
    assert {request.path for request in site.received_requests} == {
        "/site.json",
        "/latest.json",
        "/posts.json",
        "/t/2.json",
    }


def test_scheduled_sync_is_quick_until_full_sync_is_due(site, forum, monkeypatch):
    populate_site(site)
    assert forum.sync.run_scheduled_sync() is None
    forum.sync.sync_site(site.url)
    site.delete_topic(1)
    assert forum.sync.run_scheduled_sync().removed == 0
    advance_clock(monkeypatch, 3700)
    assert forum.sync.run_scheduled_sync().removed == 1


def test_scheduled_sync_completes_pending_purge_of_unconnected_forum(forum):
    store = forum.directory.create_store()
    mutations.save_records(store, [Thread(id="1", title="Removed", created=1.0)])
    mutations.remove_thread(store, "1")
    assert purging.get_pending_purge(store) is not None
    assert forum.sync.run_scheduled_sync() is None
    assert purging.get_pending_purge(store) is None


def test_revoked_key_does_not_remove_threads(site, forum):
    populate_site(site)
    forum.sync.sync_site(site.url)
    site.muted_topic_ids = {2}

    def revoke_key():
        site.overrides["GET"] = FORBIDDEN
        return FORBIDDEN

    site.inject_faults("/t/2.json", revoke_key)
    with pytest.raises(ThreadwiseError, match="DISCOURSE_API_KEY"):
        forum.sync.sync_site()
    assert len(list_thread_ids(forum)) == 6


@pytest.mark.parametrize(
    "faults", [[(500, "Oops")] * 6, [(422, {})], [(200, {"id": 3, "post_stream": None})]]
)
def test_failed_topic_is_retried_and_blocks_no_other(site, forum, faults):
    populate_site(site)
    site.muted_topic_ids = {2, 3}
    site.inject_faults("/t/3.json", *faults)
    assert forum.sync.sync_site(site.url).failed == 1
    assert list_thread_ids(forum) == [1, 2, 4, 5, 6]
    assert forum.sync.sync_site(quick=True).added == 1


def test_sync_keeps_labels_and_manually_added_threads(site, forum):
    populate_site(site)
    forum.sync.sync_site(site.url)
    mutations.save_records(
        forum.directory.store,
        [Thread(id="900", title="By hand", created=1.0, category="elsewhere")],
    )
    forum.directory.store.connection.execute(
        "UPDATE answers SET label = 'false' WHERE thread = '1'"
    )
    forum.sync.sync_site()
    assert 900 in list_thread_ids(forum)
    assert {answer.label for answer in forum.posts.get_thread("1").answers} == {"false"}


def test_sync_does_not_restore_erased_member(site, forum):
    populate_site(site)
    forum.sync.sync_site(site.url)
    forum.erasure.erase_member(forum.members.resolve_member("user1"))
    forum.sync.sync_site()
    assert list_answer_bodies(forum, 1) == ["Reply 0 to 0", "Reply 2 to 0"]
    assert b"user1" not in read_directory_bytes(forum)


def test_different_site_is_refused(site, forum):
    populate_site(site)
    forum.sync.sync_site(site.url)
    with (
        FakeDiscourse() as other_site,
        pytest.raises(ThreadwiseError, match=re.escape(site.url.removeprefix("http://"))),
    ):
        forum.sync.sync_site(other_site.url)
    assert forum.sync.get_connection().address == site.url


def test_moved_option_accepts_same_site_and_rejects_another(site, forum):
    populate_site(site)
    forum.sync.sync_site(site.url)
    with FakeDiscourse() as moved_site, FakeDiscourse() as other_site:
        populate_site(moved_site)
        moved_site.delete_topic(6)
        assert forum.sync.sync_site(moved_site.url, moved=True).removed == 1
        assert read_contents(forum) == sync_new_forum(moved_site.url)
        other_site.create_topic("Something else", "zed", created_at=1.7e9)
        with pytest.raises(ThreadwiseError, match="Something else"):
            forum.sync.sync_site(other_site.url, moved=True)
    assert forum.posts.get_thread("1").title == "Question 0"


def move_last_reply(site, topic):
    if len(topic["posts"]) > 1:
        site.move_post(topic["posts"][-1], max(site.topics))


TOPIC_CHANGES = {
    "edit": lambda site, topic: topic["posts"][-1].update(cooked="<p>Edited</p>"),
    "hide": lambda site, topic: topic["posts"][-1].update(hidden=True),
    "accept": lambda site, topic: topic["posts"][-1].update(accepted_answer=True),
    "reply": lambda site, topic: site.create_post(topic["id"], "late", "Late reply"),
    "whisper": lambda site, topic: site.create_post(
        topic["id"], "mod", "Psst", post_type=WHISPER_POST
    ),
    "move": move_last_reply,
    "restrict": lambda site, topic: topic.update(category_id=3 - topic["category_id"]),
    "unlist": lambda site, topic: topic.update(visible=not topic["visible"]),
    "delete": lambda site, topic: site.delete_topic(topic["id"]),
}


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.sampled_from(list(TOPIC_CHANGES)), st.integers(0, 9), st.integers(0, 12)),
        max_size=5,
    )
)
def test_interrupted_syncs_converge_to_single_sync(tmp_path_factory, steps):
    with FakeDiscourse() as site, Forum(tmp_path_factory.mktemp("forum")) as forum:
        populate_site(site, topic_count=7, reply_count=9)
        for change, index, interrupt_count in steps:
            with suppress(KeyboardInterrupt):
                forum.sync.sync_site(site.url, progress=interrupt_after(interrupt_count))
            TOPIC_CHANGES[change](site, list(site.topics.values())[index % len(site.topics)])
        site.inject_faults("/posts.json", CONNECTION_RESET)
        forum.sync.sync_site(site.url)
        assert read_contents(forum) == sync_new_forum(site.url)


def test_quick_sync_completes_interrupted_first_sync(site, forum):
    populate_site(site)
    with pytest.raises(KeyboardInterrupt):
        forum.sync.sync_site(site.url, progress=interrupt_after(2))
    assert len(list_thread_ids(forum)) == 2
    forum.sync.sync_site(quick=True)
    assert read_contents(forum) == sync_new_forum(site.url)


@pytest.mark.slow
def test_real_forum_sync_equals_file_import(site, forum, data, tmp_path):
    path = data / "discourse" / "urho3d-topics.jsonl.gz"
    site.create_category(10, "support")
    with gzip.open(path) as lines:
        for line in lines:
            site.load_topic(json.loads(line))
    # This avoids one fsync per topic.
    forum.directory.create_store().connection.execute("PRAGMA synchronous = OFF")
    result = forum.sync.sync_site(site.url)
    with Forum(tmp_path / "imported") as imported:
        imported.import_(path)
        expected = repr(read_contents(imported))
    actual = repr(read_contents(forum)).replace(site.url, "https://discourse.urho3d.io")
    is_equal = actual == expected  # pytest would take minutes to show a diff of this size.
    assert is_equal
    assert (result.added, forum.status()["answers"]) == (3011, 15006)
    assert sum(request.path != "/site.json" for request in site.received_requests) == 423


def validate_request(request, specified_paths):
    """Validate `request` against the OpenAPI document, and return what that does not cover."""
    template = re.sub(r"\d+", "{id}", request.path)
    template = re.sub(r"(?<=/u/)\w+", "{username}", template)
    template = re.sub(r"(?<=/groups/)\w+", "{name}", template)
    operation = specified_paths.get(template, {}).get(request.method.lower())
    if not operation:
        return {template}
    parameters = {parameter["name"]: parameter for parameter in operation.get("parameters", [])}
    for name, parameter in parameters.items():
        assert parameter["in"] != "header" or name.lower() in request.headers
    media_types = operation.get("requestBody", {}).get("content", {})
    schema = media_types.get("application/json", {}).get("schema", {})
    field_names = schema.get("properties", {}).keys()
    body = request.json if request.body else {}
    if body:
        jsonschema.validate({name: body[name] for name in body.keys() & field_names}, schema)
    undocumented_names = {*request.query, *body} - {*parameters, *field_names}
    return {f"{template} {name}" for name in undocumented_names}


def test_requests_match_openapi_document(site, forum, data):
    specified_paths = json.loads((data / "discourse" / "openapi.json").read_text())["paths"]
    populate_site(site, topic_count=2, reply_count=60)
    site.muted_topic_ids = {2}
    site.has_lazy_categories = True
    site.create_topic("For staff", category_id=2)
    forum.sync.sync_site(site.url)
    expert = build_expert("1", "ann")
    with forum.sync.open_synchronizer(forum.sync.get_connection()) as synchronizer:
        connector = synchronizer.connector
        list(connector.run_diagnostics("message"))
        connector.can_notify("message", expert)
        connector.fetch_allowed_recipient_ids("assign")
        for method in connector.methods:
            connector.send_request(method, forum.posts.get_thread("1"), [expert])
    undocumented_usages = set()
    for request in site.received_requests:
        undocumented_usages |= validate_request(request, specified_paths)
    # These follow Discourse's source alone.
    assert undocumented_usages == {
        "/assign/suggestions.json",
        "/groups/{name}/members.json limit",
        "/assign/assign.json",
        "/categories.json page",
        "/categories/find.json",
        "/session/current.json",
        "/session/scopes.json",
        "/latest.json page",
        "/posts.json whisper",
    }


def test_moved_site_keeps_rate_limit_and_restricted_categories(site, forum):
    topic_id = site.create_topic("For staff", category_id=2)
    forum.sync.sync_site(site.url, restricted=["staff"], per_minute=20)
    with FakeDiscourse() as moved_site:
        moved_site.topics = site.topics
        moved_site.users = site.users
        assert forum.sync.sync_site(moved_site.url, moved=True).removed == 0
    assert forum.posts.get_thread(str(topic_id)).title == "For staff"
    assert forum.sync.get_connection().per_minute == 20


def test_sync_keeps_bot_flag_and_manual_answer_is_refused(site, forum):
    topic_id = site.create_topic("Why?")
    site.create_post(topic_id, "autoreply", "We will look into it.")
    forum.sync.sync_site(site.url)
    forum.members.save_member(
        Member(id=forum.members.resolve_member("autoreply"), name="autoreply", bot=True)
    )
    forum.posts.add_thread(Thread(id="mine", title="Added by hand", url=f"{site.url}/t/another/77"))
    with pytest.raises(ThreadwiseError, match="next sync would remove"):
        forum.posts.add_answer(str(topic_id), Answer(body="Added by hand"))
    site.create_post(topic_id, "autoreply", "Still looking.")
    forum.sync.sync_site()
    assert set(forum.assignments.list_unanswered_ids()) == {"mine", str(topic_id)}
