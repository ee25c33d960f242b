"""The callback through which long jobs report progress, independently of the user interface."""

from collections.abc import Callable, Collection, Iterator

ProgressCallback = Callable[[str, float, float | None], None]
"""Called with a stage's name, its completed work, and its total work or None if that is unknown."""


def ignore_progress(stage: str, completed: float, total: float | None) -> None:
    """Discard a progress report. This is the default callback."""


def track_progress[T](items: Collection[T], stage: str, progress: ProgressCallback) -> Iterator[T]:
    """Yield `items`, and report to `progress` how many have been processed."""
    for completed_count, item in enumerate(items):
        progress(stage, completed_count, len(items))
        yield item
    progress(stage, len(items), len(items))
