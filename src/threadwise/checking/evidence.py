"""Matching an answer's claims against other members' answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from threadwise.checking.claims import AnswerClaims
from threadwise.checking.sentences import MAX_SENTENCE_CHARACTERS, Sentence, normalize_whitespace
from threadwise.checking.stance import (
    CORRECTION,
    MIN_TOPIC_SIMILARITY,
    Relation,
    YesNo,
    compare_sentences,
    is_correction,
    parse_yes_no,
)
from threadwise.records import Answer

# These limits keep the number of comparisons linear in the number of answers.
MAX_NEIGHBOUR_COUNT = 20  # sentences compared with each sentence of an answer
MAX_YES_NO_ANSWER_COUNT = 20  # "yes" answers, and "no" answers, compared with an answer


@dataclass(frozen=True, slots=True)
class EvidenceMatch:
    """The `relation` of `evidence_text`, quoted from `source`, to the checked `claim_text`."""

    relation: Relation
    claim_text: str
    evidence_text: str
    source: AnswerClaims


@dataclass(frozen=True, slots=True)
class ClaimAssessment:
    """One answer's `claims` and the evidence on them, with at most one match per member."""

    claims: AnswerClaims
    matches: list[EvidenceMatch]

    @property
    def conflicts(self) -> list[EvidenceMatch]:
        return [match for match in self.matches if match.relation.stance == "conflicts"]

    @property
    def agreements(self) -> list[EvidenceMatch]:
        return [match for match in self.matches if match.relation.stance == "agrees"]

    @property
    def support_count(self) -> int:
        """The agreement count, plus one if the answer is accepted or ranks above all conflicts."""
        answer = self.claims.answer
        is_top_ranked = all(_is_ranked_above(answer, m.source.answer) for m in self.conflicts)
        is_endorsed = bool(answer.accepted) or is_top_ranked
        return len(self.agreements) + int(is_endorsed)

    @property
    def conflict_score(self) -> float:
        """The excess of conflicts over `support_count`, normalized to the range [0, 1)."""
        excess_count = max(len(self.conflicts) - self.support_count, 0)
        return excess_count / (len(self.matches) + 1)


class EvidenceIndex:
    """The candidate evidence for one thread: its own answers and those of related threads."""

    def __init__(
        self,
        thread_claims: Sequence[AnswerClaims],
        related_claims: Sequence[AnswerClaims],
        is_eligible: Callable[[Answer], bool],
    ) -> None:
        """Index the answers. `thread_claims` must be in posting order and not empty.

        `is_eligible` returns whether an answer may be used as evidence.
        """
        self._is_eligible = is_eligible
        all_claims = [*thread_claims, *related_claims]
        # Parallel sequences with one entry per sentence.
        self._embeddings = np.vstack([claims.embeddings for claims in all_claims])
        self._sentences: list[Sentence] = []
        self._sources: list[AnswerClaims] = []
        for claims in all_claims:
            self._sentences.extend(claims.sentences)
            self._sources.extend([claims] * len(claims.sentences))

        self._next_replies = dict(pairwise(thread_claims))
        self._yes_no_answers: dict[YesNo, list[AnswerClaims]] = {"yes": [], "no": []}
        for claims in thread_claims:
            polarity = parse_yes_no(claims.answer.body)
            if polarity and claims.claim_probability:
                self._yes_no_answers[polarity].append(claims)

    def assess_answer(self, claims: AnswerClaims) -> ClaimAssessment:
        """Collect the evidence on one of the thread's answers, with conflicts first.

        Only the first match per member is retained, so that repeated posts add no weight.
        """
        if not claims.has_claim:
            return ClaimAssessment(claims, [])
        matches = [
            *self._match_correction(claims),
            *self._match_yes_no_answers(claims),
            *self._match_sentences(claims),
        ]
        matches.sort(key=lambda match: match.relation.stance != "conflicts")
        matches_by_author: dict[tuple[str, str], EvidenceMatch] = {}
        for match in matches:
            if self._is_eligible(match.source.answer) and match.source.is_independent_of(claims):
                matches_by_author.setdefault(match.source.author_key, match)
        return ClaimAssessment(claims, list(matches_by_author.values()))

    def _match_correction(self, claims: AnswerClaims) -> Iterator[EvidenceMatch]:
        """Match the next reply if it is a correction. A later one could refer to any post."""
        reply = self._next_replies.get(claims)
        if reply and is_correction(reply.answer.body):
            yield EvidenceMatch(CORRECTION, _quote_answer(claims), _quote_answer(reply), reply)

    def _match_yes_no_answers(self, claims: AnswerClaims) -> Iterator[EvidenceMatch]:
        """If the answer starts with yes or no, match the thread's answers that also do."""
        claim_polarity = parse_yes_no(claims.answer.body)
        if claim_polarity is None:
            return
        claim_text = _quote_answer(claims)
        for polarity, sources in self._yes_no_answers.items():
            relation = Relation(
                stance="agrees" if polarity == claim_polarity else "conflicts",
                reason=f"answers {polarity}",
            )
            for source in sources[:MAX_YES_NO_ANSWER_COUNT]:
                yield EvidenceMatch(relation, claim_text, _quote_answer(source), source)

    def _match_sentences(self, claims: AnswerClaims) -> list[EvidenceMatch]:
        """Match each sentence against its nearest neighbours, most similar pairs first."""
        scored_matches = []
        similarity_matrix = claims.embeddings @ self._embeddings.T
        for sentence, similarities in zip(claims.sentences, similarity_matrix, strict=True):
            for index in self._find_neighbours(similarities, excluded_source=claims):
                neighbour = self._sentences[index]
                similarity = similarities[index]
                relation = compare_sentences(sentence, neighbour, similarity)
                if relation:
                    source = self._sources[index]
                    match = EvidenceMatch(relation, sentence.text, neighbour.text, source)
                    scored_matches.append((similarity, match))
        scored_matches.sort(key=lambda scored_match: scored_match[0], reverse=True)
        return [match for _, match in scored_matches]

    def _find_neighbours(
        self, similarities: NDArray[np.float32], excluded_source: AnswerClaims
    ) -> Iterator[int]:
        """Return the indices of the most similar sentences outside `excluded_source`."""
        candidates = np.flatnonzero(similarities >= MIN_TOPIC_SIMILARITY)
        ranked_indices = candidates[np.argsort(-similarities[candidates], kind="stable")]
        neighbours = (i for i in ranked_indices if self._sources[i] is not excluded_source)
        return islice(neighbours, MAX_NEIGHBOUR_COUNT)


def _is_ranked_above(answer: Answer, other: Answer) -> bool:
    """Return whether `answer` has a higher vote score than `other`, and `other` is not accepted."""
    return not other.accepted and (answer.score or 0) > (other.score or 0)


def _quote_answer(claims: AnswerClaims) -> str:
    """Return the start of the answer, for matches that apply to the answer as a whole."""
    return normalize_whitespace(claims.answer.body[:MAX_SENTENCE_CHARACTERS])
