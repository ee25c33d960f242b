"""The whole index of a forum at one store revision, kept current from the change feed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Thread
from threadwise.routing.arrays import Indices
from threadwise.routing.history_view import HistoryView
from threadwise.routing.index import ForumIndex, IndexBuilder, build_embedding_text
from threadwise.routing.index.buffers import BufferPool
from threadwise.routing.index.tables import LabelledAnswerTable
from threadwise.routing.member_vocabulary import MemberVocabulary
from threadwise.routing.reference_time import get_future_threshold
from threadwise.routing.thread_reader import ThreadReader
from threadwise.store import Store, changes, posts
from threadwise.text.embedding_cache import EmbeddingCache
from threadwise.text.encoder import Encoder

THREAD_BATCH_SIZE = 512  # The number of threads whose text is in memory at once.


class History(HistoryView):
    """An immutable view without a cutoff, which also has the store and every outcome.

    Training and evaluation take their labels from it. Scoring gets only a truncated view.
    """

    def __init__(
        self,
        store: Store,
        encoder: Encoder | None,
        revision: int,
        index: ForumIndex,
        members: MemberVocabulary,
    ) -> None:
        super().__init__(index, members, encoder, ThreadReader(store))
        self.store = store
        self.revision = revision
        self._last_view: HistoryView | None = None

    @classmethod
    def create_empty(cls, store: Store, encoder: Encoder | None) -> History:
        """Return the history of `store` at revision 0. `apply_changes` fills it."""
        embedding_dimension = encoder.encode([]).shape[1] if encoder else 0
        return cls(
            store, encoder, 0, ForumIndex.create_empty(embedding_dimension), MemberVocabulary({})
        )

    @property
    def index(self) -> ForumIndex:
        """The underlying arrays."""
        return self._index

    @cached_property
    def answers(self) -> LabelledAnswerTable:
        """All answers in time order, with their outcomes."""
        return self._index.answers

    @property
    def future_threshold(self) -> float:
        """The timestamp from which posts are ignored as dated in the future.

        It is infinite if all posts are, since the system clock is then the likelier error.
        """
        threshold = get_future_threshold()
        has_past_posts = self.thread_count > 0 and self.threads.created[0] < threshold
        return threshold if has_past_posts else math.inf

    @property
    def latest_post_time(self) -> float:
        """The time of the newest post that is not dated in the future, or 0 without posts."""
        threshold = self.future_threshold
        latest_time = 0.0
        for created in self.threads.created, self.answers.created:
            past_count = created.searchsorted(threshold)
            if past_count:
                latest_time = max(latest_time, float(created[past_count - 1]))
        return latest_time

    def get_view(self, cutoff_time: float) -> HistoryView:
        """Return the view of what was known before `cutoff_time`."""
        return self._get_cached_view(cutoff_time, is_current=False)

    def get_current_view(self) -> HistoryView:
        """Return the view of the present state: all posts that are not dated in the future."""
        cutoff_time = math.nextafter(self.latest_post_time, math.inf)
        return self._get_cached_view(cutoff_time, is_current=True)

    def apply_changes(
        self, embedding_cache: EmbeddingCache, progress: ProgressCallback = ignore_progress
    ) -> History:
        """Return the history at the store's current revision; this one if nothing has changed."""
        with self.store.begin_read():
            revision = changes.get_revision(self.store)
            bot_ids = posts.list_bot_ids(self.store)
            if revision == self.revision:
                if bot_ids == self._members.bot_ids:
                    return self
                members = replace(self._members, bot_ids=bot_ids)
                return History(self.store, self.encoder, revision, self.index, members)
            changed_ids = changes.list_changed_thread_ids(self.store, self.revision)
            builder = self._build_batch(changed_ids, embedding_cache, progress)
        index = self.index.apply_update(builder, self._find_thread_rows(set(changed_ids)))
        members = MemberVocabulary(builder.member_indices, bot_ids)
        return History(self.store, self.encoder, revision, index, members)

    def has_changed_threads(self) -> bool:
        """Return whether any indexed thread was changed or deleted after `revision`."""
        changed_ids = set(changes.list_changed_thread_ids(self.store, self.revision))
        return len(self._find_thread_rows(changed_ids)) > 0

    def exclude_thread(self, thread_id: str, before_time: float) -> History:
        """Return a history without `thread_id`, if that thread was posted before `before_time`."""
        rows = self._find_thread_rows([thread_id])
        if not (self.threads.created[rows] < before_time).any():
            return self
        # A separate pool leaves the spare capacity to the next revision.
        index = replace(self.index, buffers=BufferPool())
        index = index.apply_update(IndexBuilder(self._members.indices_by_id), rows)
        return History(self.store, self.encoder, self.revision, index, self._members)

    def read_threads(
        self, thread_rows: Indices | Sequence[int], *, with_answers: bool = False
    ) -> list[Thread]:
        """Return `thread_rows` as they are stored, outcomes included."""
        thread_ids = self.get_thread_ids(np.asarray(thread_rows, np.int64))
        return self._thread_reader.read_threads(thread_ids, with_answers=with_answers)

    def _get_cached_view(self, cutoff_time: float, *, is_current: bool) -> HistoryView:
        """Reuse the previous view if it is the same, so that rankers can cache by its identity."""
        view = self._last_view
        if view is None or view.cutoff_time != cutoff_time or view.is_current != is_current:
            view = HistoryView(
                self.index,
                self._members,
                self.encoder,
                self._thread_reader,
                cutoff_time,
                is_current=is_current,
            )
            self._last_view = view
        return view

    def _build_batch(
        self, thread_ids: Sequence[str], embedding_cache: EmbeddingCache, progress: ProgressCallback
    ) -> IndexBuilder:
        """Read and embed those of `thread_ids` that still exist."""
        builder = IndexBuilder(self._members.indices_by_id)
        for start in range(0, len(thread_ids), THREAD_BATCH_SIZE):
            if len(thread_ids) > THREAD_BATCH_SIZE:
                progress("Indexing questions", start, len(thread_ids))
            batch_ids = thread_ids[start : start + THREAD_BATCH_SIZE]
            threads = list(posts.get_threads(self.store, batch_ids).values())
            texts = [(thread.id, build_embedding_text(thread)) for thread in threads]
            if self.encoder:
                embeddings = embedding_cache.encode(self.encoder, texts)
            else:
                embeddings = np.empty((len(texts), 0), np.float16)
            builder.add_threads(threads, embeddings, posts.get_votes(self.store, batch_ids))
        return builder
