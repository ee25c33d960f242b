"""The results of routing. Field names are the keys of the JSON output."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Reason:
    """One reason for a suggestion, stated in `text`. The optional fields depend on `kind`."""

    kind: Literal["answer", "tags", "record", "activity"]
    text: str
    thread: str | None = None
    title: str | None = None
    url: str | None = None
    date: str | None = None
    accepted: bool | None = None
    tags: list[str] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Expert:
    """A suggested member."""

    user: str
    name: str
    url: str | None
    probability: float  # Of writing the accepted answer, given that the asker does not.
    answers: int
    last_active: str | None
    reasons: list[Reason]


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestions:
    """The members suggested for one question, in descending order of probability."""

    id: str | None
    experts: list[Expert]
    good_match: bool  # False if no top member is both probable and relevant to the question.
    basis: str  # A description of the data and the model behind the suggestions.


@dataclass(frozen=True, slots=True, kw_only=True)
class SimilarQuestion:
    """An answered question that resembles the query."""

    thread: str
    title: str
    url: str | None
    date: str
    solved: bool
    similarity: float
