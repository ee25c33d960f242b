"""Checking answers against the rest of the forum."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from threadwise.checking.checker import Checker, CheckExecutor
from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.features import make_encode_function
from threadwise.checking.results import Verdict
from threadwise.checking.tasks import Task
from threadwise.errors import InputError
from threadwise.progress import ProgressCallback
from threadwise.records import Thread
from threadwise.services.classifiers import ClassifierService
from threadwise.services.directory import ForumDirectory
from threadwise.services.members import MemberService
from threadwise.services.posts import PostService
from threadwise.services.review_queue import build_review_queue, read_review_queue
from threadwise.store import reviews, search
from threadwise.timestamps import TimestampLike, parse_timestamp

if TYPE_CHECKING:
    from threadwise.cluster import Cluster

type CheckRequest = tuple[str | Thread, float]  # A thread or its id, and the evidence cutoff time.


class CheckingService:
    """Produces verdicts on answers, for single threads or for the whole forum."""

    def __init__(
        self,
        directory: ForumDirectory,
        classifiers: ClassifierService,
        posts: PostService,
        members: MemberService,
    ) -> None:
        self._directory = directory
        self._classifiers = classifiers
        self._posts = posts
        self._members = members

    def create_checker(
        self, classifier: LinearClassifier, encoder_name: str | None = None
    ) -> Checker:
        """Return a checker that searches this forum for evidence, if the forum exists."""
        encoder = self._classifiers.load_encoder(classifier, encoder_name)
        # Text from outside the forum is not cached, because a purge could not find it.
        encode_uncached = make_encode_function(encoder)
        if not self._directory.exists:
            return Checker(classifier, encode_uncached)
        store = self._directory.store
        search.update_search_index(store)
        encode_cached = partial(self._directory.embedding_cache.encode, encoder)
        return Checker(classifier, encode_uncached, store, encode_cached)

    def check_threads(
        self,
        threads: Iterable[str | Thread],
        as_of: TimestampLike | None,
        encoder_name: str | None,
        cluster: Cluster | None,
    ) -> Iterator[Verdict]:
        """Yield a verdict for each answer of `threads`. See `Forum.check_threads`."""
        checker = self.create_checker(self._classifiers.load_classifier(Task.ANSWERS), encoder_name)
        executor = self._create_cluster_executor(cluster, checker, encoder_name) or checker
        requests = (self._build_request(thread, as_of) for thread in threads)
        for verdicts in executor.map(_check_thread, requests):
            yield from self._add_author_names(verdicts)

    def review_forum(
        self,
        top: int,
        encoder_name: str | None,
        cluster: Cluster | None,
        progress: ProgressCallback,
    ) -> list[Verdict]:
        """Return the first `top` verdicts of the review queue. See `Forum.review`."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        store = self._directory.store
        checker = self.create_checker(self._classifiers.load_classifier(Task.ANSWERS), encoder_name)
        executor = self._create_cluster_executor(cluster, checker, encoder_name)
        verdicts = build_review_queue(store, checker, top, progress, executor)
        return self._add_author_names(verdicts)

    def list_saved_verdicts(self, top: int) -> list[Verdict]:
        """Return the first `top` verdicts of the review queue without updating it. Read-only."""
        return self._add_author_names(read_review_queue(self._directory.store, top))

    def count_unreviewed_threads(self) -> int:
        """Return an upper bound on the threads that `review_forum` has to check. Read-only."""
        return reviews.count_unreviewed_threads(self._directory.store)

    def _create_cluster_executor(
        self, cluster: Cluster | None, checker: Checker, encoder_name: str | None
    ) -> CheckExecutor | None:
        if cluster is None:
            return None
        from threadwise.cluster.distributed_checker import DistributedChecker

        encoder = self._classifiers.load_encoder(checker.classifier, encoder_name)
        return DistributedChecker(
            cluster, checker.classifier, encoder, checker.store, self._directory.embedding_cache
        )

    def _build_request(self, thread: str | Thread, as_of: TimestampLike | None) -> CheckRequest:
        if isinstance(thread, str):
            self._posts.get_thread(thread)  # Raises `NotFoundError` for an unknown id.
        if as_of is not None:
            return thread, parse_timestamp(as_of)
        if isinstance(thread, str) or thread.created is None:
            return thread, math.inf
        answer_times = [answer.created or thread.created for answer in thread.answers]
        return thread, max([thread.created, *answer_times])

    def _add_author_names(self, verdicts: list[Verdict]) -> list[Verdict]:
        if not self._directory.exists:
            return verdicts
        authors = {verdict.author for verdict in verdicts}
        authors.update(evidence.author for verdict in verdicts for evidence in verdict.evidence)
        names = self._members.get_names([author for author in authors if author])

        named_verdicts = []
        for verdict in verdicts:
            evidence = [
                replace(item, name=names.get(item.author or "")) for item in verdict.evidence
            ]
            name = names.get(verdict.author or "")
            named_verdicts.append(replace(verdict, name=name, evidence=evidence))
        return named_verdicts


def _check_thread(checker: Checker, request: CheckRequest) -> list[Verdict]:
    """Run one request. This is a module-level function so that Ray can send it to workers."""
    thread, cutoff_time = request
    return checker.check_thread(thread, cutoff_time)
