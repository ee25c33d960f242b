"""One round of acting: checking limits and permissions, then delivering each assignment."""

import time
from functools import cached_property
from typing import Protocol

from threadwise.community.results import Assignment
from threadwise.connectors import rate_limits
from threadwise.connectors.delivery import NOT_DUE_NOTE, Delivery, DeliveryContext, DeliveryResult
from threadwise.connectors.http import RefusedError, UnavailableError
from threadwise.connectors.interface import Connector, UnexpectedEffectError
from threadwise.connectors.results import Action, Outcome
from threadwise.connectors.synchronizer import Synchronizer
from threadwise.errors import ThreadwiseError
from threadwise.records import Thread
from threadwise.store import sync_state
from threadwise.timestamps import HOUR_SECONDS

MAX_QUESTIONS_PER_HOUR = 20


class ThreadLookup(Protocol):
    """The part of `PostService` that reads a stored thread."""

    def get_thread(self, thread_id: str) -> Thread: ...


class NotificationDispatcher:
    """Sends the requests of one round. `synchronizer` is None if the forum is not connected."""

    def __init__(
        self, context: DeliveryContext, threads: ThreadLookup, synchronizer: Synchronizer | None
    ) -> None:
        self._context = context
        self._threads = threads
        self._synchronizer = synchronizer

    def dispatch_requests(self, assignment: Assignment) -> Action:
        """Ask members about the question of `assignment`, and return the outcome."""
        if assignment.experts:
            result = (
                self._check_limits()
                or self._prepare_question(assignment.thread)
                or self._deliver_requests(assignment)
            )
        else:
            result = DeliveryResult("silent", note=assignment.note)
        return _build_action(assignment.thread, self._context.method, result)

    @cached_property
    def _permission_errors(self) -> list[str]:
        """The reasons why no request can be sent. The service is queried once per round."""
        try:
            results = list(self._context.channel.check_permissions(self._context.method))
        except RefusedError as error:
            return [str(error)]
        return [result.text for result in results if result.ok is False]

    def _check_limits(self) -> DeliveryResult | None:
        """Return a result if a pause or the hourly limit postpones the question."""
        store = self._context.store
        pause_note = rate_limits.describe_pause(store, rate_limits.READ_SCOPE, self._context.method)
        if pause_note:
            return DeliveryResult("postponed", note=pause_note)
        recent_actions = sync_state.list_actions(store, since=time.time() - HOUR_SECONDS)
        if len(recent_actions) >= MAX_QUESTIONS_PER_HOUR:
            note = f"The limit of {MAX_QUESTIONS_PER_HOUR} questions per hour is reached."
            return DeliveryResult("postponed", note=note)
        return None

    def _prepare_question(self, thread_id: str) -> DeliveryResult | None:
        """Check the permissions and refresh the thread. Return a result if nothing may be sent.

        No result is stored, so the question is retried once the cause is fixed.
        """
        try:
            if self._permission_errors:
                return DeliveryResult("refused", note=" ".join(self._permission_errors))
            if self._synchronizer and self._synchronizer.is_synced_thread(thread_id):
                self._synchronizer.refresh_thread(thread_id)
            elif isinstance(self._context.channel, Connector):
                return DeliveryResult("silent", note="The thread is not from the connected site.")
        except (RefusedError, UnavailableError) as error:
            if isinstance(error, UnavailableError):
                rate_limits.record_pause(self._context.store, rate_limits.READ_SCOPE, error)
            return DeliveryResult("postponed", note=str(error))
        if not self._context.due_questions.is_due(thread_id):
            return DeliveryResult("silent", note=NOT_DUE_NOTE)
        return None

    def _deliver_requests(self, assignment: Assignment) -> DeliveryResult:
        # The assignment balances load over all due questions, so its members precede replacements.
        assigned_ids = {expert.user for expert in assignment.experts}
        eligible_experts = self._context.assignments.list_eligible_experts(assignment.thread)
        candidates = sorted(eligible_experts, key=lambda expert: expert.user not in assigned_ids)
        thread = self._threads.get_thread(assignment.thread)
        delivery = Delivery(self._context, thread, candidates, target_count=len(assigned_ids))
        try:
            return delivery.send_requests()
        except UnexpectedEffectError as error:
            self._context.due_questions.switch_to_dry_run()
            raise ThreadwiseError(f"{error} Acting has been switched to a dry run.") from error


def build_dry_run_action(assignment: Assignment, method: str) -> Action:
    """Return the action that reports `assignment` without sending anything."""
    outcome: Outcome = "dry run" if assignment.experts else "silent"
    result = DeliveryResult(outcome, list(assignment.experts), assignment.note)
    return _build_action(assignment.thread, method, result)


def _build_action(thread_id: str, method: str, result: DeliveryResult) -> Action:
    return Action(
        thread=thread_id,
        method=method,
        outcome=result.outcome,
        members=[expert.name for expert in result.recipients],
        note=result.note or None,
    )
