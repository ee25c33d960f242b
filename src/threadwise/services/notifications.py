"""Acting: sending requests to members automatically, with its settings and diagnostics."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from threadwise.connectors.results import (
    ALL_CATEGORIES,
    Action,
    DiagnosticResult,
    NotificationSettings,
)
from threadwise.errors import InputError, NotFoundError, ThreadwiseError
from threadwise.services.assignment import AssignmentService
from threadwise.services.directory import ForumDirectory
from threadwise.services.members import MemberService
from threadwise.services.models import ModelService
from threadwise.services.posts import PostService
from threadwise.services.sync import SyncService
from threadwise.store import sync_state
from threadwise.text.encoder import Encoder, is_no_encoder
from threadwise.timestamps import DAY_SECONDS, TimestampLike, format_timestamp, parse_timestamp

if TYPE_CHECKING:
    from threadwise.connectors.dispatcher import NotificationDispatcher
    from threadwise.connectors.due_questions import DueQuestions


class NotificationService:
    """Implements the `acting`, `act` and `doctor` commands."""

    def __init__(
        self,
        directory: ForumDirectory,
        sync: SyncService,
        assignments: AssignmentService,
        posts: PostService,
        members: MemberService,
        models: ModelService,
    ) -> None:
        self._directory = directory
        self._sync = sync
        self._assignments = assignments
        self._posts = posts
        self._members = members
        self._models = models

    def get_settings(self) -> NotificationSettings:
        """Return the saved settings, else a dry run with the service's default method."""
        from threadwise.connectors.configuration import list_methods

        fields = sync_state.get_setting(self._directory.store, "acting")
        if fields:
            return NotificationSettings(**fields)
        return NotificationSettings(method=list_methods(self._sync.get_connection())[0])

    def update_settings(
        self,
        *,
        on: Sequence[str] = (),
        off: Sequence[str] = (),
        method: str | None = None,
        delay_hours: float | None = None,
        live: bool | None = None,
    ) -> NotificationSettings:
        """Enable the categories `on`, disable those in `off`, and set the other given values.

        Raises `InputError` if the result is live and a required permission is missing.
        """
        from threadwise.connectors import configuration, diagnostics

        settings = self.get_settings()
        connection = self._sync.get_connection()
        categories: dict[str, Collection[str]] = dict.fromkeys(settings.categories, ())
        # Disabling an enabled category needs no request, so it works while the site is down.
        if on or set(off) - {*categories, ALL_CATEGORIES}:
            categories |= self._list_categories()
        enabled_ids = [configuration.resolve_category(name, categories) for name in on]
        disabled_ids = [configuration.resolve_category(name, categories) for name in off]
        settings = replace(
            configuration.update_categories(settings, enabled_ids, disabled_ids, live),
            method=configuration.validate_method(method or settings.method, connection),
            delay_hours=settings.delay_hours if delay_hours is None else delay_hours,
        )
        if settings.live and (live or method):
            results = diagnostics.check_remote_setup(connection, settings.method)
            failures = [result.text for result in results if result.ok is False]
            if failures:
                raise InputError(f"Acting cannot go live. {' '.join(failures)}")
        sync_state.set_setting(self._directory.store, "acting", settings)
        return settings

    def dispatch_due_requests(
        self, *, dry_run: bool = False, backlog_since: TimestampLike | None = None
    ) -> list[Action]:
        """Ask members about each due question. Nothing is sent unless the settings are live."""
        from threadwise.connectors.dispatcher import build_dry_run_action
        from threadwise.connectors.due_questions import DueQuestions

        settings = self.get_settings()
        backlog_start = None if backlog_since is None else parse_timestamp(backlog_since)
        due_questions = DueQuestions(self._directory.store, backlog_start)
        due_ids = due_questions.list_thread_ids(settings)
        if not due_ids:
            return []
        assignments = self._assignments.preview_assignments(due_ids, only_if_sure=True)
        if dry_run or not settings.live:
            return [build_dry_run_action(assignment, settings.method) for assignment in assignments]
        with self._open_dispatcher(settings.method, due_questions) as dispatcher:
            return [dispatcher.dispatch_requests(assignment) for assignment in assignments]

    def list_actions(self, days: float = 7) -> list[dict[str, object]]:
        """List the delivery attempts of the last `days` days, one per question, newest first."""
        rows = sync_state.list_actions(self._directory.store, time.time() - days * DAY_SECONDS)
        return [row | {"at": format_timestamp(int(row["at"]))} for row in rows]

    def run_diagnostics(
        self, address: str | None = None, *, service: str | None = None, method: str | None = None
    ) -> list[DiagnosticResult]:
        """Test the credentials and the setup for `method` or the saved one. Sends nothing."""
        from threadwise.connectors import configuration, diagnostics

        connection = self._sync.resolve_connection(address, service)
        settings = self.get_settings() if self._directory.exists else None
        if not method and settings and (settings.categories or settings.live):
            method = settings.method
        if not (connection or method):
            raise NotFoundError("This forum is not connected yet. Give the URL to check.")
        method = configuration.validate_method(method, connection) if method else None
        results = diagnostics.check_remote_setup(connection, method)
        if not (method and settings and connection == self._sync.get_connection()):
            return results

        failures = self._list_local_failures(settings, method)
        if connection and all(result.ok is not False for result in results):
            failures += diagnostics.list_coverage_failures(
                self._directory.store,
                connection,
                replace(settings, method=method),
                unavailable_ids=self._members.get_unavailable_ids(),
            )
        return results + [DiagnosticResult(False, failure) for failure in failures]

    @contextmanager
    def _open_dispatcher(
        self, method: str, due_questions: DueQuestions
    ) -> Iterator[NotificationDispatcher]:
        """Yield a dispatcher for one round, and close its connections when the block ends."""
        from threadwise.connectors.citations import CitationRefresher
        from threadwise.connectors.configuration import open_channel
        from threadwise.connectors.delivery import DeliveryContext
        from threadwise.connectors.dispatcher import NotificationDispatcher

        store = self._directory.store
        connection = self._sync.get_connection()
        with ExitStack() as stack:
            synchronizer = None
            if connection:
                synchronizer = stack.enter_context(self._sync.open_synchronizer(connection))
            connector = synchronizer.connector if synchronizer else None
            context = DeliveryContext(
                store=store,
                assignments=self._assignments,
                members=self._members,
                due_questions=due_questions,
                citations=CitationRefresher(store, synchronizer),
                channel=stack.enter_context(open_channel(method, connector)),
                method=method,
            )
            yield NotificationDispatcher(context, self._posts, synchronizer)

    def _list_local_failures(self, settings: NotificationSettings, method: str) -> list[str]:
        """Describe each condition in the forum directory that prevents acting by `method`."""
        from threadwise.connectors import rate_limits

        failures = []
        if settings.live and not settings.categories:
            failures.append("Acting is live, but no category is on. Run `acting --on CATEGORY`.")
        store = self._directory.store
        pause_note = rate_limits.describe_pause(store, rate_limits.READ_SCOPE, method)
        if pause_note:
            failures.append(pause_note)
        try:
            model = self._models.get_current()
            encoder_name = self._models.get_model_encoder_name(model)
            if not is_no_encoder(encoder_name):
                # A cached encoder would hide that its files are gone.
                Encoder.load(encoder_name)
        except ThreadwiseError as error:
            failures.append(str(error))
        return failures

    def _list_categories(self) -> Mapping[str, Collection[str]]:
        """Return the names of each category by id, from the site or else from the store."""
        from threadwise.connectors.services import create_connector

        connection = self._sync.get_connection()
        if not connection:
            return dict.fromkeys(sync_state.list_categories(self._directory.store), ())
        with closing(create_connector(connection)) as connector:
            return connector.list_categories()
