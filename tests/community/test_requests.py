"""Assigning members to stored questions, under the policy and the members' preferences."""

import csv
import io
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.community_forum import LATEST_POST_TIME, UNANSWERED_IDS
from threadwise import Answer, Forum, Member, Thread
from threadwise.errors import InputError, NotFoundError
from threadwise.store import mutations
from threadwise.text.encoder import DEFAULT_ENCODER, Encoder
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

BRAKES_TITLE = "brake pads squeal"


def get_relative_date(day_offset):
    return datetime.now(UTC).date() + timedelta(days=day_offset)


def list_assigned_ids(assignments):
    return [expert.user for assignment in assignments for expert in assignment.experts]


def preview_member_ids(forum, *thread_ids, **options):
    return list_assigned_ids(forum.assignments.preview_assignments(thread_ids, **options))


def request_member_ids(forum, *thread_ids, **options):
    return list_assigned_ids(forum.assignments.create_requests(thread_ids, **options))


def list_suggested_ids(forum):
    return [expert.user for expert in forum.route(BRAKES_TITLE, tags=["brakes"], top=20).experts]


def set_system_time(monkeypatch, timestamp):
    monkeypatch.setattr(time, "time", lambda: timestamp)


def test_preview_assignments_does_not_consume_weekly_cap(forum):
    forum.members.update_policy(weekly_cap=1)
    for _ in range(3):
        assert list_suggested_ids(forum)[0] == "ada"
        assert preview_member_ids(forum, "open0", top=1) == ["ada"]
    assert forum.assignments.list_requests() == []


def test_create_requests_consumes_weekly_cap(forum):
    forum.members.update_policy(weekly_cap=1)
    assert request_member_ids(forum, "open0", top=1) == ["ada"]
    assert request_member_ids(forum, "open1", top=1) == ["abe"]
    assert forum.analytics.get_profile("ada").standing == "at their cap"


def test_request_stops_counting_after_seven_days(forum, monkeypatch):
    forum.members.update_policy(weekly_cap=1, per_question=1)
    forum.assignments.create_requests(["open0"])
    request_time = time.time()
    set_system_time(monkeypatch, request_time + 6.9 * DAY_SECONDS)
    assert preview_member_ids(forum, "open1") == ["abe"]
    set_system_time(monkeypatch, request_time + 7.1 * DAY_SECONDS)
    assert preview_member_ids(forum, "open1") == ["ada"]


def test_question_is_assigned_once_unless_requests_are_cancelled(forum):
    first_member_ids = request_member_ids(forum, "open0", "open0", top=2)
    [repeated_assignment] = forum.assignments.create_requests(["open0"])
    assert repeated_assignment.experts == []
    assert "already" in repeated_assignment.note
    assert len(forum.assignments.list_requests()) == 2

    assert forum.assignments.cancel_requests("open0") == 2
    assert request_member_ids(forum, "open0", top=2) == first_member_ids


def test_concurrent_callers_neither_exceed_caps_nor_repeat_questions(forum):
    forum.members.update_policy(weekly_cap=2, per_question=1, min_probability=0)

    def create_requests(thread_id):
        with Forum(forum.path) as other_forum:
            other_forum.assignments.create_requests([thread_id])

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(create_requests, sorted(UNANSWERED_IDS * 3)))
    requests = forum.assignments.list_requests()
    assert sorted(request.thread for request in requests) == UNANSWERED_IDS
    assert max(Counter(request.user for request in requests).values()) == 2


@pytest.mark.parametrize(
    ("preferences", "expected_availability"),
    [
        ({"opted_out": True}, "opted out"),
        ({"away_from": get_relative_date(0), "away_until": get_relative_date(0)}, "away"),
        ({"away_until": get_relative_date(3)}, "away"),
        ({"away_from": get_relative_date(-3)}, "away"),
        ({"away_from": get_relative_date(2), "away_until": get_relative_date(5)}, "available"),
        ({"away_until": get_relative_date(-1)}, "available"),
    ],
)
def test_unavailable_member_is_neither_suggested_nor_asked(
    forum, preferences, expected_availability
):
    forum.members.update_preferences("ada", **preferences)
    is_available = expected_availability == "available"
    assert forum.analytics.get_profile("ada").standing == expected_availability
    assert ("ada" in list_suggested_ids(forum)) == is_available
    assert ("ada" in request_member_ids(forum, "open0")) == is_available


