"""Acting as an ordinary Discourse user, to whom the site's permissions and limits apply."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.connector_helpers import (
    advance_clock,
    list_doctor_failures,
    run_round,
)
from tests.support.fake_discourse import (
    FORBIDDEN,
    READ_ONLY,
    READ_ONLY_SCOPES,
)
from tests.support.fake_server import (
    PROXY_DENIAL,
    PROXY_LOGIN_PAGE,
)
from threadwise import Forum, ThreadwiseError
from threadwise.connectors import http
from threadwise.text.encoder import DEFAULT_ENCODER
from threadwise.text.encoder_files import download_snapshot
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

TITLE = "Shadows flicker on my terrain"
ANSWER_COUNTS = {"bob": 8, "eve": 4, "kim": 2, "lee": 1}  # in the order of the ranking
RELEASED_FORUM = Path(__file__).parents[1] / "fixtures" / "release_0_1_0" / "forum"


@pytest.fixture
def forum(forum, site):
    """A live forum that asks two members per question, by message."""
    site.api_user["admin"] = False
    for username, answer_count in ANSWER_COUNTS.items():
        for index in range(answer_count):
            created = time.time() - (index + 1) * DAY_SECONDS
            topic_id = site.create_topic(TITLE, text=TITLE, created_at=created)
            site.create_post(
                topic_id,
                username,
                "Try this.",
                created_at=created + HOUR_SECONDS,
                accepted_answer=True,
            )
    site.create_post(site.create_topic("No sound from the speakers"), "sam", "Try this.")
    forum.sync.sync_site(site.url)
    forum.members.update_policy(per_question=2, newcomer_share=0, min_probability=0)
    forum.notifications.update_settings(on=["support"], delay_hours=0, live=True)
    return forum


def post_question(site, forum):
    topic_id = site.create_topic(TITLE, text=TITLE, created_at=time.time() + 0.001)
    forum.sync.sync_site(quick=True)
    return topic_id


def list_logged_names(forum):
    return [request.name for request in forum.assignments.list_requests()]


def list_notified_names(site):
    """List the recipients of messages and assignments, and the mentions in whispers."""
    names = []
    for _, _, recipient, text in site.notifications:
        names += [recipient] if recipient else re.findall(r"@(\w+)", text)
    return names


def assert_question_is_unused(site, forum):
    assert site.notifications == []
    assert forum.assignments.list_requests() == []
    assert forum.notifications.list_actions() == []


def get_doctor_failures(forum, **options):
    return " ".join(list_doctor_failures(forum, **options))


def test_invite_method_is_rejected(forum):
    assert forum.notifications.get_settings().method == "message"
    with pytest.raises(ThreadwiseError, match="Choose from message, assign, whisper"):
        forum.notifications.update_settings(method="invite")


@pytest.mark.parametrize(
    ("method", "expected"), [("invite", ("message", False)), ("assign", ("assign", True))]
)
def test_migration_replaces_invite_and_releases_its_refused_questions(tmp_path, method, expected):
    directory = shutil.copytree(RELEASED_FORUM, tmp_path / "released")
    settings = {"method": method, "categories": {"7": 1.7e9}, "delay_hours": 5, "live": True}
    actions = [("1", "invite", "refused"), ("2", "invite", "sent"), ("3", "assign", "refused")]
    with closing(sqlite3.connect(directory / "forum.sqlite")) as database, database:
        database.execute("REPLACE INTO connection VALUES ('acting', ?)", [json.dumps(settings)])
        database.execute("DELETE FROM actions")
        database.executemany(f"INSERT INTO actions VALUES (?, {time.time()}, ?, ?)", actions)
    with Forum(directory) as migrated:
        migrated_settings = migrated.notifications.get_settings()
        assert (migrated_settings.method, migrated_settings.live) == expected
        assert (migrated_settings.categories, migrated_settings.delay_hours) == ({"7": 1.7e9}, 5)
        assert {action["thread"] for action in migrated.notifications.list_actions()} == {"2", "3"}


@pytest.mark.parametrize(
    "profile", [{"allow_private_messages": False}, {"silenced_till": "2099-01-01T00:00:00Z"}]
)
def test_unreachable_member_is_replaced_without_a_request(site, forum, profile):
    site.users["bob"].update(profile)
    post_question(site, forum)
    assert run_round(forum) == [("sent", ["eve", "kim"])]
    assert len(site.find_requests("POST")) == 2


def test_disabled_messages_do_not_prevent_assignment(site, forum):
    forum.notifications.update_settings(method="assign")
    site.users["bob"]["allow_private_messages"] = False
    post_question(site, forum)
    assert run_round(forum) == [("sent", ["bob"])]


def test_refused_message_recipients_are_replaced(site, forum):
    site.muting_usernames = {"bob", "kim"}
    post_question(site, forum)
    assert run_round(forum) == [("sent", ["eve", "lee"])]
    assert list_logged_names(forum) == list_notified_names(site) == ["eve", "lee"]


def test_refused_assignee_is_replaced_from_outside_the_plan(site, forum):
    forum.notifications.update_settings(method="assign")
    site.assignable_usernames = {"lee"}
    post_question(site, forum)
    assert run_round(forum) == [("sent", ["lee"])]
    assert list_logged_names(forum) == ["lee"]


def test_replacement_respects_opt_outs_and_caps(site, forum):
    site.muting_usernames = {"bob"}
    forum.members.update_preferences(forum.members.resolve_member("kim"), opted_out=True)
    forum.members.update_preferences(forum.members.resolve_member("lee"), weekly_cap=0)
    post_question(site, forum)
    assert run_round(forum) == [("sent", ["eve"])]


@pytest.mark.parametrize("outcome", ["refused", "unreachable"])
def test_question_without_any_recipient_is_not_retried(site, forum, outcome):
    site.muting_usernames = set(ANSWER_COUNTS)
    for username in ANSWER_COUNTS:
        site.users[username]["allow_private_messages"] = outcome == "refused"
    post_question(site, forum)
    assert run_round(forum) == [(outcome, [])]
    assert (run_round(forum), forum.assignments.list_requests()) == ([], [])


def test_daily_message_limit_pauses_later_runs(site, forum, monkeypatch):
    site.max_messages_per_day = 2
    forum.members.update_policy(per_question=1)
    for _ in range(4):
        post_question(site, forum)
    assert [outcome for outcome, _ in run_round(forum)] == [
        "sent",
        "sent",
        "postponed",
        "postponed",
    ]
    assert (len(site.find_requests("POST")), len(forum.assignments.list_requests())) == (3, 2)
    assert "rate limit" in get_doctor_failures(forum)
    site.received_requests.clear()
    advance_clock(monkeypatch, 23 * HOUR_SECONDS)
    with Forum(forum.path) as reopened:
        assert run_round(reopened) == [("postponed", [])] * 2
    assert site.received_requests == []
    assert forum.sync.sync_site().failed == 0
    advance_clock(monkeypatch, 2 * HOUR_SECONDS)
    assert [outcome for outcome, _ in run_round(forum)] == ["sent", "sent"]


@pytest.mark.parametrize(
    ("user_fields", "site_limit", "expected_names", "post_count"),
    [
        ({"trust_level": 0}, 10, ["bob", "eve"], 1),
        ({"trust_level": 0, "moderator": True}, 10, ["bob", "eve", "kim"], 1),
        ({"trust_level": 1}, 10, ["bob", "eve", "kim"], 1),
        ({"trust_level": 1}, 1, ["bob"], 3),
    ],
)
def test_whisper_respects_mention_limit(
    site, forum, user_fields, site_limit, expected_names, post_count
):
    site.api_user.update(user_fields)
    site.max_mentions_per_post = site_limit
    forum.members.update_policy(per_question=3)
    forum.notifications.update_settings(method="whisper")
    post_question(site, forum)
    assert run_round(forum) == [("sent", expected_names)]
    assert list_logged_names(forum) == list_notified_names(site) == expected_names
    assert len(site.find_requests("POST")) == post_count


@pytest.mark.parametrize(
    ("method", "expected_names"),
    [("message", ["eve", "kim"]), ("whisper", ["eve", "kim"]), ("assign", ["eve"])],
)
@pytest.mark.parametrize("stage", ["lookup", "retry delay"])
def test_opt_out_after_planning_prevents_request(
    site, forum, monkeypatch, method, expected_names, stage
):
    def opt_out(*_):
        forum.members.update_preferences(forum.members.resolve_member("bob"), opted_out=True)

    forum.notifications.update_settings(method=method)
    post_question(site, forum)
    if stage == "lookup":
        site.inject_faults("/u/bob.json", opt_out)
    else:
        site.inject_faults("PUT" if method == "assign" else "POST", (429, "", {"Retry-After": 30}))
        monkeypatch.setattr(http, "sleep", opt_out)
    assert run_round(forum) == [("sent", expected_names)]
    assert list_logged_names(forum) == list_notified_names(site) == expected_names


def test_opt_out_between_two_messages_prevents_the_second(site, forum):
    def opt_out():
        forum.members.update_preferences(forum.members.resolve_member("eve"), opted_out=True)

    post_question(site, forum)
    site.inject_faults("POST", opt_out)
    assert run_round(forum) == [("sent", ["bob", "kim"])]


def test_erasure_during_retry_delay_prevents_request(site, forum, monkeypatch):
    post_question(site, forum)
    site.inject_faults("POST", (429, "", {"Retry-After": 30}))
    monkeypatch.setattr(
        http, "sleep", lambda _: forum.erasure.erase_member(forum.members.resolve_member("bob"))
    )
    assert run_round(forum) == [("sent", ["eve", "kim"])]


def test_dry_run_during_retry_delay_cancels_request(site, forum, monkeypatch):
    post_question(site, forum)
    site.inject_faults("POST", (429, "", {"Retry-After": 30}))
    monkeypatch.setattr(http, "sleep", lambda _: forum.notifications.update_settings(live=False))
    assert run_round(forum) == [("silent", [])]
    assert_question_is_unused(site, forum)


@pytest.mark.parametrize(
    ("user_fields", "key_scopes", "expected_error"),
    [
        ({}, READ_ONLY_SCOPES, "global scope"),
        ({"can_send_private_messages": False}, [], "personal message enabled groups"),
        ({"silenced_till": "2099-01-01T00:00:00Z"}, [], "silenced"),
    ],
)
def test_broken_setup_fails_doctor_and_keeps_question_due(
    site, forum, user_fields, key_scopes, expected_error
):
    post_question(site, forum)
    assert get_doctor_failures(forum) == ""
    original_user = dict(site.api_user)
    site.api_user.update(user_fields)
    site.key_scopes = key_scopes
    assert expected_error in get_doctor_failures(forum)
    with pytest.raises(ThreadwiseError, match=expected_error):
        forum.notifications.update_settings(live=True)
    [action] = forum.notifications.dispatch_due_requests()
    assert action.outcome == "refused"
    assert expected_error in action.note
    assert site.find_requests("POST") == []
    site.api_user = original_user
    site.key_scopes = []
    assert run_round(forum) == [("sent", ["bob", "eve"])]


def test_read_only_key_passes_doctor_while_acting_is_off(site, forum):
    forum.notifications.update_settings(off=["*"], live=False)
    site.key_scopes = READ_ONLY_SCOPES
    assert get_doctor_failures(forum) == ""
    site.key_scopes = [*READ_ONLY_SCOPES, {"resource": "topics", "action": "write", "key": "write"}]
    assert get_doctor_failures(forum, method="message") == ""
    assert "global scope" in get_doctor_failures(forum, method="assign")


def test_doctor_fails_for_selected_category_that_became_restricted(site, forum):
    site.categories[1]["read_restricted"] = True
    assert "acting --off 1" in get_doctor_failures(forum)


@pytest.mark.parametrize("change", [{"category_id": 2}, {"visible": False}, {"title": "Renamed"}])
def test_message_does_not_quote_title_that_the_site_removed(site, forum, change):
    answered_ids = list(site.topics)
    post_question(site, forum)
    for topic_id in answered_ids:
        site.topics[topic_id].update(change)
    [(outcome, _)] = run_round(forum)
    assert outcome == "sent"
    for *_, text in site.notifications:
        assert TITLE not in text
        assert ("`Renamed`" in text) == ("title" in change)


def test_queued_whisper_switches_to_dry_run(site, forum):
    forum.notifications.update_settings(method="whisper")
    site.requires_post_approval = True
    post_question(site, forum)
    post_question(site, forum)
    with pytest.raises(ThreadwiseError, match=r"queued the whisper.*Reject it at .*/review"):
        run_round(forum)
    assert len(site.queued_posts) == 1
    assert not forum.notifications.get_settings().live
    assert [action["outcome"] for action in forum.notifications.list_actions()] == ["unconfirmed"]


@pytest.mark.parametrize("is_announced", [True, False])
def test_read_only_mode_postpones_question(site, forum, is_announced):
    post_question(site, forum)
    if is_announced:
        site.is_read_only = True
        assert "read-only mode" in get_doctor_failures(forum)
    else:
        site.inject_faults("POST", READ_ONLY)  # The mode starts after the permission check.
    assert run_round(forum) == [("postponed", [])]
    assert_question_is_unused(site, forum)
    site.is_read_only = False
    assert run_round(forum) == [("sent", ["bob", "eve"])]


def test_read_only_mode_passes_doctor_while_acting_is_off(site, forum):
    forum.notifications.update_settings(off=["*"], live=False)
    site.is_read_only = True
    assert get_doctor_failures(forum) == ""


@pytest.mark.parametrize(
    ("method", "pattern", "response", "expected_outcome"),
    [
        ("message", "POST", PROXY_DENIAL, "postponed"),
        ("message", "POST", (302, "", {"Location": "/login"}), "postponed"),
        ("message", "POST", FORBIDDEN, "refused"),
        ("message", "/u/bob.json", PROXY_DENIAL, "postponed"),
        ("message", "GET /t/", PROXY_DENIAL, "postponed"),
        ("assign", "PUT", PROXY_DENIAL, "postponed"),
        ("whisper", "POST", PROXY_DENIAL, "postponed"),
    ],
)
def test_failure_unrelated_to_recipient_keeps_question_due(
    site, forum, method, pattern, response, expected_outcome
):
    forum.notifications.update_settings(method=method)
    post_question(site, forum)
    site.overrides[pattern] = response
    assert run_round(forum) == [(expected_outcome, [])]
    assert_question_is_unused(site, forum)
    site.overrides.clear()
    [(outcome, names)] = run_round(forum)
    assert (outcome, names[0]) == ("sent", "bob")


@pytest.mark.parametrize(
    ("method", "pattern"), [("assign", "PUT"), ("whisper", "POST"), ("message", "POST")]
)
def test_success_status_without_confirmation_is_unconfirmed(site, forum, method, pattern):
    forum.notifications.update_settings(method=method)
    post_question(site, forum)
    site.overrides[pattern] = PROXY_LOGIN_PAGE
    assert [outcome for outcome, _ in run_round(forum)] == ["unconfirmed"]
    assert run_round(forum) == []


def test_whisper_without_reply_permission_fails_doctor_and_keeps_question_due(site, forum):
    forum.notifications.update_settings(method="whisper")
    post_question(site, forum)
    assert get_doctor_failures(forum) == ""
    site.read_only_category_ids = {1}
    assert "may not reply in category 1" in get_doctor_failures(forum)
    assert get_doctor_failures(forum, method="message") == ""
    assert run_round(forum) == [("refused", [])]
    assert_question_is_unused(site, forum)
    site.read_only_category_ids = set()
    assert run_round(forum) == [("sent", ["bob", "eve"])]


def test_doctor_requires_one_writable_category_if_all_are_enabled(site, forum):
    site.create_category(3, "announcements")
    site.create_topic("Release notes", category_id=3)
    forum.sync.sync_site()
    forum.notifications.update_settings(on=["*"], off=["*"], method="whisper")
    site.read_only_category_ids = {3}
    assert get_doctor_failures(forum) == ""
    site.read_only_category_ids = {1, 3}
    assert "may not reply in any category" in get_doctor_failures(forum)


def test_doctor_fails_if_no_available_answerer_is_assignable(site, forum):
    forum.notifications.update_settings(method="assign")
    site.assignable_usernames = {"ann", "lee"}  # Ann has only asked questions.
    assert get_doctor_failures(forum) == ""
    forum.members.update_preferences(forum.members.resolve_member("lee"), opted_out=True)
    assert "assign for no available member" in get_doctor_failures(forum)
    site.overrides["/groups/"] = FORBIDDEN  # A hidden member list proves nothing.
    assert get_doctor_failures(forum) == ""


def test_doctor_fails_if_live_without_a_category(forum):
    forum.notifications.update_settings(off=["support"])
    assert "no category is on" in get_doctor_failures(forum)


@pytest.mark.slow
def test_doctor_fails_if_encoder_directory_is_missing(forum, tmp_path):
    encoder_directory = shutil.copytree(download_snapshot(DEFAULT_ENCODER), tmp_path / "encoder")
    forum.train(encoder=str(encoder_directory))
    assert get_doctor_failures(forum) == ""
    shutil.rmtree(encoder_directory)
    assert str(encoder_directory) in get_doctor_failures(forum)
