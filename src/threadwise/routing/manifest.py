"""The typed content of a ranker's manifest. The keys are stored, and printed by `train --json`."""

from typing import Any, Literal, TypedDict


class ValidationSummary(TypedDict):
    """The result on the validation questions. `last` and `mrr` are None if there were none."""

    questions: int
    last: str | None  # The ISO 8601 time of the newest one.
    mrr: float | None


class RankerMetadata(TypedDict):
    """How and on what data a ranker was trained."""

    settings: dict[str, Any]  # The result of `Ranker.fit`.
    seconds: float  # The duration of `Ranker.fit`.
    encoder: str
    until: str  # The ISO 8601 cutoff of the training data.
    answered: int  # The number of training questions.
    solved: int  # The number of those with an accepted answer.
    learned: Literal["accepted answers", "who answers"]  # The kind of label.
    validation: ValidationSummary
