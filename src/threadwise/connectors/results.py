"""Settings and results of syncing and acting. The field names are stored and JSON keys."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from threadwise.errors import InputError

ALL_CATEGORIES = "*"
MAX_DELAY_HOURS = 30 * 24

Outcome = Literal["dry run", "silent", "sent", "unconfirmed", "refused", "unreachable", "postponed"]


@dataclass(frozen=True, slots=True)
class Connection:
    """The service and URL of a live forum. It is stored, so it has no credentials."""

    service: str
    address: str
    per_minute: float | None = None  # The request rate. None selects the service's default.
    restricted: Sequence[str] = ()  # The restricted categories to include.

    def __post_init__(self) -> None:
        if self.per_minute is not None and not self.per_minute >= 1:
            raise InputError(f"--per-minute must be at least 1, not {self.per_minute:g}.")


@dataclass(slots=True, kw_only=True)
class SyncResult:
    """Thread counts by status. A `failed` thread keeps its stored state, and is retried."""

    site: str
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    failed: int = 0
    answers_removed: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # Excluded items, by reason.


@dataclass(frozen=True, slots=True)
class DiagnosticResult:
    """One line of `doctor`. `ok` is None if the item is optional or cannot be tested."""

    ok: bool | None
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class NotificationSettings:
    """The settings of acting. `categories` maps each enabled category to its start timestamp."""

    method: str
    categories: Mapping[str, float] = field(default_factory=dict)
    delay_hours: float = 2
    live: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.delay_hours <= MAX_DELAY_HOURS:
            raise InputError(
                f"--delay-hours must be between 0 and {MAX_DELAY_HOURS}, not {self.delay_hours:g}."
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """The outcome of one round of acting for one question. `members` has the recipients' names."""

    thread: str
    method: str
    outcome: Outcome
    members: Sequence[str] = ()
    note: str | None = None

    def __str__(self) -> str:
        summary = f"Thread {self.thread}: {self.outcome}"
        if self.members:
            prefix = "would ask" if self.outcome == "dry run" else "to"
            summary += f", {prefix} {', '.join(self.members)} by {self.method}"
        return f"{summary}. {self.note}" if self.note else f"{summary}."
