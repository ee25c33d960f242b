"""Result types of assignment and member statistics. The field names are JSON keys."""

from dataclasses import dataclass
from typing import Literal

from threadwise.community.policy import Preferences
from threadwise.routing.results import Expert

FeedbackValue = Literal["good", "bad", "declined"]
Availability = Literal["available", "opted out", "away", "quiet", "at their cap"]
RequestOutcome = Literal[
    "accepted", "answered", "declined", "solved by another", "removed", "waiting"
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """The members to ask about one question. If `experts` is empty, `note` gives the reason."""

    thread: str
    title: str
    url: str | None
    date: str
    experts: list[Expert]
    good_match: bool
    note: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A logged request to one member about one question, with its outcome."""

    thread: str
    title: str | None
    url: str | None
    user: str
    name: str
    asked: str
    via: str
    probability: float
    newcomer: bool
    outcome: RequestOutcome
    hours_to_answer: float | None
    feedback: FeedbackValue | None


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberSummary:
    """A member's id, display name and answer count."""

    user: str
    name: str
    answers: int


@dataclass(frozen=True, slots=True, kw_only=True)
class AnswerCounts:
    """The counts of a member's answers and accepted answers for one topic or month."""

    name: str
    answers: int
    accepted: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PastAnswer:
    """One of a member's answers, with the title of its question."""

    thread: str
    title: str
    url: str | None
    date: str
    accepted: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """A member's post counts, availability, preferences and newest answers."""

    user: str
    name: str
    url: str | None
    questions: int
    answers: int
    accepted: int
    standing: Availability
    asked_this_week: int
    weekly_cap: int  # The member's own cap if it is set, else the policy's.
    preferences: Preferences
    topics: list[AnswerCounts]
    months: list[AnswerCounts]
    latest: list[PastAnswer]


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberLoad:
    """The counts of one member's recent requests and answers."""

    user: str
    name: str
    requests: int
    answers: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ErasureResult:
    """The counts of the posts that `forget` removed, and what still needs attention."""

    questions: int
    answers: int
    retrain: list[str]  # Models that were trained while the member's posts were stored.
    mentioned_in: list[str]  # Ids of threads in which other members mention the member's name.
