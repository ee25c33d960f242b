"""Posts with a future or outlying date do not move the reference time."""

import time

import numpy as np
import pytest

from tests.support import synthetic_forum
from threadwise import Answer, Thread
from threadwise.routing.case import Case
from threadwise.routing.ranker import BASELINES
from threadwise.routing.reference_time import MAX_OUTLIER_COUNT, compute_reference_time
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

FUTURE_TIME = time.time() + 400 * DAY_SECONDS
OUTLIER_TIME = synthetic_forum.START_TIME + 700 * DAY_SECONDS


@pytest.fixture
def forum(tmp_path):
    unanswered = Thread(
        id="open", title="bread dough", created=synthetic_forum.START_TIME + 50 * DAY_SECONDS
    )
    with synthetic_forum.create_forum(
        tmp_path, [*synthetic_forum.generate_threads(60), unanswered]
    ) as forum:
        forum.train(encoder="none")
        yield forum


def add_solved_thread(forum, created):
    answer = Answer(
        id="misdated-answer", author="traveller", created=created + HOUR_SECONDS, accepted=True
    )
    mutations.save_records(
        forum.directory.store,
        [Thread(id="misdated", title="visa", created=created, answers=[answer])],
    )


def get_activity_state(forum):
    months = [month.name for month in forum.analytics.get_profile("baker").months]
    return (
        forum.assignments.list_unanswered_ids(days=30),
        forum.members.get_availability(synthetic_forum.VOCABULARY_BY_EXPERT),
        months,
    )


def test_future_post_changes_no_result(forum):
    def compute_results():
        manifest = forum.train() | {"seconds": 0}
        rankings = [forum.route("bread dough", ranker=name) for name in ["default", *BASELINES]]
        return (
            manifest,
            rankings,
            get_activity_state(forum),
            forum.analytics.list_member_loads(),
            forum.assignments.preview_assignments(["open"]),
        )

    expected = compute_results()
    add_solved_thread(forum, FUTURE_TIME)
    assert compute_results() == expected


@pytest.mark.parametrize("created", [None, OUTLIER_TIME + DAY_SECONDS])
def test_outlier_is_visible_but_does_not_move_reference_time(forum, created):
    question = Thread(title="bread dough", created=created)
    expected_state = get_activity_state(forum)
    expected_case = Case(forum.indexes.get_current(), question)
    add_solved_thread(forum, OUTLIER_TIME)
    case = Case(forum.indexes.get_current(), question)
    assert (case.reference_time, case.query_time) == (
        expected_case.reference_time,
        expected_case.query_time,
    )
    assert get_activity_state(forum) == expected_state
    assert expected_state[0] == ["open"]
    for ranker in ["default", "recent-words"]:
        experts = forum.routing.route_thread(question, top=9, ranker_name=ranker).experts
        assert experts[0].user == "baker"
        assert "traveller" in {expert.user for expert in experts}


def test_reference_time_moves_once_activity_resumes():
    before_gap = np.arange(200) * HOUR_SECONDS
    after_gap = 90 * DAY_SECONDS + np.arange(MAX_OUTLIER_COUNT + 1) * HOUR_SECONDS
    timestamps = np.concatenate([before_gap, after_gap])
    assert compute_reference_time(timestamps[:-1]) == before_gap[-1]
    assert compute_reference_time(timestamps) == after_gap[-1]


def test_long_gap_in_sparse_forum_is_not_an_outlier():
    timestamps = np.append(np.arange(50) * 20 * DAY_SECONDS, 1200 * DAY_SECONDS)
    assert compute_reference_time(timestamps) == 1200 * DAY_SECONDS
