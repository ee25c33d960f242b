"""Syncing with GitHub Discussions."""

import gzip
import json
import time

import graphql
import pytest

from tests.support.connector_helpers import (
    advance_clock,
    interrupt_after,
    list_accepted_flags,
    list_answer_bodies,
    list_bot_names,
    list_thread_ids,
    read_contents,
    read_directory_bytes,
    sync_new_forum,
)
from tests.support.fake_github import IDEAS_CATEGORY, SCHEMA, TOKEN
from tests.support.fake_server import (
    CONNECTION_RESET,
)
from threadwise import ThreadwiseError
from threadwise.connectors.github import auth, queries
from threadwise.store import sync_state
from threadwise.timestamps import DAY_SECONDS, parse_timestamp


def populate_repository(repository, discussion_count=4):
    for index in range(discussion_count):
        number = repository.create_discussion(f"Question {index}", created_at=1.6e9 - 1000 + index)
        repository.create_comment(number, "bob", "First", is_accepted=True)
        repository.create_comment(number, "eve", "Second", created_at=1.6e9 + 120)


def sync_repository(forum, repository, **options):
    return forum.sync.sync_site(repository.repository_url, service="github", **options)


def test_discussions_comments_and_replies_are_paginated(repository, forum):
    populate_repository(repository, 27)
    comments = [repository.create_comment(3, "bob", f"Comment {index}") for index in range(135)]
    for index in range(140):
        repository.create_comment(
            3,
            "eve",
            f"Reply {index}",
            parent=comments[120],
            is_accepted=index == 139,
            upvoteCount=index,
        )
    assert sync_repository(forum, repository).added == 27
    assert len(list_answer_bodies(forum, 3)) == 2 + 135 + 140
    [accepted_answer] = [
        answer for answer in forum.posts.get_thread("3").answers if answer.accepted
    ]
    assert (accepted_answer.body, accepted_answer.score) == ("Reply 139", 139)
    assert accepted_answer.accepted_at - accepted_answer.created == 600


def test_deleted_accounts_bots_and_categories_are_mapped(repository, forum):
    repository.create_user("actions", "Bot")
    number = repository.create_discussion("Orphan", login=None, labels=["bug"], locked=True)
    comment = repository.create_comment(number, None, "Comment")
    repository.create_comment(number, None, "Reply", parent=comment, is_accepted=True)
    repository.create_comment(number, "actions", "Thanks for asking")
    repository.create_comment(number, None, "", deletedAt="2020-09-14T00:00:00Z")
    repository.create_comment(
        repository.create_discussion("Idea", category=IDEAS_CATEGORY), "bob", "Nice"
    )
    sync_repository(forum, repository)
    thread = forum.posts.get_thread("1")
    assert (thread.author, thread.tags, thread.closed) == (None, ["bug"], True)
    assert [answer.author for answer in thread.answers] == [None, None, "1"]
    assert list_accepted_flags(forum, number) == [False, True, False]
    assert list_bot_names(forum) == ["actions"]
    assert forum.posts.get_thread("2").answers[0].accepted is None


def test_sync_after_interruption_applies_edits_and_deletions(repository, forum):
    populate_repository(repository, 5)
    with pytest.raises(KeyboardInterrupt):
        sync_repository(forum, repository, progress=interrupt_after(4))
    first, second, third, *_ = repository.discussions.values()
    first["children"][0]["bodyHTML"] = "Corrected"
    second["children"].pop()
    third["answer"] = third["children"][1]
    del repository.discussions[4]
    result = forum.sync.sync_site()
    assert (result.added, result.updated, result.removed) == (1, 3, 1)
    assert result.left_out == {"deleted or transferred discussions": 1}
    assert list_accepted_flags(forum, 3) == [False, True]
    assert read_contents(forum) == sync_new_forum(repository.repository_url, service="github")
    assert TOKEN.encode() not in read_directory_bytes(forum)


def test_quick_sync_stops_at_the_first_old_discussion(repository, forum):
    populate_repository(repository, 30)
    sync_repository(forum, repository)
    repository.create_comment(2, "bob", "Fresh", created_at=time.time())
    repository.received_requests.clear()
    result = forum.sync.sync_site(quick=True)
    assert (result.updated, result.unchanged, len(repository.find_requests("discussions("))) == (
        1,
        0,
        1,
    )


