"""The index at one store revision, and its incremental update.

The cost of an update grows with the number of rows that follow the earliest change.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from threadwise.routing.arrays import Array, Indices, concatenate_ranges
from threadwise.routing.index.buffers import BufferPool
from threadwise.routing.index.builder import IndexBuilder, TextField
from threadwise.routing.index.postings import ROW_MASK, KeyBlock, Postings
from threadwise.routing.index.quantization import QuantizedVectors
from threadwise.routing.index.row_mapping import DELETED_ROW, RowMapping
from threadwise.routing.index.tables import (
    MUTABLE_ANSWER_COLUMNS,
    LabelledAnswerTable,
    TemporalFeatureTable,
    ThreadTable,
)
from threadwise.routing.index.temporal_features import compute_temporal_features

NO_ANSWER_ROW = ROW_MASK  # The first answer row of a member without answers; above every row.
MAX_EMBEDDINGS_PER_THREAD = 2  # Beyond this ratio, the embeddings of deleted rows are dropped.


@dataclass(frozen=True)
class ForumIndex:
    """An immutable index, so that a request can read one while its successor is built."""

    threads: ThreadTable
    answers: LabelledAnswerTable
    temporal_features: TemporalFeatureTable  # One row per answer.
    answers_by_term: dict[TextField, Postings]
    answers_by_member: Postings
    threads_by_asker: Postings
    first_answer_rows: Indices  # One per member, or `NO_ANSWER_ROW`.
    embeddings: QuantizedVectors
    id_bytes: NDArray[np.uint8]  # UTF-8, because loading millions of strings takes seconds.
    buffers: BufferPool = field(default_factory=BufferPool)

    @classmethod
    def create_empty(cls, embedding_dimension: int) -> ForumIndex:
        """Return an index without posts. `embedding_dimension` is 0 without an encoder."""
        return cls(
            threads=ThreadTable.from_rows([]),
            answers=LabelledAnswerTable.from_rows([]),
            temporal_features=TemporalFeatureTable.from_rows([]),
            answers_by_term=dict.fromkeys(TextField, Postings()),
            answers_by_member=Postings(),
            threads_by_asker=Postings(),
            first_answer_rows=np.empty(0, np.int64),
            embeddings=np.empty((0, embedding_dimension), np.int8),
            id_bytes=np.empty(0, np.uint8),
        )

    def apply_update(self, builder: IndexBuilder, stale_thread_rows: Indices) -> ForumIndex:
        """Return an index in which the threads of `builder` replace `stale_thread_rows`."""
        new_threads = builder.build_thread_table()
        new_answers = builder.build_answer_table()
        id_offset = len(self.id_bytes)
        new_id_bytes = np.frombuffer(builder.id_bytes, np.uint8)
        id_bytes = self.buffers.splice_array(self.id_bytes, id_offset, new_id_bytes)
        new_threads = replace(new_threads, id_span=new_threads.id_span + id_offset)
        new_answers = replace(new_answers, id_span=new_answers.id_span + id_offset)

        thread_mapping = RowMapping.from_update(self.threads, stale_thread_rows, new_threads)
        embeddings, embedding_rows = self._append_embeddings(builder, thread_mapping)
        new_threads = replace(new_threads, embedding_row=embedding_rows)
        thread_tail = thread_mapping.merge_tail(
            thread_mapping.select_tail(self.threads), new_threads
        )
        threads = self.buffers.splice_table(self.threads, thread_mapping.start_row, thread_tail)

        stale_answer_rows = self._find_answer_rows(stale_thread_rows)
        answer_mapping = RowMapping.from_update(
            self.answers, stale_answer_rows, new_answers, thread_mapping.start_time
        )
        answers = self._merge_answers(new_answers, answer_mapping, thread_mapping)

        answers_by_term = {
            text_field: postings.apply_update(answer_mapping, builder.key_blocks[text_field])
            for text_field, postings in self.answers_by_term.items()
        }
        member_keys = KeyBlock.from_column(new_answers.member)
        answers_by_member = self.answers_by_member.apply_update(answer_mapping, [member_keys])
        asker_keys = KeyBlock.from_column(new_threads.asker)
        threads_by_asker = self.threads_by_asker.apply_update(thread_mapping, [asker_keys])

        start_row = answer_mapping.start_row
        feature_tail = compute_temporal_features(
            threads, answers, answers_by_member, threads_by_asker, start_row
        )
        member_count = len(builder.member_indices)
        index = ForumIndex(
            threads=threads,
            answers=answers,
            temporal_features=self.buffers.splice_table(
                self.temporal_features, start_row, feature_tail
            ),
            answers_by_term=answers_by_term,
            answers_by_member=answers_by_member,
            threads_by_asker=threads_by_asker,
            first_answer_rows=self._update_first_answer_rows(
                answers.member, start_row, member_count
            ),
            embeddings=embeddings,
            id_bytes=id_bytes,
            buffers=self.buffers,
        )
        if len(embeddings) > MAX_EMBEDDINGS_PER_THREAD * len(threads):
            return index.compact_storage()
        return index

    def compact_storage(self) -> ForumIndex:
        """Return an equivalent index without the embeddings and ids of deleted rows."""
        thread_count = len(self.threads)
        starts, stops = np.concatenate([self.threads.id_span, self.answers.id_span]).T
        lengths = stops - starts
        new_stops = np.cumsum(lengths)
        id_spans = np.column_stack([new_stops - lengths, new_stops])
        threads = replace(
            self.threads, id_span=id_spans[:thread_count], embedding_row=np.arange(thread_count)
        )
        return replace(
            self,
            threads=threads,
            answers=replace(self.answers, id_span=id_spans[thread_count:]),
            embeddings=self.embeddings[self.threads.embedding_row],
            id_bytes=self.id_bytes[concatenate_ranges(stops, lengths)],
            buffers=BufferPool(),
        )

    def decode_ids(self, id_spans: Indices) -> list[str]:
        """Return the id that each row of `id_spans` refers to."""
        id_bytes = self.id_bytes.data
        return [str(id_bytes[start:stop], "utf-8") for start, stop in id_spans.tolist()]

    def _find_answer_rows(self, thread_rows: Indices) -> Indices:
        earliest_time = self.threads.created[thread_rows].min(initial=np.inf)
        start_row = int(self.answers.created.searchsorted(earliest_time))
        is_in_threads = np.isin(self.answers.thread_row[start_row:], thread_rows)
        return start_row + np.flatnonzero(is_in_threads)

    def _append_embeddings(
        self, builder: IndexBuilder, mapping: RowMapping
    ) -> tuple[QuantizedVectors, Indices]:
        """Append the inserted threads' embeddings in time order, and return each thread's row."""
        destinations = mapping.batch_destinations
        unchanged_count = np.count_nonzero(destinations == DELETED_ROW)
        inserted_rows = np.argsort(destinations)[unchanged_count:]
        embedding_count = len(self.embeddings)
        embedding_rows = np.full(len(destinations), DELETED_ROW)
        embedding_rows[inserted_rows] = embedding_count + np.arange(len(inserted_rows))
        blocks = [self.embeddings[:0], *builder.embedding_blocks]
        new_embeddings = np.concatenate(blocks)[inserted_rows]
        embeddings = self.buffers.splice_array(self.embeddings, embedding_count, new_embeddings)
        return embeddings, embedding_rows

    def _merge_answers(
        self, new_answers: LabelledAnswerTable, mapping: RowMapping, thread_mapping: RowMapping
    ) -> LabelledAnswerTable:
        """Return the updated answer table, with `thread_row` renumbered by `thread_mapping`."""
        answers = self._refresh_mutable_columns(new_answers, mapping)
        tail = mapping.select_tail(answers)
        tail = replace(tail, thread_row=thread_mapping.map_table_rows(tail.thread_row))
        new_thread_rows = thread_mapping.map_batch_rows(new_answers.thread_row)
        tail = mapping.merge_tail(tail, replace(new_answers, thread_row=new_thread_rows))
        return self.buffers.splice_table(answers, mapping.start_row, tail)

    def _refresh_mutable_columns(
        self, new_answers: LabelledAnswerTable, mapping: RowMapping
    ) -> LabelledAnswerTable:
        """Copy new votes and acceptances into the rows whose content is unchanged."""
        rows = mapping.unchanged_table_rows

        def refresh_column(name: str, column: Array) -> Array:
            if name not in MUTABLE_ANSWER_COLUMNS:
                return column
            new_values = new_answers.get_columns()[name][mapping.unchanged_batch_rows]
            start_row = int(rows.min(initial=len(column), where=column[rows] != new_values))
            tail = column[start_row:].copy()
            is_in_tail = rows >= start_row
            tail[rows[is_in_tail] - start_row] = new_values[is_in_tail]
            return self.buffers.splice_array(column, start_row, tail)

        return self.answers.map_columns(refresh_column)

    def _update_first_answer_rows(
        self, authors: Indices, start_row: int, member_count: int
    ) -> Indices:
        """Keep the first answer rows below `start_row`, and recompute the rest from `authors`."""
        old_rows = self.first_answer_rows
        new_rows = np.full(member_count, NO_ANSWER_ROW)
        np.copyto(new_rows[: len(old_rows)], old_rows, where=old_rows < start_row)
        np.minimum.at(new_rows, authors[start_row:], np.arange(start_row, len(authors)))
        return new_rows
