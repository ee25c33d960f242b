"""Acting: which questions are due, and that each request is sent at most once."""

import base64
import logging
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from tests.support.connector_helpers import (
    advance_clock,
    list_answer_bodies,
    read_directory_bytes,
    run_round,
)
from tests.support.fake_discourse import (
    FORBIDDEN,
)
from tests.support.fake_server import (
    PROXY_DENIAL,
    PROXY_LOGIN_PAGE,
    RESPONSE_LOST,
    FakeServer,
)
from threadwise import Forum, Thread, ThreadwiseError
from threadwise.connectors import discourse, dispatcher, webhook_channel
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

TITLE = "Shadows flicker on my terrain"
MARKUP_TITLE = "Shadows flicker ``` @everyone <!channel> [x](https://evil.example)\n# on my terrain"
WEBHOOK_PATH = "/services/T0/B0/Zk3q9hookpassword"
SIGNING_SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes....").decode()


# The title, answerer and age in days of each solved question.
SOLVED_QUESTIONS = [
    *[(MARKUP_TITLE, "bob", age_days) for age_days in (1, 3, 5, 7)],
    *[("Shadows flicker on distant terrain", "eve", age_days) for age_days in (2, 6)],
    ("No sound from the speakers", "sam", 4),
]


def add_solved_topic(site, title, username, age_days, **post_fields):
    created_at = time.time() - age_days * DAY_SECONDS
    topic_id = site.create_topic(title, text=title, created_at=created_at)
    site.create_post(topic_id, username, "Try this.", created_at + HOUR_SECONDS, **post_fields)


def post_question(site, forum, title=TITLE, **fields):
    topic_id = site.create_topic(title, text=title, created_at=time.time() + 0.001, **fields)
    forum.sync.sync_site(quick=True)
    return topic_id


def post_discussion(repository, forum):
    number = repository.create_discussion(TITLE, text=TITLE, created_at=time.time() + 0.001)
    forum.sync.sync_site(quick=True)
    return number


@pytest.fixture
def github_forum(repository, tmp_path):
    """A live forum that asks one member per question, by comment."""
    for title, login, age_days in SOLVED_QUESTIONS:
        created_at = time.time() - age_days * DAY_SECONDS
        number = repository.create_discussion(title, text=title, created_at=created_at)
        answer_time = created_at + HOUR_SECONDS
        repository.create_comment(number, login, "Try this.", answer_time, is_accepted=True)
    with Forum(tmp_path / "github") as forum:
        forum.sync.sync_site(repository.repository_url, service="github")
        forum.members.update_policy(per_question=1, newcomer_share=0)
        forum.notifications.update_settings(on=["Q&A"], delay_hours=0, live=True)
        yield forum


@pytest.fixture
def forum(forum, site):
    """A forum in a dry run that asks two members per question."""
    for question in SOLVED_QUESTIONS:
        add_solved_topic(site, *question, accepted_answer=True)
    forum.sync.sync_site(site.url)
    forum.members.update_policy(per_question=2, newcomer_share=0)
    forum.notifications.update_settings(on=["Support"], delay_hours=0)
    return forum


@pytest.fixture
def receiver(monkeypatch):
    with FakeServer() as server:
        monkeypatch.setenv(webhook_channel.URL_VARIABLE, server.url + WEBHOOK_PATH)
        monkeypatch.setenv(webhook_channel.SIGNING_SECRET_VARIABLE, SIGNING_SECRET)
        yield server


def test_dry_run_is_default_and_sends_nothing(site, forum):
    post_question(site, forum)
    assert list(map(str, forum.notifications.dispatch_due_requests())) == [
        "Thread 8: dry run, would ask bob, eve by message."
    ]
    assert {request.method for request in site.received_requests} == {"GET"}
    assert forum.assignments.list_requests() == forum.notifications.list_actions() == []