def test_primary_and_secondary_rate_limits_delay_retry(repository, forum, sleep_durations):
    populate_repository(repository)
    exhausted_headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 900}
    repository.inject_faults(
        "discussions(",
        (
            200,
            {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]},
            exhausted_headers,
        ),
        (403, {"message": "You have exceeded a secondary rate limit."}, {"retry-after": 42}),
        (403, {"message": "You have exceeded a secondary rate limit."}),
    )
    assert sync_repository(forum, repository).added == 4
    assert sleep_durations == [pytest.approx(900, abs=5), 42, 60]


def test_failed_query_halves_page_size_and_discards_partial_data(repository, forum):
    populate_repository(repository)
    sync_repository(forum, repository)
    partial_body = repository.build_response(repository.find_requests("discussions(")[0])[1]
    partial_body["data"]["repository"]["discussions"]["nodes"][0]["comments"]["nodes"] = [None]
    partial_body["errors"] = [
        {"type": "RESOURCE_LIMITS_EXCEEDED", "message": "Resource limits exceeded."}
    ]
    repository.received_requests.clear()
    repository.inject_faults(
        "discussions(", (502, "Bad gateway"), (200, partial_body), CONNECTION_RESET
    )
    assert forum.sync.sync_site().unchanged == 4
    requests = repository.find_requests("discussions(")
    assert [request.json["variables"]["first"] for request in requests] == [25, 12, 6, 3, 3]


def test_lost_access_does_not_remove_threads(repository, forum, monkeypatch):
    populate_repository(repository)
    sync_repository(forum, repository)
    repository.settings["hasDiscussionsEnabled"] = False
    with pytest.raises(ThreadwiseError, match="Discussions are disabled"):
        forum.sync.sync_site()
    monkeypatch.setenv(auth.TOKEN_VARIABLE, "expired")
    with pytest.raises(ThreadwiseError, match="401: Bad credentials"):
        forum.sync.sync_site()
    assert len(list_thread_ids(forum)) == 4


def test_private_repository_requires_restricted_option(repository, forum):
    populate_repository(repository)
    repository.settings["isPrivate"] = True
    with pytest.raises(ThreadwiseError, match=r"is private.*--include-restricted '\*'"):
        sync_repository(forum, repository)
    assert not forum.directory.exists
    assert sync_repository(forum, repository, restricted=["*"]).added == 4
    assert forum.sync.sync_site().unchanged == 4


@pytest.mark.parametrize("trigger", ["sync", "event"])
def test_repository_that_became_private_is_removed(repository, forum, trigger):
    populate_repository(repository)
    sync_repository(forum, repository)
    expected = read_contents(forum)
    repository.settings["isPrivate"] = True
    repository.create_discussion("Confidential roadmap", created_at=time.time())
    sync_state.enqueue_events(forum.directory.store, ["5"])
    read_site = forum.sync.run_scheduled_sync if trigger == "sync" else forum.sync.process_events
    with pytest.raises(ThreadwiseError, match=r"is private.*Removed its 4 threads"):
        read_site()
    assert read_contents(forum) == ({}, [])
    assert b"Please help" not in read_directory_bytes(forum)

    del repository.discussions[5]
    repository.settings["isPrivate"] = False
    assert forum.sync.sync_site(quick=True).added == 4
    assert read_contents(forum) == expected


def test_private_repository_synced_by_previous_release_is_kept(repository, forum):
    populate_repository(repository)
    sync_repository(forum, repository)
    forum.directory.store.connection.execute("DELETE FROM connection WHERE name = 'verified'")
    repository.settings["isPrivate"] = True
    with pytest.raises(ThreadwiseError, match="is private"):
        forum.sync.sync_site()
    assert forum.sync.sync_site(restricted=["*"]).unchanged == 4


def test_withdrawing_restricted_option_removes_private_repository(repository, forum):
    populate_repository(repository)
    repository.settings["isPrivate"] = True
    sync_repository(forum, repository, restricted=["*"])
    for restricted in ([], None):
        with pytest.raises(ThreadwiseError, match="is private"):
            forum.sync.sync_site(restricted=restricted)
        assert list_thread_ids(forum) == []


