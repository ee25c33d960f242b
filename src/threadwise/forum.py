"""`Forum`: the public Python interface, and the place where the services are composed."""

# Annotations stay strings, so that `inspect.signature` works without importing Ray.
from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from traceback import walk_tb
from types import TracebackType
from typing import TYPE_CHECKING, Self

from threadwise import sqlite
from threadwise.artifacts import Manifest
from threadwise.checking.results import QuestionClassification, Verdict
from threadwise.errors import InputError
from threadwise.evaluation.report import EvaluationReport
from threadwise.evaluation.splits import DEFAULT_TEST_FRACTION
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Thread
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.routing.results import Suggestions
from threadwise.routing.suggestions import DEFAULT_TOP
from threadwise.services.activity import ActivityService
from threadwise.services.analytics import AnalyticsService
from threadwise.services.assignment import AssignmentService
from threadwise.services.auth import AuthService
from threadwise.services.backups import BackupService
from threadwise.services.checking import CheckingService
from threadwise.services.classifier_training import ClassifierTrainingService
from threadwise.services.classifiers import ClassifierService
from threadwise.services.directory import ForumDirectory
from threadwise.services.embeddings import EmbeddingService
from threadwise.services.encoders import EncoderLoader
from threadwise.services.erasure import ErasureService
from threadwise.services.evaluation import EvaluationProtocol, EvaluationService
from threadwise.services.experiments import ExperimentService
from threadwise.services.exports import ExportService
from threadwise.services.imports import ImportResult, ImportService, read_threads
from threadwise.services.indexes import IndexService
from threadwise.services.member_lookup import MemberReference
from threadwise.services.members import MemberService
from threadwise.services.models import ModelService
from threadwise.services.notifications import NotificationService
from threadwise.services.posts import PostService
from threadwise.services.purges import PurgeService
from threadwise.services.routing import RoutingService
from threadwise.services.scheduler import Scheduler
from threadwise.services.sync import SyncService
from threadwise.services.training import TrainingService
from threadwise.timestamps import TimestampLike

if TYPE_CHECKING:
    from threadwise.cluster import Cluster

DEFAULT_FORUM_PATH = ".threadwise"


