"""The interface that every ranker implements, and the registry of rankers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.history import History
from threadwise.routing.targets import Target, build_targets, iterate_cases

DEFAULT_RANKER = "default"
# Values are "module:Class" strings, so that a ranker's libraries are imported only on use.
BASELINES = {
    "most-answers": "threadwise.rankers.heuristic:MostAnswersRanker",
    "recent-activity": "threadwise.rankers.heuristic:RecentActivityRanker",
    "recent-tags": "threadwise.rankers.heuristic:RecentTagsRanker",
    "recent-words": "threadwise.rankers.heuristic:RecentWordsRanker",
    "bm25": "threadwise.rankers.heuristic:BM25Ranker",
    "nearest-questions": "threadwise.rankers.heuristic:NearestQuestionsRanker",
}
PUBLISHED = {
    name.lower(): f"threadwise.rankers.published.{name.lower()}:{name}"
    for name in ("Doc2Vec", "CNTN", "NeRank", "TCQR", "RMRN", "UserEmb", "PMEF")
}
RANKERS = {
    DEFAULT_RANKER: "threadwise.rankers.default.ranker:TwoStageRanker",
    **BASELINES,
    **PUBLISHED,
    "expertplm": "threadwise.rankers.expertplm:ExpertPLM",
    "default+expertplm": "threadwise.rankers.expertplm.ensemble:EnsembleRanker",
}


@dataclass(frozen=True)
class TrainingContext:
    """The input of `Ranker.fit`. A ranker may learn only from what precedes `until`."""

    history: History
    until: float
    validation_targets: Sequence[Target] = ()  # For model selection and calibration only.
    is_frozen: bool = False  # Whether validation and test questions see nothing after `until`.
    seed: int = 0
    progress: ProgressCallback = ignore_progress
    cache_directory: Path | None = None  # For checkpoints. It outlives a killed process.

    @cached_property
    def targets(self) -> list[Target]:
        """Every question that was answered before `until`, solved or not."""
        return build_targets(self.history, self.until)

    @property
    def evaluation_cutoff_time(self) -> float:
        """The cutoff of validation and test questions, in addition to their own query times."""
        return self.until if self.is_frozen else math.inf

    def iterate_validation_cases(self) -> Iterator[Case]:
        """Yield the case of each of `validation_targets`."""
        return iterate_cases(self.history, self.validation_targets, self.evaluation_cutoff_time)


class Ranker(ABC):
    """Scores members for a question. A ranker without parameters implements only `score`."""

    needs_training = False  # True if `score` fails before `fit` or `load`.
    cache_directory: Path | None = None  # The ranker's own; set after `load` and before `fit`.

    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        """`settings` holds the user's `--set NAME=VALUE` pairs."""
        if settings:
            raise InputError(f"This ranker has no settings, but was given {', '.join(settings)}.")

    def fit(self, training: TrainingContext) -> dict[str, Any]:
        """Train the ranker, and return the settings and statistics to store in its manifest."""
        return {}

    @abstractmethod
    def score(self, case: Case, members: Indices) -> Floats:
        """Return a finite, log-scale score for each of `members`. Each has a visible answer."""

    def save(self, directory: Path) -> None:  # noqa: B027 - there is no state by default
        """Write the files that `load` needs into the empty `directory`."""

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the ranker that `save` wrote to `directory`."""
        return cls()


def get_ranker_class(name: str) -> type[Ranker]:
    """Import the class that `RANKERS` registers as `name`. Raises `InputError` if there is none."""
    if name not in RANKERS:
        raise InputError(f"There is no ranker {name!r}. Choose from {', '.join(RANKERS)}.")
    ranker_class: type[Ranker] = resolve_name(RANKERS[name])
    return ranker_class
