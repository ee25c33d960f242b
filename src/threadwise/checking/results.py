"""Results of classification and checking. Field names are JSON keys and must not change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

QUESTION_LABELS = ("factual", "opinion", "socializing")
ANSWER_LABELS = ("true", "false", "nonfactual")

Stance = Literal["agrees", "conflicts"]
Finding = Literal["conflict", "agreement", "nothing_found", "no_claim", "unread"]


@dataclass(frozen=True, slots=True, kw_only=True)
class QuestionClassification:
    """The predicted type of a question.

    For unsupported text, `label` is null, `probabilities` is uniform and `note` gives the reason.
    """

    id: str | None
    label: str | None
    probabilities: dict[str, float]
    note: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """A `passage` of another member's answer that agrees or conflicts with `claim`.

    The fields from `thread` to `url` identify the answer that contains `passage`.
    """

    stance: Stance
    reason: str
    claim: str
    passage: str
    thread: str
    answer: str
    title: str
    author: str | None
    name: str | None
    date: str | None
    url: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """The result of checking one answer.

    Display `summary` instead of `label`: it reports disagreement without calling an answer false.
    """

    thread: str
    id: str
    label: str | None
    probabilities: dict[str, float]
    evidence: list[Evidence]
    finding: Finding
    summary: str
    title: str
    excerpt: str
    author: str | None
    name: str | None
    date: str | None
    url: str | None


def make_uniform_distribution(labels: Sequence[str]) -> dict[str, float]:
    """Assign the same probability to each of `labels`."""
    return dict.fromkeys(labels, 1 / len(labels))