class Forum:
    """A community's posts, models and settings, stored in one directory.

    The methods are the stable interface. The service attributes, which the command line and the
    server use, can change between releases. Several threads and processes can use one directory.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        """Use the directory `path`, else `$THREADWISE_FORUM`, else `./.threadwise`.

        Nothing is created until the first import or sync.
        """
        path = path or os.environ.get("THREADWISE_FORUM") or DEFAULT_FORUM_PATH
        self.path = Path(path).expanduser()
        directory = ForumDirectory(self.path)
        self.directory = directory

        # Stored data.
        self.purges = PurgeService(directory)
        self.activity = ActivityService(directory)
        self.members = MemberService(directory, self.activity, self.purges)
        self.posts = PostService(directory, self.members, self.purges)
        self.imports = ImportService(directory, self.purges)
        self.exports = ExportService(directory)
        self.backups = BackupService(directory)
        self.auth = AuthService(directory)

        # Routing.
        self.encoders = EncoderLoader()
        self.models = ModelService(directory)
        self.indexes = IndexService(directory, self.encoders, self.models)
        self.embeddings = EmbeddingService(directory, self.encoders, self.models)
        self.routing = RoutingService(directory, self.models, self.indexes, self.members)
        self.training = TrainingService(directory, self.models, self.indexes)
        self.evaluation = EvaluationService(
            directory, self.models, self.indexes, self.training, self.members
        )
        self.experiments = ExperimentService(directory, self.indexes, self.evaluation)

        # Checking.
        self.classifiers = ClassifierService(directory, self.encoders)
        self.checking = CheckingService(directory, self.classifiers, self.posts, self.members)
        self.classifier_training = ClassifierTrainingService(
            directory, self.encoders, self.checking
        )

        # Community management.
        self.analytics = AnalyticsService(directory, self.members, self.activity)
        self.erasure = ErasureService(directory, self.members, self.indexes, self.purges)
        self.assignments = AssignmentService(
            directory, self.routing, self.posts, self.members, self.activity
        )

        # Live sites.
        self.sync = SyncService(directory, self.purges)
        self.notifications = NotificationService(
            directory, self.sync, self.assignments, self.posts, self.members, self.models
        )
        self.scheduler = Scheduler(directory, self.sync, self.notifications)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
        # A corrupt value that SQLite returns without complaint surfaces as an unrelated exception.
        if isinstance(error, sqlite.CORRUPTION_SYMPTOMS) and _is_raised_by_package(traceback):
            self.directory.verify_database()

    def close(self) -> None:
        """Close the calling thread's database connections. Leaving a `with` block does this."""
        self.directory.close()

    def status(self) -> dict[str, int]:
        """Count the forum's `questions`, `answers`, `members`, `accepted` answers and `votes`."""
        return self.posts.get_counts()

    def import_(
        self,
        *sources: str | Path,
        site: str | None = None,
        assume_public: bool = False,
        restore: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> ImportResult:
        """Add or update threads from files, directories, archives and URLs, in one transaction.

        `site` is the forum's host name, for links, if the file names do not contain it.
        `assume_public` accepts Discourse topics that a logged-in user saved, without a site file.
        `restore` lets the sources undo deletions and edits, but never an erasure or a private
        topic.
        """
        return self.imports.import_sources(
            sources, site=site, assume_public=assume_public, restore=restore, progress=progress
        )

    def read_threads(self, source: str | Path) -> Iterator[Thread]:
        """Yield the threads of any source that `import_` reads, without importing them."""
        return read_threads(source)

    def export(self, path: str | Path, *, progress: ProgressCallback = ignore_progress) -> int:
        """Write the forum in the thread format, and return the number of threads.

        The file is gzipped if `path` ends in `.gz`.
        """
        return self.exports.write_file(path, progress)

    def encode(
        self,
        encoder: str | None = None,
        *,
        cluster: Cluster | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> int:
        """Cache the embeddings that training and routing need, and return the number added.

        `encoder` is a hub name or a directory, and defaults to the default ranker's.
        """
        return self.embeddings.encode_questions(encoder, cluster, progress)

    def train(
        self,
        ranker: str = DEFAULT_RANKER,
        *,
        until: TimestampLike | None = None,
        encoder: str | None = None,
        settings: Mapping[str, str] | None = None,
        seed: int = 0,
        only_if_no_worse: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> Manifest:
        """Fit `ranker` on the posts before `until`, save it, and return its manifest.

        `encoder` is a hub name, a directory or `"none"`, and defaults to the one in use. With
        `only_if_no_worse`, a model with a lower validation MRR than the current one is discarded,
        and `saved` in the result is false.
        """
        return self.training.train_ranker(
            ranker,
            until=until,
            encoder_name=encoder,
            settings=settings,
            seed=seed,
            only_if_no_worse=only_if_no_worse,
            progress=progress,
        )

    def route(
        self,
        title: str,
        *,
        body: str = "",
        tags: Iterable[str] = (),
        asker: MemberReference | None = None,
        top: int = DEFAULT_TOP,
        ranker: str = DEFAULT_RANKER,
    ) -> Suggestions:
        """Return the `top` members most likely to write the accepted answer, best first.

        `asker` is a member's id or name, and is never suggested. An unknown value counts as a new
        member.
        """
        tags = [tags] if isinstance(tags, str) else list(tags)
        author = self.routing.resolve_asker(asker)
        thread = Thread(title=title, body=body, tags=tags, author=author)
        return self.routing.route_thread(thread, top=top, ranker_name=ranker)

    def route_threads(
        self, threads: Iterable[Thread], *, top: int | None = None, ranker: str = DEFAULT_RANKER
    ) -> Iterator[Suggestions]:
        """Yield the suggestions for each thread, based on the posts before its `created` time.

        `top` defaults to five, or to all of a thread's `candidates`. A thread without text gets an
        empty list of members. `threads` is read one item ahead.
        """
        return self.routing.route_threads(threads, top=top, ranker_name=ranker)

    def evaluate(
        self,
        rankers: Sequence[str] = (DEFAULT_RANKER,),
        *,
        protocol: EvaluationProtocol = "replay",
        candidates: int | None = None,
        test_share: float = DEFAULT_TEST_FRACTION,
        test: str | Path | None = None,
        validation: str | Path | None = None,
        encoder: str | None = None,
        settings: Mapping[str, str] | None = None,
        saved: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> EvaluationReport:
        """Fit each ranker on older questions, and measure it on the newest beside the baselines.

        `candidates` is the length of each ranked list, or 0 for all members. It defaults to 20
        under the `"frozen"` protocol, else to all members. `test` and `validation` are thread files
        that hold a published split. With `saved`, the saved models are measured, and not changed.
        A setting applies to every ranker that has settings, or as `RANKER.NAME` to one.
        """
        return self.evaluation.evaluate_rankers(
            [rankers] if isinstance(rankers, str) else list(rankers),
            protocol=protocol,
            candidate_count=candidates,
            test_fraction=test_share,
            test_path=test,
            validation_path=validation,
            encoder_name=encoder,
            settings=settings,
            use_saved_models=saved,
            progress=progress,
        )

    def classify(
        self, title: str, *, body: str = "", category: str | None = None, encoder: str | None = None
    ) -> QuestionClassification:
        """Classify a question as factual, opinion or socializing. The forum need not exist.

        `encoder` names a copy of the classifier's encoder, for offline use.
        """
        if not (title + body).strip():
            raise InputError("The question has no text. Give a title or a body.")
        thread = Thread(title=title, body=body, category=category)
        return next(self.classify_threads([thread], encoder=encoder))

    def classify_threads(
        self,
        threads: Iterable[Thread],
        *,
        encoder: str | None = None,
        cluster: Cluster | None = None,
    ) -> Iterator[QuestionClassification]:
        """Yield the classification of each thread's question, computed on `cluster` if set."""
        return self.classifiers.classify_threads(threads, encoder, cluster)

    def check(
        self,
        thread: str | Thread,
        *,
        as_of: TimestampLike | None = None,
        encoder: str | None = None,
    ) -> list[Verdict]:
        """Return a verdict on each answer of `thread`, a `Thread` or the id of a stored one."""
        return list(self.check_threads([thread], as_of=as_of, encoder=encoder))

    def check_threads(
        self,
        threads: Iterable[str | Thread],
        *,
        as_of: TimestampLike | None = None,
        encoder: str | None = None,
        cluster: Cluster | None = None,
    ) -> Iterator[Verdict]:
        """Yield a verdict on each answer of `threads`. Posts after `as_of` are not evidence.

        Without `as_of`, a stored thread is checked against the whole forum, and a dated `Thread`
        against the posts up to its own last post.
        """
        return self.checking.check_threads(threads, as_of, encoder, cluster)

    def review(
        self,
        top: int = 20,
        *,
        encoder: str | None = None,
        cluster: Cluster | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> list[Verdict]:
        """Return the `top` unlabelled answers that most need review, one for each dispute.

        The first call reads the whole forum, and later calls read only the changed threads.
        """
        return self.checking.review_forum(top, encoder, cluster, progress)


def _is_raised_by_package(traceback: TracebackType | None) -> bool:
    """Return whether `traceback` passes through threadwise, and not only through its caller."""
    module_names = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(traceback))
    return any(name.startswith("threadwise.") for name in module_names)