def test_member_cap_overrides_policy_cap(forum):
    forum.members.update_preferences("ada", weekly_cap=0)
    forum.members.update_preferences("abe", weekly_cap=5)
    request_counts = Counter(request_member_ids(forum, *UNANSWERED_IDS, top=1))
    assert request_counts["ada"] == 0
    assert request_counts["abe"] == 5


def test_inactive_member_is_suggested_but_not_asked(forum):
    forum.members.update_policy(min_probability=0, per_question=10)
    assert "olga" in list_suggested_ids(forum)
    assert "olga" not in preview_member_ids(forum, "open0")
    forum.members.update_policy(quiet_days=500)
    assert "olga" in preview_member_ids(forum, "open0")


def test_new_question_on_old_dump_keeps_members_active(forum):
    question = forum.posts.add_thread(Thread(title=BRAKES_TITLE, tags=["brakes"]))
    assert "ada" in preview_member_ids(forum, question.id)


def test_new_answer_on_old_dump_keeps_members_active(forum):
    forum.posts.add_answer("t300", Answer(author="visitor", body="Try this."))
    assert "ada" in preview_member_ids(forum, "open0")


def test_newcomer_share_reserves_requests(forum):
    forum.members.update_policy(min_probability=0, per_question=2, newcomer_share=0)
    assert preview_member_ids(forum, "open0") == ["ada", "abe"]
    forum.members.update_policy(newcomer_share=0.5)
    assert request_member_ids(forum, "open0") == ["ada", "nina"]
    assert [request.newcomer for request in forum.assignments.list_requests()] == [False, True]


def test_solved_and_closed_questions_are_not_assigned(forum):
    forum.posts.edit_thread("open0", closed=True)
    assert request_member_ids(forum, "open0", "t300") == []


def test_future_dated_question_is_ignored_until_its_date(forum, monkeypatch):
    future_time = time.time() + 30 * DAY_SECONDS
    question = Thread(id="future", title=BRAKES_TITLE, tags=["brakes"], created=future_time)
    mutations.save_records(forum.directory.store, [question])  # As an import would.
    assert forum.assignments.list_unanswered_ids() == UNANSWERED_IDS
    assert forum.assignments.list_unanswered_ids(days=30) == UNANSWERED_IDS
    assert forum.assignments.list_eligible_experts("future") == []
    [assignment] = forum.assignments.create_requests(["future"])
    assert assignment.experts == []
    assert "future" in assignment.note
    assert forum.assignments.list_requests() == []

    set_system_time(monkeypatch, future_time)
    assert forum.assignments.list_unanswered_ids() == ["future", *UNANSWERED_IDS]
    assert forum.assignments.list_eligible_experts("future")[0].user == "ada"
    assert "ada" in request_member_ids(forum, "future")


def test_question_within_clock_skew_is_not_future_dated(forum):
    created = time.time() + 10 * HOUR_SECONDS  # A local time that was read as UTC.
    forum.posts.add_thread(Thread(id="skewed", title=BRAKES_TITLE, created=created))
    assert forum.assignments.list_unanswered_ids()[0] == "skewed"
    assert preview_member_ids(forum, "skewed")


def test_replies_by_asker_or_bot_leave_question_unanswered(forum):
    forum.members.save_member(Member(id="robot", bot=True))
    for thread_id, author_id in [("open0", "asker-open0"), ("open1", "robot"), ("open2", "ada")]:
        forum.posts.add_answer(thread_id, Answer(author=author_id, created=LATEST_POST_TIME + 60))
    expected_ids = [thread_id for thread_id in UNANSWERED_IDS if thread_id != "open2"]
    assert forum.assignments.list_unanswered_ids() == expected_ids


def test_list_requests_reports_each_outcome(forum):
    forum.members.update_policy(weekly_cap=9, per_question=1, newcomer_share=0)
    forum.assignments.create_requests(UNANSWERED_IDS[:6], allowed_member_ids=["ada"])
    forum.posts.add_answer("open0", Answer(author="ada", accepted=True))
    forum.posts.add_answer("open1", Answer(author="ada"))
    forum.assignments.record_feedback("open2", "ada", "declined")
    forum.posts.add_answer("open3", Answer(author="abe", accepted=True))
    forum.posts.remove_thread("open4")
    outcomes = [request.outcome for request in forum.assignments.list_requests(member_id="ada")]
    expected = ["accepted", "answered", "declined", "solved by another", "removed", "waiting"]
    assert outcomes == expected


