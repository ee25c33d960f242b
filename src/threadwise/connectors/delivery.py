"""Sending the requests for one question, and replacing members who cannot be notified."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from threadwise.connectors import rate_limits
from threadwise.connectors.citations import CitationRefresher
from threadwise.connectors.due_questions import DueQuestions
from threadwise.connectors.http import RefusedError, UnavailableError
from threadwise.connectors.interface import (
    Channel,
    SetupError,
    ThreadRefusedError,
    TooManyRecipientsError,
)
from threadwise.connectors.results import Outcome
from threadwise.records import Thread
from threadwise.routing.results import Expert
from threadwise.store import Store, request_log, sync_state

NOT_DUE_NOTE = "The question is no longer due, or acting has been disabled."
UNREACHABLE_NOTE = "Every matching member is renamed, suspended or busy, or accepts no messages."
UNAVAILABLE_NOTE = "Every matching member is away, inactive or at their cap."


class Assignments(Protocol):
    """The part of `AssignmentService` that enforces the fair-routing rules."""

    def list_eligible_experts(self, thread_id: str) -> list[Expert]: ...

    def reserve_requests(
        self, thread_id: str, experts: Sequence[Expert], via: str
    ) -> list[Expert]: ...

    def cancel_requests(self, thread_id: str, member_id: str | None = None) -> int: ...


class MemberAvailability(Protocol):
    """The part of `MemberService` that reports opt-outs and absences."""

    def get_unavailable_ids(self) -> Collection[str]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class DeliveryContext:
    """The dependencies that all deliveries of one round share."""

    store: Store
    assignments: Assignments
    members: MemberAvailability
    due_questions: DueQuestions
    citations: CitationRefresher
    channel: Channel
    method: str


class RequestCancelledError(Exception):
    """A reserved request became invalid before it was sent."""


@dataclass(slots=True)
class DeliveryResult:
    """The outcome for one question, and the members who were or may have been notified."""

    outcome: Outcome
    recipients: list[Expert] = field(default_factory=list)
    note: str | None = None


class Delivery:
    """The state of asking `target_count` of the `candidates` about `thread`.

    Each request is logged, and the question is marked `unconfirmed`, before anything is sent. A
    crash can therefore lose a request but cannot repeat one.
    """

    def __init__(
        self,
        context: DeliveryContext,
        thread: Thread,
        candidates: Sequence[Expert],
        target_count: int,
    ) -> None:
        """`candidates` is in descending order of preference."""
        self._context = context
        self._store = context.store
        self._channel = context.channel
        self._method = context.method
        self._recipient_mode = context.channel.methods[context.method]
        self._thread = thread
        self._candidates = deque(candidates)
        self._target_count = target_count
        self._recipients: list[Expert] = []
        self._errors: list[RefusedError | UnavailableError] = []
        self._is_claimed = False
        self._is_unconfirmed = False
        self._is_postponed = False
        self._is_abandoned = False
        self._has_setup_error = False
        self._unreachable_count = 0

    def send_requests(self) -> DeliveryResult:
        """Try candidates until `target_count` are notified, and record the outcome."""
        try:
            self._limit_target_count()
            while len(self._recipients) < self._target_count:
                group = self._reserve_next_group()
                if not group or not self._send_to_group(group):
                    break
        except (RefusedError, UnavailableError) as error:
            # A lookup failed, and lookups send nothing.
            self._postpone(error, rate_limits.READ_SCOPE)
        return self._record_result()

    def _limit_target_count(self) -> None:
        if self._recipient_mode == "single":
            self._target_count = 1
        recipient_limit = self._channel.fetch_recipient_limit(self._method)
        if recipient_limit is not None:
            self._target_count = min(self._target_count, recipient_limit)

    def _reserve_next_group(self) -> list[Expert]:
        """Log a request for each recipient of the next HTTP request, and return them."""
        group_size = self._target_count if self._recipient_mode == "group" else 1
        while group := self._take_reachable_candidates(group_size):
            with self._store.begin_write():
                if not self._claim_question():
                    return []
                reserved = self._context.assignments.reserve_requests(
                    self._thread.id, group, self._method
                )
                if len(reserved) == len(group):
                    return reserved
                # A member became ineligible after ranking. Form the group again without them.
                self._requeue_group(reserved)
        return []

    def _take_reachable_candidates(self, max_count: int) -> list[Expert]:
        group: list[Expert] = []
        while self._candidates and len(group) < max_count:
            candidate = self._candidates.popleft()
            if self._channel.can_notify(self._method, candidate):
                group.append(self._context.citations.refresh_reasons(candidate))
            else:
                self._unreachable_count += 1
        return group

    def _claim_question(self) -> bool:
        """Claim the question, or confirm an earlier claim, inside a write transaction."""
        if self._is_claimed:
            may_proceed = self._context.due_questions.needs_requests(self._thread.id)
        else:
            may_proceed = self._context.due_questions.is_due(self._thread.id)
        if not may_proceed:
            self._is_abandoned = True
        elif not self._is_claimed:
            sync_state.create_action(self._store, self._thread.id, self._method, "unconfirmed")
            self._is_claimed = True
        return may_proceed

    def _send_to_group(self, group: list[Expert]) -> bool:
        """Send one request, and return whether further candidates may be tried."""
        try:
            # Pacing and retries can delay a request by minutes, so every attempt is validated.
            with self._channel.http.use_precondition(lambda: self._validate_group(group)):
                self._channel.send_request(self._method, self._thread, group)
        except RequestCancelledError:
            self._requeue_group(group)  # reserving again drops the ineligible members
        except TooManyRecipientsError:
            self._requeue_group(group)
            self._target_count = len(group) - 1
        except SetupError as error:
            self._errors.append(error)
            self._cancel_group(group)
            self._has_setup_error = True
            return False
        except RefusedError as error:
            self._errors.append(error)
            self._cancel_group(group)
            is_shared_request = self._recipient_mode == "group"
            return not (is_shared_request or isinstance(error, ThreadRefusedError))
        except UnavailableError as error:
            return self._handle_unavailable(group, error)
        else:
            self._recipients += group
            return self._sends_separate_requests()
        return True

    def _handle_unavailable(self, group: list[Expert], error: UnavailableError) -> bool:
        """Postpone the request or mark it unconfirmed, and return whether to continue."""
        if not error.may_have_succeeded:
            self._cancel_group(group)
            self._postpone(error, self._method)
            return False
        rate_limits.record_pause(self._store, self._method, error)
        self._errors.append(error)
        self._is_unconfirmed = True
        self._recipients += group
        return error.retry_after <= 0 and self._sends_separate_requests()

    def _sends_separate_requests(self) -> bool:
        return self._recipient_mode == "individual"

    def _validate_group(self, group: list[Expert]) -> None:
        member_ids = {expert.user for expert in group}
        # Erasing a member deletes their logged requests.
        is_logged = member_ids <= request_log.get_asked_member_ids(self._store, self._thread.id)
        is_available = member_ids.isdisjoint(self._context.members.get_unavailable_ids())
        is_needed = self._context.due_questions.needs_requests(self._thread.id)
        if not (is_logged and is_available and is_needed):
            raise RequestCancelledError

    def _cancel_group(self, group: list[Expert]) -> None:
        with self._store.begin_write():
            for expert in group:
                self._context.assignments.cancel_requests(self._thread.id, expert.user)

    def _requeue_group(self, group: list[Expert]) -> None:
        self._cancel_group(group)
        self._candidates.extendleft(reversed(group))

    def _postpone(self, error: RefusedError | UnavailableError, pause_scope: str) -> None:
        if isinstance(error, UnavailableError):
            rate_limits.record_pause(self._store, pause_scope, error)
        self._errors.append(error)
        self._is_postponed = True

    def _record_result(self) -> DeliveryResult:
        """Store a final outcome, or release the question so that a later round retries it."""
        store = self._store
        with store.begin_write():
            result = self._build_result()
            is_retryable = result.outcome in ("postponed", "silent") or self._has_setup_error
            is_final = bool(result.recipients) or not is_retryable
            if is_final and not self._is_claimed and not self._claim_question():
                return DeliveryResult("silent", note=NOT_DUE_NOTE)
            if is_final:
                sync_state.set_action_outcome(store, self._thread.id, result.outcome)
            elif self._is_claimed:
                sync_state.delete_action(store, self._thread.id)
        return result

    def _build_result(self) -> DeliveryResult:
        error_note = " ".join(dict.fromkeys(map(str, self._errors)))
        if self._recipients:
            outcome: Outcome = "unconfirmed" if self._is_unconfirmed else "sent"
            return DeliveryResult(outcome, self._recipients, error_note)
        if self._is_abandoned:
            return DeliveryResult("silent", note=NOT_DUE_NOTE)
        if self._is_postponed:
            return DeliveryResult("postponed", note=error_note)
        if self._errors:
            return DeliveryResult("refused", note=error_note)
        if self._unreachable_count:
            return DeliveryResult("unreachable", note=UNREACHABLE_NOTE)
        return DeliveryResult("silent", note=UNAVAILABLE_NOTE)
