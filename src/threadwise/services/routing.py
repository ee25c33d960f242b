"""Routing questions to members."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from threadwise.errors import InputError, NotFoundError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Thread
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.case import Case, prefetch_cases
from threadwise.routing.history import History
from threadwise.routing.index import MISSING_MEMBER, build_embedding_text
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.routing.results import SimilarQuestion, Suggestions
from threadwise.routing.similar_threads import find_similar_threads
from threadwise.routing.suggestions import suggest_members
from threadwise.routing.thread_reader import ThreadReader
from threadwise.services.directory import ForumDirectory
from threadwise.services.indexes import IndexService
from threadwise.services.member_lookup import MemberReference
from threadwise.services.members import MemberService
from threadwise.services.models import ModelService

NO_TEXT_MESSAGE = "The question has no text to route by."


class RoutingService:
    """Ranks members for questions. The asker and unavailable members are never suggested."""

    def __init__(
        self,
        directory: ForumDirectory,
        models: ModelService,
        indexes: IndexService,
        members: MemberService,
    ) -> None:
        self._directory = directory
        self._models = models
        self._indexes = indexes
        self._members = members

    def load_routing_state(
        self, ranker_name: str = DEFAULT_RANKER, progress: ProgressCallback = ignore_progress
    ) -> tuple[CalibratedRanker, History]:
        """Load the model and its index now, so that the first question does not wait for them."""
        model = self._models.get_current(ranker_name)
        encoder_name = self._models.get_model_encoder_name(model)
        return model, self._indexes.get_current(encoder_name, progress)

    def resolve_asker(self, asker: MemberReference | None) -> str | None:
        """Return the member id for the id or name `asker`. An unknown value is a new member."""
        if asker is None:
            return None
        try:
            return self._members.resolve_member(asker)
        except NotFoundError:
            return str(asker).strip() or None

    def route_thread(
        self,
        thread: Thread,
        *,
        top: int | None = None,
        ranker_name: str = DEFAULT_RANKER,
        explain: bool = True,
    ) -> Suggestions:
        """Route one thread as `route_threads` does. Raises `InputError` if it has no text."""
        if not build_embedding_text(thread):
            raise InputError(NO_TEXT_MESSAGE)
        [suggestions] = self.route_threads(
            [thread], top=top, ranker_name=ranker_name, explain=explain
        )
        return suggestions

    def route_threads(
        self,
        threads: Iterable[Thread],
        *,
        top: int | None = None,
        ranker_name: str = DEFAULT_RANKER,
        explain: bool = True,
        create_case: Callable[[History, Thread], Case] = Case,
    ) -> Iterator[Suggestions]:
        """Yield the suggestions for each thread, reading `threads` one item ahead.

        A thread is ranked on the posts before its `created` time, unless `create_case` chooses
        another cutoff. `top` defaults to five, or to all of a thread's `candidates`. A thread
        without text gets an empty list of members.
        """
        if top is not None and top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        model = self._models.get_current(ranker_name)
        encoder_name = self._models.get_model_encoder_name(model)
        thread_reader = ThreadReader(self._directory.store)
        match_author = lru_cache(self._members.match_author)

        def build_case(thread: Thread) -> Case:
            asker_ids = [] if thread.author is None else match_author(thread.author)
            if len(asker_ids) == 1:
                thread = replace(thread, author=asker_ids[0])
            return create_case(self._indexes.get_current(encoder_name), thread)

        for case in prefetch_cases(map(build_case, threads)):
            if not build_embedding_text(case.thread):
                thread_id = case.thread.id or None
                yield Suggestions(id=thread_id, experts=[], good_match=False, basis=NO_TEXT_MESSAGE)
                continue
            excluded_ids = self._members.get_unavailable_ids()
            if case.thread.author is not None and case.asker_index == MISSING_MEMBER:
                # Any of the members who share the author's name may be the asker.
                excluded_ids.update(match_author(case.thread.author))
            yield suggest_members(
                model, case, thread_reader, top=top, excluded_ids=excluded_ids, explain=explain
            )

    def find_similar_threads(
        self, thread: Thread, top: int = 5, solved_only: bool = False
    ) -> list[SimilarQuestion]:
        """Return up to `top` answered questions, in descending order of similarity to `thread`."""
        case = Case(self._indexes.get_current(), thread)
        return find_similar_threads(case, top, solved_only)