@pytest.mark.parametrize(("restricted", "expected_count"), [([], 0), (["*"], 4)])
def test_public_repository_is_removed_after_missing_for_a_day(
    repository, forum, monkeypatch, restricted, expected_count
):
    def count_threads_after_failed_sync():
        repository.is_visible = False
        with pytest.raises(ThreadwiseError, match="no repository"):
            forum.sync.sync_site()
        return len(list_thread_ids(forum))

    populate_repository(repository)
    sync_repository(forum, repository, restricted=restricted)
    assert count_threads_after_failed_sync() == 4
    repository.is_visible = True
    forum.sync.sync_site()  # A success restarts the period.
    advance_clock(monkeypatch, DAY_SECONDS)
    assert count_threads_after_failed_sync() == 4
    advance_clock(monkeypatch, DAY_SECONDS)
    assert count_threads_after_failed_sync() == expected_count


def test_unresolvable_comment_does_not_remove_stored_answer(repository, forum):
    populate_repository(repository)
    sync_repository(forum, repository)
    repository.unresolvable_node_ids = {repository.discussions[1]["children"][0]["id"]}
    with pytest.raises(ThreadwiseError, match="Could not resolve"):
        forum.sync.sync_site()
    assert list_answer_bodies(forum, 1) == ["First", "Second"]


def test_unknown_repository_creates_no_forum(repository, forum):
    with pytest.raises(ThreadwiseError, match="no repository"):
        forum.sync.sync_site(f"{repository.url}/acme/gadgets", service="github")
    assert not forum.directory.exists


@pytest.mark.slow
def test_queries_and_fake_schema_match_published_schema(data):
    source = graphql.Source((data / "github" / "schema.graphql").read_text())
    published_schema = graphql.build_schema(source, assume_valid=True, no_location=True)
    documents = [
        queries.DISCUSSION_LIST_QUERY,
        queries.DISCUSSION_QUERY,
        queries.CATEGORIES_QUERY,
        queries.USER_QUERY,
        queries.RATE_LIMIT_QUERY,
        queries.WRITE_RESTRICTIONS_QUERY,
        queries.ADD_COMMENT_MUTATION,
        *queries.NEXT_PAGE_QUERIES.values(),
    ]
    for document in documents:
        assert graphql.validate(published_schema, graphql.parse(document)) == []
    for type_name, fake_type in SCHEMA.type_map.items():
        for field_name, field in getattr(fake_type, "fields", {}).items():
            published_field = published_schema.type_map[type_name].fields[field_name]
            assert str(field.type) == str(published_field.type), (type_name, field_name)


def add_saved_comment(repository, number, saved_comment, saved_answer, parent=None):
    """Add a saved comment with its replies, and return the number of posts added."""
    login = saved_comment["author"]["name"]
    date = saved_comment["createdAt"]
    is_accepted = (login, date) == (saved_answer["author"]["name"], saved_answer["createdAt"])
    comment = repository.create_comment(
        number, login, saved_comment["body"], parse_timestamp(date), parent, is_accepted
    )
    post_count = 1
    for saved_reply in saved_comment.get("replies") or []:
        post_count += add_saved_comment(repository, number, saved_reply, saved_answer, comment)
    return post_count


@pytest.mark.slow
def test_real_discussions_keep_authors_and_accepted_answers(repository, forum, data):
    with gzip.open(data / "github" / "payload-discussions.json.gz") as file:
        saved_discussions = json.load(file)
    post_count = 0
    for saved in saved_discussions:
        login = saved["author"].get("name")
        created_at = parse_timestamp(saved["createdAt"])
        number = int(saved["id"])
        repository.create_discussion(saved["title"], login, saved["body"], created_at, number)
        for saved_comment in saved["comments"]:
            post_count += add_saved_comment(repository, number, saved_comment, saved["answer"])

    assert sync_repository(forum, repository).added == 238
    assert forum.status()["answers"] == post_count
    threads, members = read_contents(forum)
    names_by_id = {member.id: member.name for member in members}
    for saved in saved_discussions:
        thread = threads[saved["id"]]
        assert thread.title == saved["title"]
        assert names_by_id.get(thread.author) == saved["author"].get("name")
        solvers = [names_by_id[answer.author] for answer in thread.answers if answer.accepted]
        assert solvers == [saved["answer"]["author"]["name"]]
    assert forum.sync.sync_site().unchanged == 238
