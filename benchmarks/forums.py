"""The public forums that the benchmarks use. Each is imported once, into the work directory."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadwise import Forum
from threadwise.evaluation.splits import Split
from threadwise.routing.history import History

REPOSITORY_ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(
    os.environ.get("THREADWISE_DATA") or REPOSITORY_ROOT.parent / "shared" / "data"
)
WORK_DIRECTORY = Path(
    os.environ.get("THREADWISE_BENCHMARKS") or REPOSITORY_ROOT / ".threadwise-benchmarks"
)
SPLIT_NAMES = ("train", "validation", "test")


@dataclass(frozen=True)
class PublicForum:
    """A public forum, and how its questions are split for evaluation."""

    name: str
    relative_path: str  # under `DATA_DIRECTORY`
    # The fraction of newest questions to test on, or None for a directory with a published split.
    test_share: float | None = 0.3

    @property
    def files(self) -> list[Path]:
        """The paths to import: one source, or the train, validation and test files."""
        path = DATA_DIRECTORY / self.relative_path
        if self.test_share:
            return [path]
        return [path / f"{split_name}.jsonl.gz" for split_name in SPLIT_NAMES]

    @property
    def split_options(self) -> dict[str, Any]:
        """The keyword arguments that select this forum's split in `Forum.evaluate`."""
        if self.test_share:
            return {"test_share": self.test_share}
        _, validation_path, test_path = self.files
        return {"validation": validation_path, "test": test_path}

    def open_forum(self) -> Forum:
        """Open the forum in `WORK_DIRECTORY`, and import it on first use."""
        forum = Forum(WORK_DIRECTORY / self.name)
        if not forum.directory.exists:
            forum.import_(*self.files)
        return forum

    def build_split(self, forum: Forum, history: History) -> Split:
        """Return the split of `history` that `split_options` selects."""
        if self.test_share:
            split, _ = forum.evaluation.build_split(history, test_fraction=self.test_share)
        else:
            _, validation_path, test_path = self.files
            split, _ = forum.evaluation.build_split(history, test_path, validation_path)
        return split


GIS = PublicForum("Gis", "gis", None)
HISTORY = PublicForum("History", "history", None)
TRAVEL = PublicForum("Travel-2017", "stackexchange/travel-2017-08", 0.1)
EARLY_TRAVEL = PublicForum("Travel-2012", "stackexchange/travel-2012-11")
URHO3D = PublicForum("Urho3D", "discourse/urho3d-topics.jsonl.gz")
BEER = PublicForum("beer", "stackexchange/beer.stackexchange.com.7z")
SMALL_FORUMS = [
    PublicForum("ai", "stackexchange/ai.stackexchange.com.7z"),
    PublicForum("android.meta", "stackexchange/android.meta.stackexchange.com.7z"),
    BEER,
    PublicForum("dba.meta", "stackexchange/dba.meta.stackexchange.com.7z"),
    PublicForum("french.meta", "stackexchange/french.meta.stackexchange.com.7z"),
    PublicForum("datascience.meta", "stackexchange/datascience.meta-2024-01"),
]
