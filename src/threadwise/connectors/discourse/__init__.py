"""The connector for a Discourse site, through its JSON API."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from threadwise.connectors.discourse import notifications
from threadwise.connectors.discourse.api import (
    API_KEY_VARIABLE,
    API_USERNAME_VARIABLE,
    DiscourseApi,
    ReadOnlyError,
)
from threadwise.connectors.discourse.categories import CategoryCache
from threadwise.connectors.discourse.topics import TopicReader
from threadwise.connectors.http import read_secret
from threadwise.connectors.interface import WHOLE_SITE, Connector, RecipientMode, ThreadReference
from threadwise.connectors.results import Connection, DiagnosticResult
from threadwise.records import Thread
from threadwise.routing.results import Expert
from threadwise.sources.snapshot import ThreadSnapshot

__all__ = ["API_KEY_VARIABLE", "API_USERNAME_VARIABLE", "DiscourseConnector"]

PAGE_PATH_PATTERN = re.compile(r"/(t|c|u|tags?|latest|top|new|categories)([/.].*)?$")
DEFAULT_METHOD = "message"
RECHECK_DELAY_SECONDS = 65  # longer than the one-minute lifetime of a cached anonymous response


class DiscourseConnector(Connector):
    """Implements `Connector` with the modules of this package."""

    methods: ClassVar[Mapping[str, RecipientMode]] = {
        DEFAULT_METHOD: "individual",
        "assign": "single",
        "whisper": "group",
    }
    secret_variable = "DISCOURSE_WEBHOOK_SECRET"
    signature_header = "X-Discourse-Event-Signature"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.site = urlsplit(connection.address).netloc
        self._api = DiscourseApi(connection)
        self.http = self._api.http
        self._categories = CategoryCache(self._api, connection.restricted)
        self._topics = TopicReader(self._api, self._categories)

    @staticmethod
    def get_base_path(path: str) -> str:
        return PAGE_PATH_PATTERN.sub("", path).rstrip("/")

    def verify_connection(self) -> None:
        self._categories.refresh_if_expired()

    def list_threads(self, since: float | None) -> Iterator[ThreadSnapshot | ThreadReference]:
        if since is None:
            return self._topics.list_all_topics()
        return self._topics.list_active_topics(since)

    def fetch_thread(self, thread_id: str) -> ThreadSnapshot:
        return self._topics.fetch_topic(thread_id)

    def list_categories(self) -> Mapping[str, Collection[str]]:
        return {
            str(category["id"]): [category["slug"], category["name"]]
            for category in self._categories.list_readable_categories()
        }

    def prefetch_categories(self, category_ids: Iterable[str]) -> None:
        self._categories.prefetch_categories(category_ids)

    def is_readable(self, category_id: str) -> bool:
        return self._categories.is_readable(category_id)

    @staticmethod
    def get_event_thread_id(event: dict[str, Any]) -> object:
        match event:
            case {"post": {"topic_id": topic_id}} | {"solved": {"topic_id": topic_id}}:
                return topic_id
            case {"topic": {"id": topic_id}} | {"like": {"post": {"topic_id": topic_id}}}:
                return topic_id
            # Hiding a flagged post sends no post event.
            case {"reviewable": {"topic_id": topic_id} | {"removed_topic_id": topic_id}}:
                return topic_id
        return WHOLE_SITE if "category" in event else None

    @staticmethod
    def get_recheck_delay(headers: Mapping[str, str]) -> float | None:
        # Discourse emits a flag's event before it hides the post. A proxy in front of the site can
        # serve anonymous requests from its own cache, whatever cookie they have.
        headers_by_name = {name.lower(): value for name, value in headers.items()}
        is_reviewable = headers_by_name.get("x-discourse-event-type") == "reviewable"
        return RECHECK_DELAY_SECONDS if is_reviewable or not read_secret(API_KEY_VARIABLE) else None

    def can_notify(self, method: str, expert: Expert) -> bool:
        return notifications.can_notify(self._api, method, expert)

    def fetch_recipient_limit(self, method: str) -> int | None:
        return notifications.fetch_mention_limit(self._api) if method == "whisper" else None

    def fetch_allowed_recipient_ids(self, method: str) -> set[str] | None:
        return notifications.fetch_assignable_ids(self._api) if method == "assign" else None

    def is_thread_forbidden(self, method: str, thread_id: str) -> bool:
        return method == "whisper" and notifications.is_reply_forbidden(self._api, thread_id)

    def send_request(self, method: str, thread: Thread, experts: Sequence[Expert]) -> None:
        if method == "message":
            notifications.send_message(self._api, thread, experts[0])
        elif method == "assign":
            notifications.assign_topic(self._api, thread, experts[0])
        else:
            notifications.send_whisper(self._api, thread, experts)

    def run_diagnostics(self, method: str | None) -> Iterator[DiagnosticResult]:
        yield from self._check_read_access()
        if method:
            yield from self.check_permissions(method)
            return
        # Without a method the forum is only read, so an obstacle to acting is a note.
        try:
            for result in self.check_permissions(DEFAULT_METHOD):
                yield result if result.ok else replace(result, ok=None)
        except ReadOnlyError as error:
            yield DiagnosticResult(None, str(error))

    def check_permissions(self, method: str) -> Iterator[DiagnosticResult]:
        return notifications.check_permissions(self._api, method)

    def _check_read_access(self) -> Iterator[DiagnosticResult]:
        category_count = len(self.list_categories())
        yield DiagnosticResult(True, f"{self.site} has {category_count} readable categories.")
        topic_id = self._api.fetch_latest_topic_id()
        if topic_id is not None:
            if self._api.fetch_optional_json(f"/t/{topic_id}.json", "post_stream"):
                yield DiagnosticResult(True, "Topics can be read.")
            else:
                yield DiagnosticResult(
                    False, "Topics cannot be read. Check the key's scopes, and any proxy."
                )
        if not self._api.is_authenticated:
            return
        user = self._api.fetch_current_user()
        yield DiagnosticResult(True, f"The key is valid for user {user['username']}.")
        if user.get("admin"):
            yield DiagnosticResult(
                None, "That user is an admin. Prefer a regular user, who cannot read private posts."
            )
