"""The assignment solver and the newcomer quota."""

from collections import Counter
from itertools import compress, product

from hypothesis import given
from hypothesis import strategies as st

from threadwise.community.assignment import RequestTotals, compute_newcomer_quota, solve_assignment
from threadwise.community.eligibility import AssignmentCandidate
from threadwise.community.policy import Policy

THREAD_IDS = ["a", "b", "c"]
MEMBER_IDS = ["x", "y", "z"]


def is_feasible(candidates, remaining_capacity, max_per_question):
    member_counts = Counter(candidate.member_id for candidate in candidates)
    thread_counts = Counter(candidate.thread_id for candidate in candidates)
    if any(count > remaining_capacity[member_id] for member_id, count in member_counts.items()):
        return False
    return all(count <= max_per_question for count in thread_counts.values())


def compute_objective(candidates):
    """Return the count of covered questions and the probability sum, in order of precedence."""
    covered_count = len({candidate.thread_id for candidate in candidates})
    probability_sum = sum(candidate.probability for candidate in candidates)
    return covered_count, round(probability_sum, 6)


@given(
    percent_by_pair=st.dictionaries(
        st.tuples(st.sampled_from(THREAD_IDS), st.sampled_from(MEMBER_IDS)), st.integers(1, 33)
    ),
    remaining_capacity=st.fixed_dictionaries(dict.fromkeys(MEMBER_IDS, st.integers(0, 2))),
    max_per_question=st.integers(1, 2),
)
def test_solver_matches_exhaustive_search(percent_by_pair, remaining_capacity, max_per_question):
    candidates = [
        AssignmentCandidate(thread_id, member_id, percent / 100, is_newcomer=False)
        for (thread_id, member_id), percent in percent_by_pair.items()
    ]
    masks = product([False, True], repeat=len(candidates))
    subsets = [list(compress(candidates, mask)) for mask in masks]
    expected_objective = max(
        compute_objective(subset)
        for subset in subsets
        if is_feasible(subset, remaining_capacity, max_per_question)
    )

    solution = solve_assignment(candidates, remaining_capacity, max_per_question, newcomer_quota=0)

    assert is_feasible(solution, remaining_capacity, max_per_question)
    assert compute_objective(solution) == expected_objective


def test_solver_reserves_member_for_question_without_other_candidates():
    candidates = [
        AssignmentCandidate("easy", "x", 0.5, is_newcomer=False),
        AssignmentCandidate("easy", "y", 0.4, is_newcomer=False),
        AssignmentCandidate("hard", "x", 0.45, is_newcomer=False),
    ]
    solution = solve_assignment(candidates, {"x": 1, "y": 1}, max_per_question=1, newcomer_quota=0)
    assert solution == candidates[1:]


def test_newcomer_quota_selects_most_probable_newcomer():
    candidates = [
        AssignmentCandidate("question", "w", 0.5, is_newcomer=False),
        AssignmentCandidate("question", "x", 0.3, is_newcomer=False),
        AssignmentCandidate("question", "y", 0.02, is_newcomer=True),
        AssignmentCandidate("question", "z", 0.01, is_newcomer=True),
    ]
    remaining_capacity = {candidate.member_id: 1 for candidate in candidates}
    solution = solve_assignment(
        candidates, remaining_capacity, max_per_question=2, newcomer_quota=1
    )
    assert [candidate.member_id for candidate in solution] == ["w", "y"]


def test_newcomer_quota_does_not_assign_accumulated_deficit_at_once():
    totals = RequestTotals(request_count=1000, newcomer_request_count=0)
    assert compute_newcomer_quota(Policy(), totals, question_count=1) == 1


def test_newcomer_quota_is_zero_without_deficit():
    totals = RequestTotals(request_count=1000, newcomer_request_count=100)
    assert compute_newcomer_quota(Policy(), totals, question_count=1) == 0