@pytest.mark.parametrize(
    ("method", "expected_names", "expected_targets"),
    [
        ("message", ["bob", "eve"], [(None, "bob"), (None, "eve")]),
        ("assign", ["bob"], [(8, "bob")]),
        ("whisper", ["bob", "eve"], [(8, None)]),
    ],
)
def test_each_discourse_method_notifies_once(site, forum, method, expected_names, expected_targets):
    forum.notifications.update_settings(method=method, live=True)
    post_question(site, forum)
    assert run_round(forum) == [("sent", expected_names)]
    forum.sync.sync_site()
    assert run_round(forum) == []
    assert {notification.kind for notification in site.notifications} == {method}
    assert [(item.topic_id, item.recipient) for item in site.notifications] == expected_targets
    logged_requests = [(request.name, request.via) for request in forum.assignments.list_requests()]
    assert logged_requests == [(name, method) for name in expected_names]
    for notification in site.notifications:
        assert set(re.findall(r"@(\w+)", notification.text or "")) <= set(expected_names)


def test_github_comment_is_posted_once_and_is_not_an_answer(repository, github_forum):
    number = post_discussion(repository, github_forum)
    repository.inject_faults("mutation", RESPONSE_LOST)
    assert run_round(github_forum) == [("unconfirmed", ["bob"])]
    github_forum.sync.sync_site()
    assert run_round(github_forum) == []
    assert list_answer_bodies(github_forum, number) == []
    assert github_forum.assignments.list_unanswered_ids() == [str(number)]

    # An older backup has no record of the request.
    connection = github_forum.directory.store.connection
    connection.executescript("DELETE FROM actions; DELETE FROM requests")
    assert run_round(github_forum) == [("refused", [])]
    [comment] = repository.posted_comments
    assert re.findall(r"@\w+", comment) == ["@bob"]
    assert "Shadows flicker" in comment


def test_busy_github_member_cannot_be_notified(repository, github_forum):
    repository.users["eve"]["status"] = {"indicatesLimitedAvailability": True}
    bob, eve = github_forum.route(TITLE, top=2).experts
    with github_forum.sync.open_synchronizer(github_forum.sync.get_connection()) as synchronizer:
        assert synchronizer.connector.can_notify("comment", bob)
        assert not synchronizer.connector.can_notify("comment", eve)


def test_blocked_or_forbidden_github_comment_keeps_question_due(repository, github_forum):
    post_discussion(repository, github_forum)
    repository.inject_faults("mutation", PROXY_DENIAL)
    assert run_round(github_forum) == [("postponed", [])]
    repository.can_token_write = False
    assert run_round(github_forum) == [("refused", [])]
    repository.can_token_write = True
    assert run_round(github_forum) == [("sent", ["bob"])]


@pytest.mark.parametrize(
    "response", [PROXY_LOGIN_PAGE, (200, {"data": {"addDiscussionComment": None}})]
)
def test_github_response_without_comment_is_unconfirmed(repository, github_forum, response):
    post_discussion(repository, github_forum)
    repository.inject_faults("mutation", response)
    assert run_round(github_forum) == [("unconfirmed", ["bob"])]


