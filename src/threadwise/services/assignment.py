"""Assigning questions to members under the policy, and the log of requests."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import cast

from threadwise.community.assignment import RequestTotals, assign_members
from threadwise.community.eligibility import (
    MAX_CANDIDATE_COUNT,
    AssignmentCandidate,
    filter_eligible_candidates,
)
from threadwise.community.policy import Policy
from threadwise.community.results import Assignment, FeedbackValue, Request, RequestOutcome
from threadwise.records import Thread
from threadwise.routing.case import Case
from threadwise.routing.reference_time import get_future_threshold
from threadwise.routing.results import Expert
from threadwise.services.activity import ActivityService
from threadwise.services.directory import ForumDirectory
from threadwise.services.members import MemberService
from threadwise.services.posts import PostService
from threadwise.services.routing import RoutingService
from threadwise.store import backlog, request_log
from threadwise.store.request_log import NewRequest, RequestRow
from threadwise.timestamps import format_timestamp

NO_ELIGIBLE_MEMBER_NOTE = "Everyone suitable is away, quiet or at their cap."


@dataclass(frozen=True)
class _RankedQuestion:
    """A stored question with its top-ranked members."""

    thread: Thread
    experts: list[Expert]  # In descending order of probability.
    is_good_match: bool


class AssignmentService:
    """Chooses whom to ask about stored questions, and logs the requests. It sends nothing."""

    def __init__(
        self,
        directory: ForumDirectory,
        routing: RoutingService,
        posts: PostService,
        members: MemberService,
        activity: ActivityService,
    ) -> None:
        self._directory = directory
        self._routing = routing
        self._posts = posts
        self._members = members
        self._activity = activity

    def list_unanswered_ids(
        self, *, days: float | None = None, limit: int = 50, offset: int = 0
    ) -> list[str]:
        """List open, unanswered questions, newest first, up to `days` before the reference time.

        Questions dated in the future are omitted.
        """
        start_time = -math.inf if days is None else self._activity.get_window_start(days)
        end_time = get_future_threshold()
        return backlog.list_unanswered_ids(
            self._directory.store, start_time, end_time, limit, offset
        )

    def preview_assignments(
        self, thread_ids: Sequence[str], *, top: int | None = None, only_if_sure: bool = False
    ) -> list[Assignment]:
        """Return what `create_requests` would, without logging it or consuming any cap."""
        questions = self._rank_questions(thread_ids)
        with self._directory.store.begin_read():
            return self._assign_questions(questions, self._get_policy(top), only_if_sure)

    def create_requests(
        self,
        thread_ids: Sequence[str],
        *,
        top: int | None = None,
        only_if_sure: bool = False,
        allowed_member_ids: Collection[str] | None = None,
        via: str = "manual",
    ) -> list[Assignment]:
        """Assign up to `top` members to each of `thread_ids`, and log the requests.

        Assigning and logging are one transaction, so concurrent callers can neither exceed a cap
        nor ask about a question twice. `only_if_sure` requires a good match, and members who have
        answered a similar question. The caller delivers the requests.
        """
        questions = self._rank_questions(thread_ids, allowed_member_ids)
        with self._directory.store.begin_write():
            policy = self._get_policy(top)
            assignments = self._assign_questions(questions, policy, only_if_sure)
            request_time = time.time()
            for assignment in assignments:
                self._log_requests(assignment.thread, assignment.experts, policy, via, request_time)
        return assignments

    def list_eligible_experts(self, thread_id: str) -> list[Expert]:
        """Return every member who may be asked automatically about a question, best first."""
        [question] = self._rank_questions([thread_id])
        if not question.is_good_match or _is_future_dated(question.thread):
            return []
        with self._directory.store.begin_read():
            return self._filter_available(thread_id, question.experts, self._members.get_policy())

    def reserve_requests(self, thread_id: str, experts: Sequence[Expert], via: str) -> list[Expert]:
        """Log a request for each of `experts` who is still eligible, and return those experts."""
        store = self._directory.store
        with store.begin_write():
            policy = self._members.get_policy()
            available_experts = self._filter_available(thread_id, experts, policy)
            # The requests for one question share a timestamp, so the log lists them by probability.
            request_time = request_log.get_request_time(store, thread_id) or time.time()
            self._log_requests(thread_id, available_experts, policy, via, request_time)
        return available_experts

    def cancel_requests(self, thread_id: str, member_id: str | None = None) -> int:
        """Delete undelivered requests from the log, which frees capacity. Returns their count."""
        store = self._directory.store
        with store.begin_write():
            return request_log.remove_requests(store, thread_id, member_id)

    def list_requests(
        self,
        *,
        thread_id: str | None = None,
        member_id: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Request]:
        """List the logged requests with their outcomes, newest first."""
        rows = request_log.list_requests(self._directory.store, thread_id, member_id, limit, offset)
        return [_build_request(row) for row in rows]

    def record_feedback(self, thread_id: str, member_id: str, verdict: FeedbackValue) -> None:
        """Rate a suggestion. After `bad` or `declined`, the member is not asked that question."""
        store = self._directory.store
        with store.begin_write():
            self._posts.get_thread(thread_id)  # Raises `NotFoundError` for an unknown id.
            self._members.require_member(member_id)
            request_log.set_feedback(store, thread_id, member_id, verdict)

    def _get_policy(self, top: int | None) -> Policy:
        policy = self._members.get_policy()
        return policy if top is None else replace(policy, per_question=top)

    def _rank_questions(
        self, thread_ids: Sequence[str], allowed_member_ids: Collection[str] | None = None
    ) -> list[_RankedQuestion]:
        """Rank members for stored threads on the forum's current state."""
        threads = [self._posts.get_thread(thread_id) for thread_id in dict.fromkeys(thread_ids)]
        rankings = self._routing.route_threads(
            threads, top=MAX_CANDIDATE_COUNT, create_case=Case.from_current_state
        )
        questions = []
        for thread, ranking in zip(threads, rankings, strict=True):
            experts = ranking.experts
            if allowed_member_ids is not None:
                experts = [expert for expert in experts if expert.user in allowed_member_ids]
            questions.append(_RankedQuestion(thread, experts, ranking.good_match))
        return questions

    def _assign_questions(
        self, questions: Sequence[_RankedQuestion], policy: Policy, only_if_sure: bool
    ) -> list[Assignment]:
        """Solve one assignment for all `questions`. The caller holds a transaction."""
        active_ids = self._activity.get_active_ids(policy)
        skip_reasons = {}
        candidates = []
        for question in questions:
            thread_id = question.thread.id
            skip_reason = self._get_skip_reason(question, only_if_sure)
            if skip_reason:
                skip_reasons[thread_id] = skip_reason
            else:
                candidates += self._list_candidates(
                    thread_id, question.experts, policy, active_ids, only_if_sure
                )

        question_count = len(questions) - len(skip_reasons)
        capacity = self._members.get_capacity(policy)
        totals = RequestTotals(*request_log.count_requests(self._directory.store))
        selected_candidates = assign_members(candidates, question_count, capacity, totals)

        selected_pairs = {(each.thread_id, each.member_id) for each in selected_candidates}
        return [
            _build_assignment(question, selected_pairs, skip_reasons.get(question.thread.id))
            for question in questions
        ]

    def _get_skip_reason(self, question: _RankedQuestion, only_if_sure: bool) -> str | None:
        """Return why no member may be asked about `question`, or None if some may."""
        thread = question.thread
        if request_log.get_asked_member_ids(self._directory.store, thread.id):
            return "Members have been asked for this question already."
        if thread.closed or any(answer.accepted for answer in thread.answers):
            return "The question is closed or solved."
        if _is_future_dated(thread):
            return "The question is dated in the future."
        if only_if_sure and not question.is_good_match:
            return "Nobody is a good match."
        return None

    def _list_candidates(
        self,
        thread_id: str,
        experts: Sequence[Expert],
        policy: Policy,
        active_ids: Collection[str],
        only_if_sure: bool,
    ) -> list[AssignmentCandidate]:
        """Return a candidate for each eligible expert, regardless of remaining capacity."""
        excluded_ids = request_log.get_excluded_member_ids(self._directory.store, thread_id)
        candidates = [
            AssignmentCandidate(
                thread_id, expert.user, expert.probability, policy.is_newcomer(expert.answers)
            )
            for expert in experts
            if expert.user not in excluded_ids and (not only_if_sure or _has_similar_answer(expert))
        ]
        return filter_eligible_candidates(candidates, policy, active_ids)

    def _filter_available(
        self, thread_id: str, experts: Sequence[Expert], policy: Policy
    ) -> list[Expert]:
        """Return the eligible `experts` with remaining capacity and no request for the thread."""
        active_ids = self._activity.get_active_ids(policy)
        candidates = self._list_candidates(
            thread_id, experts, policy, active_ids, only_if_sure=True
        )
        member_ids = {candidate.member_id for candidate in candidates}
        member_ids -= request_log.get_asked_member_ids(self._directory.store, thread_id)
        capacity = self._members.get_capacity(policy)
        return [
            expert
            for expert in experts
            if expert.user in member_ids and capacity.count_remaining_requests(expert.user)
        ]

    def _log_requests(
        self,
        thread_id: str,
        experts: Sequence[Expert],
        policy: Policy,
        via: str,
        request_time: float,
    ) -> None:
        requests = [
            NewRequest(
                thread_id=thread_id,
                member_id=expert.user,
                request_time=request_time,
                via=via,
                probability=expert.probability,
                is_newcomer=policy.is_newcomer(expert.answers),
            )
            for expert in experts
        ]
        request_log.add_requests(self._directory.store, requests)


