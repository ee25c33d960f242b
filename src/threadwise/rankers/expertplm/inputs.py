"""The encoders' inputs: a question's title, or the titles that one member has answered."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.rankers.expertplm.votes import (
    MAX_VOTE_LEVEL,
    MIN_VOTE_LEVEL,
    NO_VOTE_LEVEL,
    count_scored_answers,
    quantize_log_scale,
)
from threadwise.records import Thread
from threadwise.routing.arrays import Array, Indices
from threadwise.routing.history_view import HistoryView
from threadwise.timestamps import DAY_SECONDS

MAX_TITLE_TOKENS = 64
MAX_TITLE_CHARACTERS = 16 * MAX_TITLE_TOKENS
MIN_TOKENS_PER_TITLE = 2  # One word and a separator.

TokenIds = tuple[int, ...]


class TokenSequence(NamedTuple):
    """One input of an encoder. Both fields have the same length."""

    token_ids: TokenIds
    vote_levels: tuple[int, ...]


class AnswerChunk(NamedTuple):
    """The answers of one member that are encoded as one sequence."""

    answer_rows: Indices
    vote_levels: Indices  # One per answer.
    weight: float  # In the member's embedding. The weights of a member's chunks sum to 1.


class InputLayout(NamedTuple):
    """Input parameters that come from the checkpoint and the forum. The field names are stored."""

    start: int  # The id of [CLS].
    between: int  # The id of [HSEP].
    end: int  # The id of [SEP].
    tokens: int  # The maximum sequence length.
    lowest: float  # The forum's minimum answer score at the training cutoff.
    highest: float  # The maximum.


class InputBuilder:
    """Builds token sequences, and tokenizes each stored title only once."""

    def __init__(
        self, tokenizer: Tokenizer, layout: InputLayout, settings: ExpertPLMSettings
    ) -> None:
        """Take ownership of `tokenizer`, whose padding and truncation are changed."""
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TITLE_TOKENS)
        tokenizer.encode_special_tokens = True  # "[SEP]" in a title is tokenized as plain text.
        self.tokenizer = tokenizer
        self.layout = layout
        self.settings = settings
        self._titles_by_content_hash: dict[int, TokenIds] = {}

    def build_question_sequence(self, thread: Thread) -> TokenSequence:
        """Return the sequence of a question that need not be stored."""
        return self._join_titles([(self._tokenize_title(thread), NO_VOTE_LEVEL)])

    def build_question_sequences(
        self, history: HistoryView, thread_rows: Sequence[int]
    ) -> list[TokenSequence]:
        """Return one sequence for each of the stored questions `thread_rows`."""
        titles = self._load_titles(history, thread_rows)
        return [self._join_titles([(title, NO_VOTE_LEVEL)]) for title in titles]

    def build_chunk_sequence(self, history: HistoryView, chunk: AnswerChunk) -> TokenSequence:
        """Join the titles that `chunk` answers, each with the vote level of its answer."""
        thread_rows = history.answers.thread_row[chunk.answer_rows]
        titles = self._load_titles(history, thread_rows.tolist())
        return self._join_titles(zip(titles, chunk.vote_levels.tolist(), strict=True))

    def split_answers(
        self, history: HistoryView, answer_rows: Indices, cutoff_time: float
    ) -> list[AnswerChunk]:
        """Split one member's ascending `answer_rows` as the `history` setting specifies.

        Vote levels use only the scores that are known at `cutoff_time`.
        """
        vote_levels = self._compute_vote_levels(history, answer_rows, cutoff_time)
        if self.settings.history == "pooled":
            return self._build_pooled_chunks(history, answer_rows, vote_levels)
        if self.settings.history == "newest":
            answer_rows = answer_rows[::-1]
            vote_levels = vote_levels[::-1]
        max_title_count = self.layout.tokens // MIN_TOKENS_PER_TITLE
        return [AnswerChunk(answer_rows[:max_title_count], vote_levels[:max_title_count], 1.0)]

    def _build_pooled_chunks(
        self, history: HistoryView, answer_rows: Indices, vote_levels: Indices
    ) -> list[AnswerChunk]:
        """Return the newest chunks, weighted by the decayed count of their answers."""
        chunk_size = self.settings.titles
        # Chunks are aligned to the oldest answer, so a new answer changes only the last one.
        starts = range(0, len(answer_rows), chunk_size)[-self.settings.chunks :]
        created = history.answers.created[answer_rows]
        half_life_seconds = self.settings.half_life * DAY_SECONDS
        answer_weights = np.exp2((created - created[-1]) / half_life_seconds)
        chunk_weights = np.add.reduceat(answer_weights, starts)
        chunk_weights /= chunk_weights.sum()
        chunks = []
        for start, weight in zip(starts, chunk_weights.tolist(), strict=True):
            span = slice(start, start + chunk_size)
            chunks.append(AnswerChunk(answer_rows[span], vote_levels[span], weight))
        return chunks

    def _compute_vote_levels(
        self, history: HistoryView, answer_rows: Indices, cutoff_time: float
    ) -> Indices:
        vote_levels = np.full(len(answer_rows), NO_VOTE_LEVEL)
        min_score = self.layout.lowest
        max_score = self.layout.highest
        scored_rows = answer_rows[answer_rows < count_scored_answers(history, cutoff_time)]
        if self.settings.votes == "none" or min_score == max_score or not len(scored_rows):
            return vote_levels
        scores: Array = history.get_outcomes(scored_rows).score
        if self.settings.votes == "member":
            min_score = scores.min()
            max_score = scores.max()
        vote_levels[: len(scores)] = quantize_log_scale(
            scores, min_score, max_score, MIN_VOTE_LEVEL, MAX_VOTE_LEVEL
        )
        return vote_levels

    def _join_titles(self, titles_with_levels: Iterable[tuple[TokenIds, int]]) -> TokenSequence:
        """Build `[CLS] title [HSEP] title ... [SEP]`, truncated to `layout.tokens`."""
        max_length = self.layout.tokens - 1  # Without the final [SEP].
        token_ids = [self.layout.start]
        vote_levels = [NO_VOTE_LEVEL]
        for title, vote_level in titles_with_levels:
            token_ids += [*title, self.layout.between]
            vote_levels += [vote_level] * len(title) + [NO_VOTE_LEVEL]
            if len(token_ids) > max_length:
                break
        length = min(len(token_ids) - 1, max_length)  # Drops the trailing [HSEP].
        return TokenSequence(
            token_ids=(*token_ids[:length], self.layout.end),
            vote_levels=(*vote_levels[:length], NO_VOTE_LEVEL),
        )

    def _load_titles(self, history: HistoryView, thread_rows: Sequence[int]) -> list[TokenIds]:
        """Return the tokenized titles of `thread_rows`, reading only uncached ones."""
        content_hashes = history.threads.content_hash[list(thread_rows)].tolist()
        missing_rows_by_hash = {
            content_hash: row
            for content_hash, row in zip(content_hashes, thread_rows, strict=True)
            if content_hash not in self._titles_by_content_hash
        }
        if missing_rows_by_hash:
            threads = history.read_threads(list(missing_rows_by_hash.values()))
            for content_hash, thread in zip(missing_rows_by_hash, threads, strict=True):
                self._titles_by_content_hash[content_hash] = self._tokenize_title(thread)
        return [self._titles_by_content_hash[content_hash] for content_hash in content_hashes]

    def _tokenize_title(self, thread: Thread) -> TokenIds:
        parts = [thread.title or thread.body]
        if self.settings.tags:
            parts += [tag for tag in (*thread.tags, thread.category) if tag]
        text = " ".join(parts)[:MAX_TITLE_CHARACTERS]
        return tuple(self.tokenizer.encode(text, add_special_tokens=False).ids)