def test_signed_webhook_notifies_for_unconnected_forum(forum, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    forum.directory.store.connection.execute("DELETE FROM connection")
    forum.notifications.update_settings(on=["*"], delay_hours=0, live=True)
    mutations.save_records(
        forum.directory.store,
        [Thread(id="new", title=MARKUP_TITLE, created=time.time(), url="https://x.test/<a|b>")],
    )
    receiver.inject_faults("POST", (429, "rate_limited", {"Retry-After": 1}))
    assert run_round(forum) == [("sent", ["bob", "eve"])]
    request = receiver.received_requests[-1]
    event = Webhook(SIGNING_SECRET).verify(request.body, request.headers)
    assert request.path == WEBHOOK_PATH
    assert event["thread"]["title"] == MARKUP_TITLE
    assert event["experts"][0]["name"] == "bob"
    assert re.findall(r"<[^>]*>|@", event["text"]) == ["<https://x.test/%3Ca%7Cb%3E>"]
    assert "hookpassword" not in caplog.text
    assert b"hookpassword" not in read_directory_bytes(forum)


def test_webhook_error_omits_receiver_url(site, forum, receiver):
    forum.notifications.update_settings(method="webhook", live=True)
    post_question(site, forum)
    receiver.inject_faults("POST", (404, {"error": f"Cannot POST {WEBHOOK_PATH}"}))
    [action] = forum.notifications.dispatch_due_requests()
    assert action.outcome == "refused"
    assert "hookpassword" not in str(action)
    assert forum.assignments.list_requests() == []


def test_question_is_due_after_delay_in_enabled_category(site, forum, monkeypatch):
    site.create_category(3, "lounge")
    forum.notifications.update_settings(delay_hours=2, live=True)
    post_question(site, forum, category_id=3)
    due_id = post_question(site, forum)
    assert run_round(forum) == []
    advance_clock(monkeypatch, 2.1 * HOUR_SECONDS)
    actions = forum.notifications.dispatch_due_requests()
    assert [action.thread for action in actions] == [str(due_id)]


def test_backlog_is_skipped_without_backlog_since(site, forum):
    site.create_topic(TITLE, text=TITLE, created_at=time.time() - HOUR_SECONDS)
    forum.sync.sync_site()
    assert run_round(forum) == []
    post_question(site, forum)
    assert len(run_round(forum)) == 1
    forum.notifications.update_settings(live=True)
    assert run_round(forum) == []
    assert (
        run_round(forum, backlog_since="2020-01-01", dry_run=True)
        == [("dry run", ["bob", "eve"])] * 2
    )
    assert site.notifications == []
    assert run_round(forum, backlog_since="2020-01-01") == [("sent", ["bob", "eve"])] * 2


def test_long_overdue_question_is_backlog(site, forum, monkeypatch):
    forum.notifications.update_settings(live=True)
    post_question(site, forum)
    advance_clock(monkeypatch, 4 * DAY_SECONDS)
    assert run_round(forum) == []


def test_weekly_cap_and_hourly_limit_bound_requests(site, forum, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_QUESTIONS_PER_HOUR", 3)
    forum.members.update_policy(weekly_cap=2, per_question=1)
    forum.notifications.update_settings(live=True)
    for _ in range(5):
        post_question(site, forum)
    assert sorted(outcome for outcome, _ in run_round(forum)) == [
        "postponed",
        *["sent"] * 3,
        "silent",
    ]
    assert len({recipient for _, _, recipient, _ in site.notifications}) == 2


def test_question_without_good_match_is_silent(site, forum):
    forum.notifications.update_settings(live=True)
    post_question(site, forum, "Which flour makes the best sourdough bread?")
    assert (run_round(forum), site.notifications) == ([("silent", [])], [])


@pytest.mark.parametrize(
    "change_topic",
    [
        lambda site, topic_id: site.create_post(
            topic_id, "sam", "Here you are", created_at=time.time()
        ),
        lambda site, topic_id: site.topics[topic_id].update(category_id=2),
        lambda site, topic_id: site.topics[topic_id].update(closed=True),
        lambda site, topic_id: site.delete_topic(topic_id),
    ],
)
def test_thread_is_refreshed_before_sending(site, forum, change_topic):
    forum.notifications.update_settings(live=True)
    change_topic(site, post_question(site, forum))
    assert (run_round(forum), site.notifications) == ([("silent", [])], [])


def test_opted_out_member_and_reassigned_username_are_skipped(site, forum):
    forum.notifications.update_settings(live=True)
    forum.members.update_policy(per_question=1)
    forum.members.update_preferences(forum.members.resolve_member("bob"), opted_out=True)
    add_solved_topic(site, TITLE, "sam", age_days=9)
    forum.sync.sync_site()
    post_question(site, forum)
    site.users["eve"]["id"] = 999
    assert run_round(forum) == [("sent", ["sam"])]


def test_refused_assignee_does_not_consume_cap(site, forum):
    forum.notifications.update_settings(method="assign", live=True)
    site.assignable_usernames = {"eve"}
    post_question(site, forum)
    assert run_round(forum) == [("sent", ["eve"])]
    assert [request.name for request in forum.assignments.list_requests()] == ["eve"]


def test_existing_assignment_is_not_replaced(site, forum):
    forum.notifications.update_settings(method="assign", live=True)
    post_question(site, forum, assigned_to_user={"username": "sam"})
    assert run_round(forum) == [("refused", [])]
    assert site.notifications == []
    assert forum.assignments.list_requests() == []


@pytest.mark.parametrize("fault", [RESPONSE_LOST, (504, "Gateway timeout")])
def test_unconfirmed_post_is_not_repeated(site, forum, fault):
    forum.notifications.update_settings(method="whisper", live=True)
    post_question(site, forum)
    site.inject_faults("POST", fault)
    assert run_round(forum) == [("unconfirmed", ["bob", "eve"])]
    assert (run_round(forum), len(site.find_requests("POST"))) == ([], 1)


def test_rate_limited_post_is_sent_after_pause(site, forum, monkeypatch):
    forum.notifications.update_settings(method="whisper", live=True)
    post_question(site, forum)
    site.inject_faults("POST", (429, "", {"Retry-After": 3000}))
    assert (run_round(forum), forum.assignments.list_requests()) == ([("postponed", [])], [])
    assert (run_round(forum), len(site.find_requests("POST"))) == ([("postponed", [])], 1)
    advance_clock(monkeypatch, 3001)
    assert (run_round(forum), len(site.notifications)) == ([("sent", ["bob", "eve"])], 1)


@pytest.mark.slow
def test_process_kill_after_posting_does_not_repeat_post(site, forum):
    forum.notifications.update_settings(method="whisper", live=True)
    post_question(site, forum)
    forum.sync.sync_site(per_minute=60000)
    process = subprocess.Popen([sys.executable, "-m", "threadwise", "act", "--forum", forum.path])

    def kill_client():
        process.kill()
        return RESPONSE_LOST

    site.inject_faults("POST", kill_client)
    assert process.wait() != 0
    assert [action["outcome"] for action in forum.notifications.list_actions()] == ["unconfirmed"]
    assert (run_round(forum), len(site.find_requests("POST"))) == ([], 1)


@pytest.mark.slow
def test_sync_watch_syncs_and_sends_requests(site, forum):
    forum.notifications.update_settings(live=True)
    site.create_topic(TITLE, text=TITLE, created_at=time.time() + 0.001)
    command = ["sync", "--watch", "--per-minute", "60000", "--forum", forum.path]
    with subprocess.Popen(
        [sys.executable, "-m", "threadwise", *command], stderr=subprocess.PIPE, text=True
    ) as process:
        log_line = next(line for line in process.stderr if "Thread" in line)
        process.kill()
    assert log_line.endswith("Thread 8: sent, to bob, eve by message.\n")
    assert [recipient for _, _, recipient, _ in site.notifications] == ["bob", "eve"]


def test_concurrent_rounds_post_once(site, forum):
    forum.notifications.update_settings(method="whisper", live=True)
    post_question(site, forum)
    with ThreadPoolExecutor(4) as pool:
        rounds = list(pool.map(lambda _: run_round(forum), range(4)))
    outcomes = [outcome for actions in rounds for outcome, _ in actions]
    assert outcomes.count("sent") == 1
    assert len(site.notifications) == 1


def test_published_whisper_is_deleted_and_switches_to_dry_run(site, forum):
    forum.notifications.update_settings(method="whisper", live=True)
    site.ignores_whisper = True
    topic_id = post_question(site, forum)
    with pytest.raises(ThreadwiseError, match="has been deleted"):
        forum.notifications.dispatch_due_requests()
    assert (len(site.topics[topic_id]["posts"]), forum.notifications.get_settings().live) == (
        1,
        False,
    )


def test_whisper_is_not_attempted_without_permission(site, forum):
    forum.notifications.update_settings(method="whisper", live=True)
    site.api_user["whisperer"] = False
    post_question(site, forum)
    assert (run_round(forum), site.find_requests("POST")) == ([("refused", [])], [])


def test_going_live_requires_permissions_and_disabling_does_not(site, forum, monkeypatch):
    site.api_user["can_assign"] = False
    with pytest.raises(ThreadwiseError, match="assign allowed on groups"):
        forum.notifications.update_settings(method="assign", live=True)
    for invalid_settings, expected_message in [
        ({"on": ["staff"]}, r"1 \(support\)"),
        ({"method": "comment"}, "message, assign"),
    ]:
        with pytest.raises(ThreadwiseError, match=expected_message):
            forum.notifications.update_settings(**invalid_settings)
    monkeypatch.delenv(discourse.API_KEY_VARIABLE)
    with pytest.raises(ThreadwiseError, match=discourse.API_KEY_VARIABLE):
        forum.notifications.update_settings(live=True)
    site.inject_faults("GET", FORBIDDEN)
    assert not forum.notifications.update_settings(off=["1"], live=False).categories