def _build_assignment(
    question: _RankedQuestion, selected_pairs: Collection[tuple[str, str]], skip_reason: str | None
) -> Assignment:
    """Build the result for `question` from the selected (thread id, member id) pairs."""
    thread = question.thread
    experts = [expert for expert in question.experts if (thread.id, expert.user) in selected_pairs]
    is_good_match = question.is_good_match
    note = None
    if experts:
        is_good_match = is_good_match and any(map(_has_similar_answer, experts))
    else:
        note = skip_reason or NO_ELIGIBLE_MEMBER_NOTE
    return Assignment(
        thread=thread.id,
        title=thread.title,
        url=thread.url,
        date=format_timestamp(thread.created or 0),
        experts=experts,
        good_match=is_good_match,
        note=note,
    )


def _build_request(row: RequestRow) -> Request:
    return Request(
        thread=row.thread_id,
        title=row.title,
        url=row.url,
        user=row.member_id,
        name=row.member_name,
        asked=format_timestamp(int(row.request_time)),
        via=row.via,
        probability=row.probability,
        newcomer=bool(row.is_newcomer),
        outcome=cast(RequestOutcome, row.outcome),
        hours_to_answer=row.hours_to_answer,
        feedback=cast(FeedbackValue | None, row.feedback),
    )


def _is_future_dated(thread: Thread) -> bool:
    return thread.created is not None and thread.created > get_future_threshold()


def _has_similar_answer(expert: Expert) -> bool:
    """Return whether `expert` is ranked for a similar answer, and not for activity alone."""
    return any(reason.kind == "answer" for reason in expert.reasons)