def test_bad_feedback_excludes_member_from_question(forum):
    forum.assignments.record_feedback("open0", "ada", "bad")
    assert request_member_ids(forum, "open0", top=1) == ["abe"]


def test_invalid_settings_are_rejected(forum):
    with pytest.raises(InputError, match="away_until"):
        forum.members.update_preferences(
            "ada", away_from=get_relative_date(2), away_until=get_relative_date(1)
        )
    with pytest.raises(InputError, match="weekly_cap must be between 0 and 1000, not -1"):
        forum.members.update_preferences("ada", weekly_cap=-1)
    with pytest.raises(InputError, match="newcomer_share"):
        forum.members.update_policy(newcomer_share=float("nan"))
    with pytest.raises(NotFoundError):
        forum.members.update_preferences("nobody", opted_out=True)


def test_resolve_member_accepts_only_unique_name(forum):
    forum.members.save_member(Member(id="ada", name="Ada L"))
    assert forum.members.resolve_member("@ada l") == "ada"
    forum.members.save_member(Member(id="abe", name="ada l"))
    with pytest.raises(InputError, match="id:abe, id:ada"):
        forum.members.resolve_member("Ada L")


def test_only_if_sure_assigns_no_member_when_good_matches_lack_capacity(forum):
    for member_id in ("ada", "abe"):
        forum.members.update_preferences(member_id, weekly_cap=0)
    forum.members.update_policy(min_probability=0)
    [assignment] = forum.assignments.preview_assignments(["open0"], only_if_sure=False)
    assert assignment.experts
    assert not assignment.good_match
    assert preview_member_ids(forum, "open0", only_if_sure=True) == []


def test_question_with_long_leading_whitespace_is_assigned(forum):
    forum.posts.add_thread(Thread(id="whitespace", body=" " * 3000 + BRAKES_TITLE))
    assert preview_member_ids(forum, "whitespace")


@pytest.mark.slow
def test_stored_question_is_ranked_like_new_question_without_reencoding(forum, monkeypatch):
    forum.train(encoder=DEFAULT_ENCODER)
    thread = forum.posts.get_thread("open0")
    suggestions = forum.route(thread.title, body=thread.body, tags=thread.tags, asker=thread.author)
    monkeypatch.setattr(Encoder, "encode", lambda *_: pytest.fail("The thread was encoded again."))
    [assignment] = forum.assignments.preview_assignments(["open0"], top=1)
    assert assignment.experts == suggestions.experts[:1]


def test_backlog_command_applies_policy_and_preferences(forum, cli):
    cli("policy", "--weekly-cap", 2, "--per-question", 1)
    cli("member", "abe", "--away-until", get_relative_date(3))
    assert "preview" in cli("backlog").stdout
    assert forum.assignments.list_requests() == []

    assignments = json.loads(cli("backlog", "--ask", "--json").stdout)["assignments"]
    request_counts = Counter(
        expert["user"] for assignment in assignments for expert in assignment["experts"]
    )
    assert request_counts["ada"] == 2
    assert request_counts["abe"] == 0
    assert max(request_counts.values()) == 2
    assert len(json.loads(cli("requests", "--json").stdout)["requests"]) == request_counts.total()


def test_forum_text_is_escaped_in_terminal_and_csv_output(forum, cli):
    title = '=HYPERLINK("x")\x1b[2J [bold]brake\r\n=1+1 pads squeal'
    forum.posts.add_thread(Thread(id="-1", title=title, tags=["brakes"], created=LATEST_POST_TIME))
    forum.members.save_member(Member(id="ada", name="\t@ada"))
    terminal_output = cli("ask", "--top", 1, "--", "-1").stdout
    assert "\x1b" not in terminal_output
    assert "[bold]" in terminal_output
    [row] = csv.DictReader(io.StringIO(cli("requests", "--csv").stdout))
    assert row["title"] == '\'=HYPERLINK("x")[2J [bold]brake =1+1 pads squeal'
    assert row["thread"] == "'-1"
    assert row["name"] == "'@ada"
