"""The simulation of policies on past questions."""

import pytest

from threadwise.community.eligibility import AssignmentCandidate
from threadwise.community.policy import WEEK_SECONDS, Policy
from threadwise.community.simulation import Scenario, SimulatedQuestion, simulate_scenario
from threadwise.timestamps import DAY_SECONDS

QUESTION_COUNT = 28


def simulate_daily_questions(*, is_weekly_batch=False, **settings):
    """Simulate one question per day, all solved by `expert`, with one request for each."""
    questions = []
    for day in range(QUESTION_COUNT):
        candidates = [
            AssignmentCandidate(str(day), "expert", 0.8, is_newcomer=False),
            AssignmentCandidate(str(day), "second", 0.1, is_newcomer=False),
            AssignmentCandidate(str(day), "newcomer", 0.01, is_newcomer=True),
        ]
        questions.append(SimulatedQuestion(WEEK_SECONDS + day * DAY_SECONDS, "expert", candidates))
    policy = Policy(per_question=1, **settings)
    return simulate_scenario(questions, Scenario("test", policy, is_weekly_batch))


@pytest.mark.parametrize("is_weekly_batch", [False, True])
def test_weekly_cap_lowers_hit_rate_and_spreads_load(is_weekly_batch):
    capped = simulate_daily_questions(
        weekly_cap=3, newcomer_share=0, is_weekly_batch=is_weekly_batch
    )
    assert capped.hits == 12 / QUESTION_COUNT
    assert capped.heaviest_week == 3
    assert capped.members == 3
    assert capped.requests == QUESTION_COUNT

    uncapped = simulate_daily_questions(
        weekly_cap=99, newcomer_share=0, is_weekly_batch=is_weekly_batch
    )
    assert uncapped.hits == 1
    assert uncapped.heaviest_week == 7
    assert uncapped.members == 1


def test_newcomers_receive_configured_fraction_of_requests():
    assert simulate_daily_questions(weekly_cap=99, newcomer_share=0.25).newcomer_share == 0.25


@pytest.mark.slow
def test_simulate_policies_replays_forum_history(forum):
    results = {result.rules: result for result in forum.evaluation.simulate_policies(0.3)}
    uncapped = results["no cap, no newcomer share"]
    capped = results["cap 1"]
    assert uncapped.hits > capped.hits
    assert uncapped.heaviest_week > capped.heaviest_week == 1
