"""A read-only view of the index, truncated at a cutoff time."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from threadwise.records import Thread
from threadwise.routing.arrays import ALL_ROWS, Booleans, Floats, Indices, RowSelector
from threadwise.routing.index import (
    MISSING_MEMBER,
    ForumIndex,
    build_embedding_text,
    compute_checksum,
)
from threadwise.routing.index.builder import TextField
from threadwise.routing.index.forum_index import NO_ANSWER_ROW
from threadwise.routing.index.label_availability import LABEL_DELAY_SECONDS
from threadwise.routing.index.postings import PostingsView
from threadwise.routing.index.quantization import (
    QuantizedEmbedding,
    compute_dot_products,
    quantize_vectors,
)
from threadwise.routing.index.tables import (
    AnswerTable,
    LabelledAnswerTable,
    TemporalFeatureTable,
    ThreadTable,
)
from threadwise.routing.member_vocabulary import MemberVocabulary
from threadwise.routing.reference_time import WINDOW_SIZE, compute_reference_time
from threadwise.routing.thread_reader import ThreadReader
from threadwise.text.encoder import Encoder


@dataclass(frozen=True)
class AnswerOutcomes:
    """The outcomes of some answers as known at one time. All arrays have the same shape."""

    is_accepted: Booleans
    is_solved: Booleans  # Whether any answer of the thread is accepted.
    has_score: Booleans  # Whether `LABEL_DELAY_SECONDS` have passed since the answer.
    score: Floats  # 0 where `has_score` is false.


class HistoryView:
    """The posts and outcomes that were known before `cutoff_time`.

    Every table ends at the cutoff, so a later row raises `IndexError`. Member indices are shared
    with the whole history: an array by member includes members without a visible post.
    """

    def __init__(
        self,
        index: ForumIndex,
        members: MemberVocabulary,
        encoder: Encoder | None,
        thread_reader: ThreadReader,
        cutoff_time: float = math.inf,
        *,
        is_current: bool = False,
    ) -> None:
        """`is_current` says that the view is the present state, not a replay of an earlier one."""
        self._index = index
        self._members = members
        self._thread_reader = thread_reader
        self.encoder = encoder
        self.cutoff_time = cutoff_time
        self.is_current = is_current
        # The present state shows every stored acceptance, even if its estimated time is after the
        # newest post. Features use `cutoff_time`, so that routing matches training.
        self._display_cutoff_time = math.inf if is_current else cutoff_time
        self.thread_count = int(index.threads.created.searchsorted(cutoff_time))
        self.answer_count = int(index.answers.created.searchsorted(cutoff_time))
        self.answers_by_member = PostingsView(index.answers_by_member, self.answer_count)
        self.threads_by_asker = PostingsView(index.threads_by_asker, self.thread_count)

    @cached_property
    def threads(self) -> ThreadTable:
        """The visible questions, in time order."""
        return self._index.threads.select_rows(slice(self.thread_count))

    @cached_property
    def answers(self) -> AnswerTable:
        """The visible answers, in time order. `get_outcomes` has their acceptances and scores."""
        return AnswerTable.from_table(self._index.answers, slice(self.answer_count))

    @cached_property
    def temporal_features(self) -> TemporalFeatureTable:
        """One row per visible answer."""
        return self._index.temporal_features.select_rows(slice(self.answer_count))

    @cached_property
    def first_answer_rows(self) -> Indices:
        """The row of each member's first visible answer, or `NO_ANSWER_ROW`."""
        rows = self._index.first_answer_rows
        return np.where(rows < self.answer_count, rows, NO_ANSWER_ROW)

    @cached_property
    def reference_time(self) -> float:
        """The time of the newest visible post that is not an outlier."""
        timestamps = [self.threads.created[-WINDOW_SIZE:], self.answers.created[-WINDOW_SIZE:]]
        return compute_reference_time(np.sort(np.concatenate(timestamps)))

    @property
    def member_count(self) -> int:
        """The length of every array that is indexed by member."""
        return len(self._members.indices_by_id)

    @property
    def member_ids(self) -> list[str]:
        """The member ids, by member index."""
        return self._members.ids

    @property
    def bot_indices(self) -> Indices:
        """The member indices of bots."""
        return self._members.bot_indices

    def get_member_index(self, member_id: str | None) -> int:
        """Return the index of `member_id`, or `MISSING_MEMBER` if it is None or unknown."""
        if member_id is None:
            return MISSING_MEMBER
        return self._members.indices_by_id.get(member_id, MISSING_MEMBER)

    def get_postings(self, text_field: TextField) -> PostingsView:
        """Return the visible answers by the terms of `text_field`."""
        return PostingsView(self._index.answers_by_term[text_field], self.answer_count)

    def get_outcomes(self, answer_rows: RowSelector = ALL_ROWS) -> AnswerOutcomes:
        """Return the outcomes of `answer_rows` as known at `cutoff_time`."""
        answers = self._labelled_answers
        has_score = answers.created[answer_rows] < self.cutoff_time - LABEL_DELAY_SECONDS
        return AnswerOutcomes(
            is_accepted=answers.accepted_time[answer_rows] < self.cutoff_time,
            is_solved=answers.solved_time[answer_rows] < self.cutoff_time,
            has_score=has_score,
            score=np.where(has_score, answers.score[answer_rows], np.float32(0)),
        )

    def get_accepted_flags(self, answer_rows: RowSelector) -> Booleans:
        """Return whether each of `answer_rows` is shown to users as accepted."""
        return self._labelled_answers.accepted_time[answer_rows] < self._display_cutoff_time

    def get_solved_flags(self, answer_rows: RowSelector) -> Booleans:
        """Return whether the thread of each of `answer_rows` is shown to users as solved."""
        return self._labelled_answers.solved_time[answer_rows] < self._display_cutoff_time

    def get_thread_ids(self, thread_rows: RowSelector = ALL_ROWS) -> list[str]:
        """Return the ids of `thread_rows`. Unlike rows, ids are stable across revisions."""
        return self._index.decode_ids(self.threads.id_span[thread_rows])

    def get_answer_ids(self, answer_rows: RowSelector = ALL_ROWS) -> list[str]:
        """Return the ids of `answer_rows`, each unique within its thread."""
        return self._index.decode_ids(self.answers.id_span[answer_rows])

    def read_threads(
        self, thread_rows: Indices | Sequence[int], *, with_answers: bool = False
    ) -> list[Thread]:
        """Return the text of `thread_rows`, without outcomes, labels or later answers."""
        thread_ids = self.get_thread_ids(np.asarray(thread_rows, np.int64))
        threads = self._thread_reader.read_threads(thread_ids, with_answers=with_answers)
        return [self._remove_future_data(thread) for thread in threads]

    def get_embeddings(self, thread_rows: Indices) -> Floats:
        """Return the dequantized embeddings of `thread_rows`, with shape (count, dimension)."""
        quantized = self._index.embeddings[self.threads.embedding_row[thread_rows]]
        scales = self.threads.embedding_scale[thread_rows, None]
        embeddings: Floats = quantized.astype(np.float32) * scales
        return embeddings

    def compute_cosine_similarities(
        self, query: QuantizedEmbedding, thread_rows: Indices
    ) -> Floats:
        """Return the cosine similarity of `query` to the embedding of each of `thread_rows`."""
        embedding_rows = self.threads.embedding_row.take(thread_rows)
        products = compute_dot_products(query.values, self._index.embeddings, embedding_rows)
        similarities: Floats = (
            products * self.threads.embedding_scale.take(thread_rows) * query.scale
        )
        return similarities

    def embed_question(self, thread: Thread) -> QuantizedEmbedding | None:
        """Return the embedding of `thread`, or None without an encoder or text.

        The indexed embedding is reused if the thread's id and text match.
        """
        text = build_embedding_text(thread)
        if self.encoder is None or not text:
            return None
        threads = self._index.threads
        for row in self._find_thread_rows([thread.id]):
            if threads.text_checksum[row] == compute_checksum(text):
                values = self._index.embeddings[threads.embedding_row[row]]
                return QuantizedEmbedding(values, float(threads.embedding_scale[row]))
        vectors, scales = quantize_vectors(self.encoder.encode([text]))
        return QuantizedEmbedding(vectors[0], float(scales[0]))

    def _find_thread_rows(self, thread_ids: Collection[str]) -> Indices:
        """Return the rows of those `thread_ids` that are indexed, regardless of the cutoff."""
        checksums = [compute_checksum(thread_id) for thread_id in thread_ids if thread_id]
        if not checksums:
            return np.empty(0, np.int64)
        threads = self._index.threads
        if len(checksums) == 1:  # The usual case, for which `np.isin` has a high overhead.
            is_candidate = threads.tie_breaker == checksums[0]
        else:
            is_candidate = np.isin(threads.tie_breaker, np.array(checksums, np.uint32))
        candidate_rows = np.flatnonzero(is_candidate)
        candidate_ids = self._index.decode_ids(threads.id_span[candidate_rows])
        return candidate_rows.compress([thread_id in thread_ids for thread_id in candidate_ids])

    @cached_property
    def _labelled_answers(self) -> LabelledAnswerTable:
        return self._index.answers.select_rows(slice(self.answer_count))

    def _remove_future_data(self, thread: Thread) -> Thread:
        answers = [
            replace(answer, score=None, accepted=None, accepted_at=None, label=None)
            for answer in thread.answers
            if (answer.created or 0) < self.cutoff_time
        ]
        return replace(thread, answers=answers, closed=None, solution=None, label=None)
