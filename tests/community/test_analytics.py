"""Member profiles, member load and topic coverage."""

import time

from threadwise import Thread
from threadwise.community.results import AnswerCounts
from threadwise.community.topics import compute_coverage, extract_topics
from threadwise.store import mutations
from threadwise.store.activity import QuestionRow
from threadwise.timestamps import DAY_SECONDS


def test_profile_summarizes_answers(forum):
    profile = forum.analytics.get_profile("ada")
    assert profile.topics == [AnswerCounts(name="brakes", answers=40, accepted=30)]
    assert profile.answers == 40
    assert profile.accepted == 30
    assert profile.latest[0].thread == "t417"
    assert profile.months[-1].name == "2024-02"
    assert sum(month.answers for month in profile.months) == 40


def test_profile_reports_inactive_member_as_quiet(forum):
    assert forum.analytics.get_profile("olga").standing == "quiet"


def test_extract_topics_uses_proper_nouns_only_without_tags():
    title = "Is there Wi-Fi at the airport of Kuala Lumpur?"
    assert extract_topics(title, []) == {"Wi-Fi", "Kuala Lumpur"}
    assert extract_topics("How To Find Cheap Flights", []) == set()
    assert extract_topics("A visa from Peru", ["visas"]) == {"visas"}


def test_coverage_counts_only_active_members():
    answerer_lists_by_tag = {
        "shared": [["a"], ["b"], ["a", "b"], ["c"]],
        "single": [["a"], ["a"], ["a"], ["b"]],
        "uncovered": [["inactive"], ["inactive"], [], ["a"]],
        "rare": [["a"]],
    }
    questions = [
        QuestionRow(title="", tags=[tag], answerer_ids=answerer_ids)
        for tag, answerer_lists in answerer_lists_by_tag.items()
        for answerer_ids in answerer_lists
    ]
    coverages = compute_coverage(questions, active_ids={"a", "b", "c"})
    levels = {coverage.topic: coverage.rests_on for coverage in coverages}
    assert levels == {"shared": "several", "single": "one person", "uncovered": "nobody"}


def test_coverage_excludes_opted_out_members(forum):
    forum.members.update_preferences("wes", opted_out=True)
    coverages = {each.topic: each for each in forum.analytics.compute_topic_coverage()}
    assert coverages["wheels"].rests_on == "nobody"
    assert coverages["wheels"].mainstay == "wyn"
    assert coverages["brakes"].rests_on == "one person"
    assert coverages["brakes"].mainstay == "ada"


def test_coverage_ignores_future_dated_question(forum):
    expected = forum.analytics.compute_topic_coverage()
    future_time = time.time() + 30 * DAY_SECONDS
    question = Thread(id="future", title="brake pads", tags=["brakes"], created=future_time)
    mutations.save_records(forum.directory.store, [question])
    assert forum.analytics.compute_topic_coverage() == expected


def test_member_load_counts_requests_and_recent_answers(forum):
    forum.assignments.create_requests(["open0", "open1"], allowed_member_ids=["ada"])
    highest_load = forum.analytics.list_member_loads()[0]
    assert highest_load.user == "ada"
    assert highest_load.requests == 2
    assert highest_load.answers == 10
