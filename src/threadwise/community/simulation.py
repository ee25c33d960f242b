"""Replays past questions under several policies, to measure hit rate against member load."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from threadwise.community.assignment import RequestTotals, assign_members
from threadwise.community.eligibility import (
    MAX_CANDIDATE_COUNT,
    AssignmentCandidate,
    MemberCapacity,
    compute_activity_start,
    filter_eligible_candidates,
)
from threadwise.community.policy import MAX_WEEKLY_CAP, WEEK_SECONDS, Policy
from threadwise.evaluation.splits import Split
from threadwise.progress import ProgressCallback, track_progress
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.case import Case
from threadwise.routing.reference_time import WINDOW_SIZE
from threadwise.routing.targets import iterate_cases

SIMULATED_WEEKLY_CAPS = (10, 5, 3, 1)
BUSIEST_MEMBER_COUNT = 10


@dataclass(frozen=True, slots=True)
class SimulatedQuestion:
    """A solved question, with the members who were eligible at `query_time`."""

    query_time: float
    solver_id: str
    candidates: list[AssignmentCandidate]


@dataclass(frozen=True, slots=True)
class Scenario:
    """A policy to simulate."""

    name: str
    policy: Policy
    # Whether each week's questions are assigned together at its end, instead of on arrival.
    is_weekly_batch: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class SimulationResult:
    """The outcome of one scenario. The fields are JSON keys."""

    rules: str  # The name of the scenario.
    questions: int
    hits: float  # The fraction of questions whose solver was asked.
    requests: int
    members: int  # The count of members with at least one request.
    heaviest_week: int  # The most requests to one member in any seven days.
    busiest_share: float  # The fraction of requests to the `BUSIEST_MEMBER_COUNT` busiest members.
    newcomer_share: float  # The fraction of requests to newcomers.


class _SimulatedRequestLog:
    """The in-memory counterpart of the stored request log. Timestamps must not decrease."""

    def __init__(self) -> None:
        self.request_counts: Counter[str] = Counter()
        self.weekly_request_counts: Counter[str] = Counter()
        self.max_weekly_request_count = 0
        self.totals = RequestTotals(request_count=0, newcomer_request_count=0)
        self._weekly_requests: deque[tuple[float, str]] = deque()  # (timestamp, member id)

    def expire_requests(self, current_time: float) -> None:
        """Remove from `weekly_request_counts` the requests that are at least a week old."""
        while self._weekly_requests and self._weekly_requests[0][0] <= current_time - WEEK_SECONDS:
            _, member_id = self._weekly_requests.popleft()
            self.weekly_request_counts[member_id] -= 1

    def add_request(self, candidate: AssignmentCandidate, request_time: float) -> None:
        member_id = candidate.member_id
        self._weekly_requests.append((request_time, member_id))
        self.request_counts[member_id] += 1
        self.weekly_request_counts[member_id] += 1
        self.max_weekly_request_count = max(
            self.max_weekly_request_count, self.weekly_request_counts[member_id]
        )
        self.totals = RequestTotals(
            request_count=self.totals.request_count + 1,
            newcomer_request_count=self.totals.newcomer_request_count + candidate.is_newcomer,
        )


def compare_policies(
    model: CalibratedRanker, split: Split, policy: Policy, progress: ProgressCallback
) -> list[SimulationResult]:
    """Simulate `policy`, and variants with other caps, on the test questions of `split`."""
    questions = list(_rank_questions(model, split, policy, progress))
    scenarios = track_progress(_build_scenarios(policy), "Simulating caps", progress)
    return [simulate_scenario(questions, scenario) for scenario in scenarios]


def simulate_scenario(
    questions: Sequence[SimulatedQuestion], scenario: Scenario
) -> SimulationResult:
    """Assign members to `questions`, which are in time order. Preferences are not applied."""

    def get_request_time(question: SimulatedQuestion) -> float:
        if scenario.is_weekly_batch:
            return (question.query_time // WEEK_SECONDS + 1) * WEEK_SECONDS
        return question.query_time

    log = _SimulatedRequestLog()
    hit_count = 0
    for request_time, group in groupby(questions, get_request_time):
        batch = list(group)
        log.expire_requests(request_time)
        candidates = [candidate for question in batch for candidate in question.candidates]
        capacity = MemberCapacity(scenario.policy, log.weekly_request_counts)
        selected_candidates = set(assign_members(candidates, len(batch), capacity, log.totals))
        for candidate in selected_candidates:
            log.add_request(candidate, request_time)
        hit_count += sum(_is_solver_selected(question, selected_candidates) for question in batch)

    request_count = log.totals.request_count
    busiest_members = log.request_counts.most_common(BUSIEST_MEMBER_COUNT)
    return SimulationResult(
        rules=scenario.name,
        questions=len(questions),
        hits=hit_count / len(questions),
        requests=request_count,
        members=len(log.request_counts),
        heaviest_week=log.max_weekly_request_count,
        busiest_share=sum(count for _, count in busiest_members) / max(request_count, 1),
        newcomer_share=log.totals.newcomer_request_count / max(request_count, 1),
    )


def _is_solver_selected(
    question: SimulatedQuestion, selected_candidates: set[AssignmentCandidate]
) -> bool:
    return any(
        candidate.member_id == question.solver_id and candidate in selected_candidates
        for candidate in question.candidates
    )


def _build_scenarios(policy: Policy) -> list[Scenario]:
    unlimited_policy = replace(policy, weekly_cap=MAX_WEEKLY_CAP, newcomer_share=0)
    weekly_caps = sorted({*SIMULATED_WEEKLY_CAPS, policy.weekly_cap}, reverse=True)
    current_name = f"cap {policy.weekly_cap}"
    return [
        Scenario("no cap, no newcomer share", unlimited_policy),
        *(Scenario(f"cap {cap}", replace(policy, weekly_cap=cap)) for cap in weekly_caps),
        Scenario(f"{current_name}, no newcomer share", replace(policy, newcomer_share=0)),
        Scenario(f"{current_name}, a week's backlog at once", policy, is_weekly_batch=True),
    ]


def _rank_questions(
    model: CalibratedRanker, split: Split, policy: Policy, progress: ProgressCallback
) -> Iterator[SimulatedQuestion]:
    history = split.training.history
    targets = track_progress(split.test, "Replaying", progress)
    for target, case in zip(targets, iterate_cases(history, split.test), strict=True):
        yield SimulatedQuestion(
            query_time=target.query_time,
            solver_id=history.member_ids[target.target_member],
            candidates=_list_eligible_candidates(model, case, policy),
        )


def _list_eligible_candidates(
    model: CalibratedRanker, case: Case, policy: Policy
) -> list[AssignmentCandidate]:
    """Rank members for `case`, and apply the eligibility rules as of its query time."""
    answer_times = case.history.answers.created
    activity_start = compute_activity_start(answer_times[-WINDOW_SIZE:], policy, case.query_time)
    members, probabilities = model.rank_members(case, MAX_CANDIDATE_COUNT)
    candidates = []
    active_ids = set()
    for member, probability in zip(members, probabilities, strict=True):
        member_id = case.history.member_ids[member]
        answer_rows = case.get_answer_rows(member)
        if answer_times[answer_rows[-1]] >= activity_start:
            active_ids.add(member_id)
        is_newcomer = policy.is_newcomer(len(answer_rows))
        candidates.append(AssignmentCandidate(case.thread.id, member_id, probability, is_newcomer))
    return filter_eligible_candidates(candidates, policy, active_ids)
