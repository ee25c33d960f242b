"""The interfaces that a forum service or a notification channel implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from threadwise.connectors.http import HttpClient, RefusedError
from threadwise.connectors.results import Connection, DiagnosticResult
from threadwise.errors import ThreadwiseError
from threadwise.records import Thread
from threadwise.routing.results import Expert
from threadwise.sources.snapshot import ThreadSnapshot

WHOLE_SITE = "*"  # The thread id of an event that can affect any thread.

RecipientMode = Literal["group", "individual", "single"]
"""How a method addresses the selected members.

`group` sends one request to all, `individual` sends one to each, and `single` stops at the first
member whom the service accepts.
"""


class ThreadRefusedError(RefusedError):
    """A request was refused because of the thread's state, so no other recipient is tried."""


class TooManyRecipientsError(RefusedError):
    """A request to several members was refused, and may be accepted with fewer."""


class SetupError(RefusedError):
    """A request was refused because of the credentials or the URL. The question stays due."""


class SiteNotPublicError(RefusedError):
    """The whole site is not public, and the connection does not include restricted content.

    `is_confirmed` is false if the service only reports the site as missing, which can be transient.
    """

    def __init__(self, message: str, *, is_confirmed: bool) -> None:
        super().__init__(message)
        self.is_confirmed = is_confirmed


class UnexpectedEffectError(ThreadwiseError):
    """The service carried out a request in a way that makes further requests unsafe."""


@dataclass(frozen=True, slots=True)
class ThreadReference:
    """A listed thread that must be fetched separately, unless its stored `version` is equal."""

    id: str
    version: str | None = None
    # The posts that `version` covers. A thread with any other answer is fetched on each full sync.
    versioned_post_ids: frozenset[str] = frozenset()


class Channel(ABC):
    """Sends requests to members. The first of `methods` is the default."""

    methods: ClassVar[Mapping[str, RecipientMode]]
    http: HttpClient

    def close(self) -> None:
        self.http.close()

    @abstractmethod
    def send_request(self, method: str, thread: Thread, experts: Sequence[Expert]) -> None:
        """Ask `experts` about `thread`, at most once.

        Raises `RefusedError` or `UnavailableError` unless the service confirms the request.
        """

    @abstractmethod
    def run_diagnostics(self, method: str | None) -> Iterator[DiagnosticResult]:
        """Test the credentials, and the permissions for `method`, without changing anything."""

    def check_permissions(self, method: str) -> Iterator[DiagnosticResult]:
        """Yield the diagnostics that decide whether requests by `method` can be sent."""
        return self.run_diagnostics(method)

    def can_notify(self, method: str, expert: Expert) -> bool:
        """Return whether the name still identifies `expert`, who can be notified by `method`."""
        return True

    def fetch_recipient_limit(self, method: str) -> int | None:
        """Return the maximum number of members in one request by `method`, or None if unlimited."""
        return None


class Connector(Channel):
    """Reads the threads and the webhook events of one forum service, and notifies its members."""

    secret_variable: ClassVar[str]  # The environment variable with the webhook secret.
    signature_header: ClassVar[str]
    site: str  # The forum's identity: its host, plus the path if one host has several forums.
    expected_thread_count: int | None = None  # The length of `list_threads`, once it is known.

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @staticmethod
    @abstractmethod
    def get_base_path(path: str) -> str:
        """Return the forum's base path, given the URL path of any of its pages."""

    def verify_connection(self) -> None:
        """Raise unless the URL and credentials lead to a forum of this service."""
        self.list_categories()

    @abstractmethod
    def list_threads(self, since: float | None) -> Iterator[ThreadSnapshot | ThreadReference]:
        """Yield the threads with activity after the timestamp `since`, or all if it is None."""

    @abstractmethod
    def fetch_thread(self, thread_id: str) -> ThreadSnapshot:
        """Return the current state of one thread.

        Posts that the snapshot lacks are deleted, so an incomplete response must raise an error.
        """

    @abstractmethod
    def list_categories(self) -> Mapping[str, Collection[str]]:
        """Return the display names of each readable category, keyed by `Thread.category`."""

    def prefetch_categories(self, category_ids: Iterable[str]) -> None:
        """Load in bulk what `is_readable` needs for `category_ids`."""

    def is_readable(self, category_id: str) -> bool:
        """Return False if the category is private, which removes its threads."""
        return True

    def fetch_allowed_recipient_ids(self, method: str) -> set[str] | None:
        """Return the only member ids that `method` accepts, or None if unrestricted or unknown."""
        return None

    def is_thread_forbidden(self, method: str, thread_id: str) -> bool:
        """Return whether the permissions of the thread's category prevent requests by `method`."""
        return False

    @staticmethod
    @abstractmethod
    def get_event_thread_id(event: dict[str, Any]) -> object:
        """Return the unvalidated thread number in a webhook payload, `WHOLE_SITE`, or None."""

    @staticmethod
    def get_recheck_delay(headers: Mapping[str, str]) -> float | None:
        """Return the seconds until an event's thread is fetched a second time, if it must be."""
        return None
