"""`ThreadSnapshot`: the state of a live forum's thread at the time it was fetched."""

from collections import Counter
from dataclasses import dataclass, field

from threadwise.records import Member, Thread

RESTRICTED_CATEGORY_REASON = "topics in restricted categories"
HIDDEN_POST_REASON = "hidden or deleted posts"


@dataclass(slots=True)
class ThreadSnapshot:
    """The public content of the thread `id`, and its authors.

    `thread` is None if the thread is deleted or not public. `excluded_counts` counts the excluded
    threads and posts by reason.
    """

    id: str
    thread: Thread | None = None
    members: list[Member] = field(default_factory=list)
    excluded_counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_exclusion(cls, thread_id: str, reason: str) -> ThreadSnapshot:
        """Return the snapshot of a thread that is excluded entirely for `reason`."""
        return cls(thread_id, excluded_counts=Counter([reason]))
