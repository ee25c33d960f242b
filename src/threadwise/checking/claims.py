"""Claim detection: which answers make a factual claim, and the sentences to compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from threadwise.checking.classifier import CLAIM_CLASS_INDEX, LinearClassifier
from threadwise.checking.features import EncodeFunction
from threadwise.checking.language import has_words
from threadwise.checking.sentences import Sentence, extract_sentences
from threadwise.checking.tasks import Task, remove_non_alphanumeric
from threadwise.records import Answer, Thread

# Thresholds on the probability that an answer makes a factual claim.
MIN_CLAIM_PROBABILITY = 0.55  # maximizes accuracy and macro F1 jointly in cross-validation
MIN_EVIDENCE_PROBABILITY = 0.25  # below this, an answer's sentences are not used as evidence

# The prefix of an answer that is compared to detect copies, before and after normalization.
MAX_RAW_PREFIX_CHARACTERS = 400
MAX_NORMALIZED_PREFIX_CHARACTERS = 200


@dataclass(frozen=True, eq=False, kw_only=True)
class AnswerClaims:
    """An answer with its claim probability and sentences. Instances compare by identity.

    Attributes:
        claim_probability: The probability of a factual claim, or None for unsupported text.
        sentences: Empty unless `claim_probability` reaches `MIN_EVIDENCE_PROBABILITY`.
        embeddings: Shape (len(sentences), dimension).
    """

    thread: Thread
    answer: Answer
    claim_probability: float | None
    sentences: list[Sentence]
    embeddings: NDArray[np.float32]

    @property
    def has_claim(self) -> bool:
        return (self.claim_probability or 0) >= MIN_CLAIM_PROBABILITY

    @property
    def author_key(self) -> tuple[str, str]:
        """A key for deduplicating by author. Anonymous answers with equal text share a key."""
        if self.answer.author:
            return ("author", self.answer.author)
        return ("text", self.normalized_prefix)

    @cached_property
    def normalized_prefix(self) -> str:
        """The first letters and digits of the answer, in lowercase."""
        prefix = self.answer.body[:MAX_RAW_PREFIX_CHARACTERS].lower()
        return remove_non_alphanumeric(prefix)[:MAX_NORMALIZED_PREFIX_CHARACTERS]

    def is_independent_of(self, other: AnswerClaims) -> bool:
        """Return False if `other` is a version or a copy of this answer, or has the same author."""
        has_ids = bool(self.thread.id and self.answer.id)
        if has_ids and self.thread.id == other.thread.id and self.answer.id == other.answer.id:
            return False
        if self.answer.author and other.answer.author:
            return self.answer.author != other.answer.author
        return self.normalized_prefix != other.normalized_prefix


def extract_claims(
    classifier: LinearClassifier, thread: Thread, encode: EncodeFunction
) -> list[AnswerClaims]:
    """Classify each answer of `thread`, then split and embed those that may contain a claim."""
    claim_probabilities = _predict_claim_probabilities(classifier, thread, encode)
    sentences_by_answer = []
    for answer, probability in zip(thread.answers, claim_probabilities, strict=True):
        may_be_evidence = probability is not None and probability >= MIN_EVIDENCE_PROBABILITY
        sentences_by_answer.append(extract_sentences(answer.body) if may_be_evidence else [])

    # One call encodes the whole thread; each answer then takes its slice of the rows.
    keyed_texts = [
        (thread.id, sentence.text) for sentences in sentences_by_answer for sentence in sentences
    ]
    embeddings = encode(keyed_texts).astype(np.float32)
    thread_claims = []
    start_row = 0
    for answer, probability, sentences in zip(
        thread.answers, claim_probabilities, sentences_by_answer, strict=True
    ):
        end_row = start_row + len(sentences)
        thread_claims.append(
            AnswerClaims(
                thread=thread,
                answer=answer,
                claim_probability=probability,
                sentences=sentences,
                embeddings=embeddings[start_row:end_row],
            )
        )
        start_row = end_row
    return thread_claims


def _predict_claim_probabilities(
    classifier: LinearClassifier, thread: Thread, encode: EncodeFunction
) -> list[float | None]:
    """Return each answer's probability of a factual claim, or None if its text is unsupported."""
    posts = Task.ANSWERS.list_posts([thread])
    probabilities = classifier.predict_probabilities(posts, encode)[:, CLAIM_CLASS_INDEX]
    return [
        float(probability) if _is_supported_reply(classifier, post.text) else None
        for post, probability in zip(posts, probabilities, strict=True)
    ]


def _is_supported_reply(classifier: LinearClassifier, text: str) -> bool:
    # The training data includes replies that are only a number, a URL or an emoticon.
    if text.strip() and not has_words(text):
        return True
    return classifier.get_unsupported_reason(text) is None
