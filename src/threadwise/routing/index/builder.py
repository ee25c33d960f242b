"""Converts threads into the columns, keys and embeddings that update an index."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from zlib import crc32

from xxhash import xxh3_64_digest

from threadwise.records import Thread, Vote
from threadwise.routing.arrays import Floats
from threadwise.routing.index.label_availability import compute_accepted_time, compute_delayed_score
from threadwise.routing.index.postings import KeyBlock
from threadwise.routing.index.quantization import QuantizedVectors, quantize_vectors
from threadwise.routing.index.tables import MISSING_MEMBER, LabelledAnswerTable, ThreadTable
from threadwise.text.tokenization import MAX_TOKENIZED_CHARACTERS, hash_term, hash_words

MAX_EMBEDDED_BODY_LENGTH = 400  # In characters.

type Row = dict[str, object]
type VotesByPost = Mapping[tuple[str, str], list[Vote]]  # By thread id and answer id.


class TextField(StrEnum):
    """The fields whose terms retrieve an answer."""

    TAGS = "tags"
    QUESTION = "question"
    ANSWER = "answer"


class IndexBuilder:
    """Accumulates a batch of threads, in any order. Answers without an author are skipped."""

    def __init__(self, member_indices: Mapping[str, int]) -> None:
        self.member_indices = dict(member_indices)  # Grows by each new member.
        self.id_bytes = bytearray()
        self.embedding_blocks: list[QuantizedVectors] = []
        self.key_blocks: dict[TextField, list[KeyBlock]] = {field: [] for field in TextField}
        self._thread_tables: list[ThreadTable] = []
        self._answer_tables: list[LabelledAnswerTable] = []
        self._thread_count = 0
        self._answer_count = 0

    def add_threads(
        self, threads: Sequence[Thread], embeddings: Floats, votes_by_post: VotesByPost
    ) -> None:
        """Add `threads` with their answers. `embeddings` has one row per thread."""
        quantized_embeddings, scales = quantize_vectors(embeddings)
        thread_rows: list[Row] = []
        answer_rows: list[Row] = []
        terms: dict[TextField, list[set[int]]] = {field: [] for field in TextField}
        for thread, scale in zip(threads, scales, strict=True):
            tag_terms = get_tag_terms(thread)
            thread_row = self._build_thread_row(thread, tag_terms, scale)
            thread_rows.append(thread_row)
            answer_rows += self._build_answer_rows(
                thread, thread_row, tag_terms, votes_by_post, terms
            )
            self._thread_count += 1
        for field, blocks in self.key_blocks.items():
            blocks.append(KeyBlock.from_term_sets(self._answer_count, terms[field]))
        self._answer_count += len(answer_rows)
        self.embedding_blocks.append(quantized_embeddings)
        self._thread_tables.append(ThreadTable.from_rows(thread_rows))
        self._answer_tables.append(LabelledAnswerTable.from_rows(answer_rows))

    def build_thread_table(self) -> ThreadTable:
        """Return the threads. `id_span` and `embedding_row` are relative to this batch."""
        return ThreadTable.from_rows([]).append_tables(*self._thread_tables)

    def build_answer_table(self) -> LabelledAnswerTable:
        """Return the answers. `id_span` and `thread_row` are relative to this batch."""
        return LabelledAnswerTable.from_rows([]).append_tables(*self._answer_tables)

    def _build_thread_row(self, thread: Thread, tag_terms: set[int], embedding_scale: float) -> Row:
        text_checksum = compute_checksum(build_embedding_text(thread))
        content_hash = _compute_content_hash(
            thread.id,
            thread.created,
            thread.author,
            thread.title,
            thread.body[:MAX_TOKENIZED_CHARACTERS],
            text_checksum,
            sorted(tag_terms),
        )
        return {
            "created": thread.created,
            "tie_breaker": compute_checksum(thread.id),
            "id_span": self._append_id(thread.id),
            "content_hash": content_hash,
            "asker": self._register_member(thread.author),
            "text_checksum": text_checksum,
            "embedding_row": self._thread_count,
            "embedding_scale": embedding_scale,
        }

    def _build_answer_rows(
        self,
        thread: Thread,
        thread_row: Row,
        tag_terms: set[int],
        votes_by_post: VotesByPost,
        terms: Mapping[TextField, list[set[int]]],
    ) -> list[Row]:
        """Return the rows of the answers of `thread`, and append their term sets to `terms`."""
        question_terms = hash_words(f"{thread.title}\n{thread.body}")
        accepted_times = [
            compute_accepted_time(answer, votes_by_post.get((thread.id, answer.id), ()))
            for answer in thread.answers
        ]
        solved_time = min(accepted_times, default=math.inf)
        rows: list[Row] = []
        for position, answer in enumerate(thread.answers):
            if answer.author is None:
                continue
            answer_terms = hash_words(answer.body)
            terms[TextField.TAGS].append(tag_terms)
            terms[TextField.QUESTION].append(question_terms)
            terms[TextField.ANSWER].append(answer_terms)
            # An answer merged from an older thread must not reveal the question before its time.
            created = max(answer.created or 0, thread.created or 0)
            content_hash = _compute_content_hash(
                thread_row["content_hash"],
                answer.id,
                created,
                answer.author,
                answer.body[:MAX_TOKENIZED_CHARACTERS],
            )
            rows.append(
                {
                    "created": created,
                    "tie_breaker": compute_checksum(f"{thread.id} {answer.id}"),
                    "id_span": self._append_id(answer.id),
                    "content_hash": content_hash,
                    "thread_row": self._thread_count,
                    "member": self._register_member(answer.author),
                    "body_length": len(answer.body),
                    "position": position,
                    "tag_count": len(tag_terms),
                    "question_term_count": len(question_terms),
                    "answer_term_count": len(answer_terms),
                    "accepted_time": accepted_times[position],
                    "solved_time": solved_time,
                    "score": compute_delayed_score(
                        answer, votes_by_post.get((thread.id, answer.id), ())
                    ),
                }
            )
        return rows

    def _register_member(self, member_id: str | None) -> int:
        """Return the index of `member_id`, assigning the next one to a new member."""
        if member_id is None:
            return MISSING_MEMBER
        return self.member_indices.setdefault(member_id, len(self.member_indices))

    def _append_id(self, post_id: str) -> tuple[int, int]:
        """Append `post_id` to `id_bytes`, and return its start and stop."""
        start = len(self.id_bytes)
        self.id_bytes += post_id.encode()
        return start, len(self.id_bytes)


def build_embedding_text(thread: Thread) -> str:
    """Return the text that is embedded for a question: its title and the start of its body."""
    return f"{thread.title}\n{thread.body.lstrip()[:MAX_EMBEDDED_BODY_LENGTH]}".strip()


def list_tag_names(tags: Sequence[str], category: str | None) -> list[str]:
    """Return the non-empty `tags`, with `category` as one more tag."""
    return [tag for tag in [*tags, category] if tag]


def get_tag_terms(thread: Thread) -> set[int]:
    """Return the hashed terms of the tags and the category of `thread`."""
    return set(map(hash_term, list_tag_names(thread.tags, thread.category)))


def compute_checksum(text: str) -> int:
    """Return the CRC-32 of `text` in UTF-8."""
    return crc32(text.encode(errors="replace"))


def _compute_content_hash(*parts: object) -> int:
    content = "\0".join(map(str, parts)).encode()
    return int.from_bytes(xxh3_64_digest(content), signed=True)
