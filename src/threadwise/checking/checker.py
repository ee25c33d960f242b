"""Checking a thread's answers against its other answers and against related threads."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from threadwise.checking.claims import AnswerClaims, extract_claims
from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.evidence import ClaimAssessment, EvidenceIndex
from threadwise.checking.features import EncodeFunction, cache_embeddings
from threadwise.checking.language import ENGLISH_STOP_WORDS
from threadwise.checking.results import Verdict
from threadwise.checking.tasks import Post
from threadwise.checking.verdicts import build_verdict
from threadwise.records import Answer, Thread
from threadwise.store import Store, posts, search

KEYWORD_PATTERN = re.compile(r"[^\W_]{2,}")
MAX_QUERY_CHARACTERS = 1000
MAX_KEYWORD_COUNT = 16
MAX_CANDIDATE_THREAD_COUNT = 20  # retrieved by full-text search
MAX_RELATED_THREAD_COUNT = 5  # retained after reranking by embedding similarity
# A cosine similarity. Under a different question, "it costs 20 euros" has a different subject.
MIN_QUESTION_SIMILARITY = 0.6
MAX_CACHED_THREAD_COUNT = 2048
REJECTED_LABELS = ("false", "nonfactual")


class CheckExecutor(Protocol):
    """Runs jobs that need a `Checker`, in this process or on a cluster."""

    def map[T, R](self, job: Callable[[Checker, T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `job(checker, item)` for each of `items`, in order."""


@dataclass(frozen=True, slots=True)
class ThreadAssessment:
    """An assessment of each answer in a thread, and the other threads searched for evidence."""

    assessments: list[ClaimAssessment]
    related_thread_ids: list[str]


class Checker:
    """Retrieves evidence for answers and builds their verdicts.

    A checker caches the stored threads that it loads, so create a new one after the store changes.
    """

    def __init__(
        self,
        classifier: LinearClassifier,
        encode: EncodeFunction,
        store: Store | None = None,
        encode_stored: EncodeFunction | None = None,
    ) -> None:
        """Create a checker.

        Args:
            classifier: Detects factual claims and estimates their veracity.
            encode: Embeds text that is not in `store`.
            store: The source of related threads. If None, evidence comes from the thread itself.
            encode_stored: Embeds text from `store`, and may persist it. Defaults to `encode`.
        """
        self.classifier = classifier
        self.store = store
        self.encode = encode
        self.encode_stored = encode_stored or encode
        self.bot_ids = set(posts.list_bot_ids(store) if store else ())
        self.get_stored_claims = lru_cache(MAX_CACHED_THREAD_COUNT)(self._load_stored_claims)

    def replace_classifier(self, classifier: LinearClassifier) -> Checker:
        """Return a new checker with `classifier` and the same store and encode functions."""
        return Checker(classifier, self.encode, self.store, self.encode_stored)

    def enable_embedding_cache(self) -> Checker:
        """Return a new checker that keeps embeddings in memory, for multiple passes over posts."""
        encode = cache_embeddings(self.encode)
        encode_stored = cache_embeddings(self.encode_stored)
        return Checker(self.classifier, encode, self.store, encode_stored)

    def map[T, R](self, job: Callable[[Checker, T], R], items: Iterable[T]) -> Iterator[R]:
        """Implement `CheckExecutor` in this process."""
        return (job(self, item) for item in items)

    def check_thread(self, thread: str | Thread, as_of: float = math.inf) -> list[Verdict]:
        """Return a verdict for each answer of `thread`. See `assess_claims` for the parameters."""
        assessments = self.assess_claims(thread, as_of).assessments
        return [build_verdict(self.classifier, assessment) for assessment in assessments]

    def assess_claims(
        self, thread: str | Thread, as_of: float = math.inf, *, exclude_rejected: bool = False
    ) -> ThreadAssessment:
        """Collect the evidence on each answer of `thread`.

        Args:
            thread: The id of a stored thread, or a `Thread` from any source.
            as_of: A Unix timestamp. Later posts are not used as evidence.
            exclude_rejected: Whether to exclude answers with one of `REJECTED_LABELS` from the
                evidence. If False, labels do not affect the result.
        """
        if isinstance(thread, str):
            stored_id = thread
            encode = self.encode_stored
            thread_claims = self.get_stored_claims(thread)
        else:
            stored_id = None
            # The question is embedded twice, and so is an answer that is a single sentence.
            encode = cache_embeddings(self.encode)
            thread_claims = extract_claims(self.classifier, thread, encode)
        if not any(claims.has_claim for claims in thread_claims):
            return ThreadAssessment([ClaimAssessment(claims, []) for claims in thread_claims], [])

        def is_eligible(answer: Answer) -> bool:
            if exclude_rejected and answer.label in REJECTED_LABELS:
                return False
            return answer.author not in self.bot_ids and (answer.created or 0) <= as_of

        related_ids = self._find_related_threads(thread_claims[0].thread, encode, as_of, stored_id)
        related_claims = []
        for thread_id in related_ids:
            related_claims.extend(self.get_stored_claims(thread_id))
        index = EvidenceIndex(thread_claims, related_claims, is_eligible)
        assessments = [index.assess_answer(claims) for claims in thread_claims]
        return ThreadAssessment(assessments, related_ids)

    def _find_related_threads(
        self, thread: Thread, encode: EncodeFunction, as_of: float, excluded_id: str | None
    ) -> list[str]:
        """Return the ids of stored threads with a similar question, most similar first."""
        if self.store is None:
            return []
        question_text = Post(thread).text
        keywords = _extract_keywords(question_text)
        retrieved_ids = search.search_threads(
            self.store, keywords, as_of, MAX_CANDIDATE_THREAD_COUNT
        )
        threads_by_id = posts.get_threads(self.store, retrieved_ids, with_answers=False)
        candidates = [
            threads_by_id[thread_id]
            for thread_id in retrieved_ids
            if thread_id in threads_by_id and thread_id != excluded_id
        ]

        [question_embedding] = encode([(thread.id, question_text)])
        candidate_texts = [(candidate.id, Post(candidate).text) for candidate in candidates]
        similarities = self.encode_stored(candidate_texts) @ question_embedding.astype(np.float32)
        top_indices = np.argsort(-similarities, kind="stable")[:MAX_RELATED_THREAD_COUNT]
        return [candidates[i].id for i in top_indices if similarities[i] >= MIN_QUESTION_SIMILARITY]

    def _load_stored_claims(self, thread_id: str) -> list[AnswerClaims]:
        """Return the claims of each answer in a stored thread, or none if it does not exist."""
        if self.store is None:
            return []
        thread = posts.get_threads(self.store, [thread_id]).get(thread_id)
        if thread is None:
            return []
        return extract_claims(self.classifier, thread, self.encode_stored)


def _extract_keywords(question_text: str) -> list[str]:
    """Return the first distinct words that are not stop words, so that the title has priority."""
    words = KEYWORD_PATTERN.findall(question_text[:MAX_QUERY_CHARACTERS].lower())
    keywords = [word for word in dict.fromkeys(words) if word not in ENGLISH_STOP_WORDS]
    return keywords[:MAX_KEYWORD_COUNT]
