"""Reads from the store the text that the index does not hold."""

from collections.abc import Collection, Sequence

from threadwise.records import Member, Thread
from threadwise.store import Store, posts
from threadwise.store.posts import Citation


class ThreadReader:
    """Read-only access by id to threads, citations and member profiles."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def read_threads(self, thread_ids: Sequence[str], *, with_answers: bool) -> list[Thread]:
        """Return one thread per id. A thread deleted since it was indexed has only its id."""
        threads_by_id = posts.get_threads(self._store, thread_ids, with_answers=with_answers)
        return [threads_by_id.get(thread_id) or Thread(id=thread_id) for thread_id in thread_ids]

    def read_citations(
        self, thread_ids: Sequence[str], answer_ids: Sequence[str]
    ) -> list[Citation]:
        """Return the title, URL and tags for each pair of thread id and answer id."""
        return posts.get_citations(self._store, list(zip(thread_ids, answer_ids, strict=True)))

    def read_members(self, member_ids: Collection[str]) -> dict[str, Member]:
        """Return a profile for each id. A member without a stored profile has no name."""
        return posts.get_members(self._store, member_ids)
