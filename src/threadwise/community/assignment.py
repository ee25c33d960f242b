"""Assigning members to questions under their caps. Live assignment and the simulation share this.

One member writes a question's accepted answer, so the sum of the selected probabilities is the
expected number of questions whose solver is asked. An integer program maximizes that sum.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from threadwise.community.eligibility import AssignmentCandidate, MemberCapacity
from threadwise.community.policy import Policy

# The reward per request that counts toward a goal. It exceeds any gain in probability from moving
# one request, so goals take precedence over the sum of probabilities.
GOAL_REWARD = 2.0


class RequestTotals(NamedTuple):
    """The counts of all earlier requests, and of those to newcomers."""

    request_count: int
    newcomer_request_count: int


class _CandidateGroup(NamedTuple):
    """Indices into the candidate list, with a limit or goal on how many are selected."""

    indices: list[int]
    bound: int


def assign_members(
    candidates: Sequence[AssignmentCandidate],
    question_count: int,
    capacity: MemberCapacity,
    totals: RequestTotals,
) -> list[AssignmentCandidate]:
    """Select the requests to make, from the eligible `candidates` of `question_count` questions.

    `question_count` includes questions without any candidate.
    """
    remaining_capacity = {
        candidate.member_id: capacity.count_remaining_requests(candidate.member_id)
        for candidate in candidates
    }
    policy = capacity.policy
    newcomer_quota = compute_newcomer_quota(policy, totals, question_count)
    return solve_assignment(candidates, remaining_capacity, policy.per_question, newcomer_quota)


def compute_newcomer_quota(policy: Policy, totals: RequestTotals, question_count: int) -> int:
    """Return how many requests for the next `question_count` questions should go to newcomers."""
    final_request_count = totals.request_count + question_count * policy.per_question
    target_count = math.floor(policy.newcomer_share * final_request_count)
    deficit = target_count - totals.newcomer_request_count
    # A deficit that accumulated while no newcomer was eligible is not assigned in one batch.
    max_quota = math.ceil(policy.newcomer_share * question_count * policy.per_question)
    return max(0, min(max_quota, deficit))


def solve_assignment(
    candidates: Sequence[AssignmentCandidate],
    remaining_capacity: Mapping[str, int],
    max_per_question: int,
    newcomer_quota: int,
) -> list[AssignmentCandidate]:
    """Return the subset of `candidates` with the largest sum of probabilities.

    The limits `remaining_capacity` (by member id) and `max_per_question` always hold. Two goals
    take precedence over the sum, as far as the limits allow: each question gets at least one
    member, and `newcomer_quota` requests go to newcomers.
    """
    candidates = [each for each in candidates if remaining_capacity[each.member_id] > 0]
    if not candidates:
        return []
    indices_by_thread = defaultdict(list)
    indices_by_member = defaultdict(list)
    newcomer_indices = []
    for index, candidate in enumerate(candidates):
        indices_by_thread[candidate.thread_id].append(index)
        indices_by_member[candidate.member_id].append(index)
        if candidate.is_newcomer:
            newcomer_indices.append(index)

    limits = [_CandidateGroup(indices, max_per_question) for indices in indices_by_thread.values()]
    for member_id, indices in indices_by_member.items():
        limits.append(_CandidateGroup(indices, remaining_capacity[member_id]))
    goals = [_CandidateGroup(indices, 1) for indices in indices_by_thread.values()]
    goals.append(_CandidateGroup(newcomer_indices, newcomer_quota))

    probabilities = [candidate.probability for candidate in candidates]
    return [candidates[index] for index in _solve_integer_program(probabilities, limits, goals)]


def _solve_integer_program(
    probabilities: list[float], limits: list[_CandidateGroup], goals: list[_CandidateGroup]
) -> list[int]:
    """Return the indices of the selected candidates, in ascending order.

    Each candidate has a binary variable `x`, and each goal an integer variable `g`:

        maximize    probabilities @ x + GOAL_REWARD * sum(g)
        subject to  sum(x[limit.indices]) <= limit.bound                for each limit
                    g - sum(x[goal.indices]) <= 0  and  g <= goal.bound  for each goal
    """
    # Imported here because `scipy.optimize` is slow to load, and routing does not need it.
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import csr_array

    candidate_count = len(probabilities)
    matrix_entries = []  # (row, column, coefficient)
    for row, limit in enumerate(limits):
        matrix_entries += [(row, index, 1) for index in limit.indices]
    for goal_index, goal in enumerate(goals):
        row = len(limits) + goal_index
        matrix_entries.append((row, candidate_count + goal_index, 1))
        matrix_entries += [(row, index, -1) for index in goal.indices]
    rows, columns, coefficients = zip(*matrix_entries, strict=True)
    constraint_matrix = csr_array((coefficients, (rows, columns)))
    row_bounds = [limit.bound for limit in limits] + [0] * len(goals)
    variable_bounds = [1] * candidate_count + [goal.bound for goal in goals]
    rewards = np.array(probabilities + [GOAL_REWARD] * len(goals))

    solution = milp(
        -rewards,  # `milp` minimizes.
        constraints=LinearConstraint(constraint_matrix, ub=row_bounds),
        bounds=Bounds(0, variable_bounds),
        integrality=1,
        options={"mip_rel_gap": 0, "presolve": False},
    )
    is_selected = np.round(solution.x[:candidate_count])
    return np.flatnonzero(is_selected).tolist()
