"""The input of a ranker: one question, and the forum as it was known when it was asked."""

import math
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np

from threadwise.records import Thread
from threadwise.routing.arrays import ALL_ROWS, Floats, Indices
from threadwise.routing.history import History
from threadwise.routing.index import MISSING_MEMBER, get_tag_terms
from threadwise.routing.index.builder import TextField
from threadwise.routing.index.quantization import QuantizedEmbedding
from threadwise.routing.term_matching import TermMatches, match_terms
from threadwise.text.tokenization import hash_words

# This many of the newest answers are all compared with a question. Older ones are retrieved only
# through their rarer terms.
RECENT_ANSWER_COUNT = 65_536
MAX_Z_SCORE = 6.0  # Without a cap, one duplicate question would outweigh all other evidence.
STD_EPSILON = 1e-3
TAG_WEIGHT = 1.0
TITLE_TERM_WEIGHT = 1.0
BODY_TERM_WEIGHT = 0.5


class Case:
    """A question, with a view of the history that ends at its cutoff time.

    Attributes:
        thread: The question, without its answers and outcomes.
        history: The `HistoryView` of the earlier posts. It never includes `thread` itself.
        query_time: When the question was asked. For one without a date, the reference time.
        reference_time: The time from which the ages of posts are measured.
        asker_index: The asker's member index, or `MISSING_MEMBER`.
        first_recent_row: The first of the newest `RECENT_ANSWER_COUNT` answer rows.
    """

    def __init__(self, history: History, thread: Thread, cutoff_time: float = math.inf) -> None:
        """Truncate `history` at the earlier of `cutoff_time` and `thread.created`."""
        if thread.created is not None:
            cutoff_time = min(cutoff_time, thread.created)
        history = history.exclude_thread(thread.id, before_time=cutoff_time)
        if thread.created is not None:
            self.history = history.get_view(cutoff_time)
            self.query_time = thread.created
        else:
            current_view = history.get_current_view()
            is_current = cutoff_time >= current_view.cutoff_time
            self.history = current_view if is_current else history.get_view(cutoff_time)
            self.query_time = current_view.reference_time
        self.thread = replace(thread, answers=[], closed=None, solution=None, label=None)
        self.cutoff_time = self.history.cutoff_time
        self.answer_count = self.history.answer_count
        self.reference_time = min(self.history.reference_time, self.query_time)
        self.asker_index = history.get_member_index(thread.author)
        self.first_recent_row = max(self.answer_count - RECENT_ANSWER_COUNT, 0)

    @classmethod
    def from_current_state(cls, history: History, stored_thread: Thread) -> Case:
        """Create the case of a stored question on the forum as it is now, not as it was then."""
        case = cls(history, replace(stored_thread, id="", created=None))
        case.embedding = history.embed_question(stored_thread)
        return case

    @cached_property
    def eligible_members(self) -> Indices:
        """The indices of all members with a visible answer, except the asker and bots."""
        is_eligible = self.history.first_answer_rows < self.answer_count
        is_eligible[self.history.bot_indices] = False
        if self.asker_index != MISSING_MEMBER:
            is_eligible[self.asker_index] = False
        return np.flatnonzero(is_eligible)

    @cached_property
    def embedding(self) -> QuantizedEmbedding | None:
        """The question's embedding. None without an encoder, text or visible threads."""
        return self.history.embed_question(self.thread) if self.history.thread_count else None

    @cached_property
    def query_terms(self) -> dict[int, float]:
        """The weight of each term in the question's title and body."""
        body_weights = dict.fromkeys(hash_words(self.thread.body), BODY_TERM_WEIGHT)
        title_weights = dict.fromkeys(hash_words(self.thread.title), TITLE_TERM_WEIGHT)
        return body_weights | title_weights

    @cached_property
    def tags(self) -> TermMatches:
        """The matches of the question's tags in the tags of answered questions."""
        tag_weights = dict.fromkeys(get_tag_terms(self.thread), TAG_WEIGHT)
        return self._match_terms(tag_weights, TextField.TAGS, self.history.answers.tag_count)

    @cached_property
    def question_words(self) -> TermMatches:
        """The matches of `query_terms` in the text of answered questions."""
        field_lengths = self.history.answers.question_term_count
        return self._match_terms(self.query_terms, TextField.QUESTION, field_lengths)

    @cached_property
    def answer_words(self) -> TermMatches:
        """The matches of `query_terms` in the text of answers."""
        field_lengths = self.history.answers.answer_term_count
        return self._match_terms(self.query_terms, TextField.ANSWER, field_lengths)

    @cached_property
    def recent_similarities(self) -> Floats:
        """`compute_similarities` of all answers from `first_recent_row` on."""
        return self._compare_questions(slice(self.first_recent_row, None))

    def by_member(self, weights: Floats, rows: Indices | slice = ALL_ROWS) -> Floats:
        """Sum `weights`, one per answer in `rows`, by author. The result is indexed by member."""
        authors = self.history.answers.member[rows]
        sums = np.bincount(authors, weights, minlength=self.history.member_count)
        return sums.astype(float, copy=False)

    def get_answer_rows(self, member: int) -> Indices:
        """Return the rows of the visible answers of `member`, oldest first."""
        return self.history.answers_by_member.find_rows(member)

    def compute_ages(self, timestamps: Floats) -> Floats:
        """Return the seconds from `timestamps` to `reference_time`; 0 for outliers after it."""
        ages: Floats = np.maximum(self.reference_time - timestamps, 0)
        return ages

    def compute_similarities(self, answer_rows: Indices) -> Floats:
        """Return how similar the question of each of `answer_rows` is to this question.

        It is the cosine similarity of the embeddings, or without them the lexical similarity.
        """
        recent_indices = answer_rows - self.first_recent_row
        if not self.first_recent_row:
            return self.recent_similarities.take(recent_indices)
        similarities = self.recent_similarities.take(np.maximum(recent_indices, 0))
        is_old = recent_indices < 0
        if is_old.any():
            similarities[is_old] = self._compare_questions(answer_rows[is_old])
        return similarities

    def compute_z_scores(self, similarities: Floats) -> Floats:
        """Standardize `similarities` against `recent_similarities`, capped at `MAX_Z_SCORE`.

        Unlike cosine similarities, z-scores are comparable between encoders.
        """
        mean, std = self._similarity_statistics
        z_scores: Floats = ((similarities - mean) / std).clip(max=MAX_Z_SCORE)
        return z_scores

    @cached_property
    def _similarity_statistics(self) -> tuple[float, float]:
        mean = float(self.recent_similarities.mean())
        std = float(self.recent_similarities.std()) + STD_EPSILON
        return mean, std

    def _compare_questions(self, answer_rows: Indices | slice) -> Floats:
        if self.embedding is None:
            return self.question_words.similarity[answer_rows]
        thread_rows = self.history.answers.thread_row[answer_rows]
        return self.history.compute_cosine_similarities(self.embedding, thread_rows)

    def _match_terms(
        self, query_weights: Mapping[int, float], text_field: TextField, field_lengths: Floats
    ) -> TermMatches:
        postings = self.history.get_postings(text_field)
        return match_terms(query_weights, postings, field_lengths, self.first_recent_row)


def prefetch_cases(cases: Iterable[Case]) -> Iterator[Case]:
    """Yield `cases`, while a worker thread computes the similarities of the next one."""
    current_case = None
    with ThreadPoolExecutor(max_workers=1) as executor:
        for next_case in cases:
            if current_case is not None:
                prefetch = executor.submit(getattr, next_case, "recent_similarities")
                yield current_case
                prefetch.result()
            current_case = next_case
    if current_case is not None:
        yield current_case
