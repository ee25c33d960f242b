"""Rule-based stance detection: whether two sentences agree or conflict.

Embedding similarity shows only that two sentences share a topic: "you need a visa" and "you need no
visa" have almost the same embedding. The stance therefore comes from differences that a moderator
can verify directly: negation, quantities and names.
"""

import re
from dataclasses import dataclass
from typing import Literal

from threadwise.checking.quantities import has_overlap
from threadwise.checking.results import Stance
from threadwise.checking.sentences import Sentence

# Thresholds on the cosine similarity of two sentence embeddings.
MIN_TOPIC_SIMILARITY = 0.55
MIN_CONFLICT_SIMILARITY = 0.65
MIN_PARAPHRASE_SIMILARITY = 0.75
# The Dice coefficient of stems that a paraphrase or a negation must reach.
MIN_STEM_OVERLAP = 0.4
# Two sentences that differ in at most this many stems are treated as a word substitution.
MAX_SUBSTITUTED_STEM_COUNT = 3
MIN_SHARED_STEM_COUNT = 2  # for a substituted name to be a conflict

YES_PATTERN = re.compile(r"\W{0,5}(?:yes|yep|yeah|yup)\b(?! and no)", re.IGNORECASE)
NO_PATTERN = re.compile(
    r"\W{0,5}(?:nope\b|no ?(?:[,.;:!\u2013\u2014]|- |$)|no (?:you|it|they)\b)", re.IGNORECASE
)
CORRECTION_PATTERN = re.compile(
    # Optional interjections and mentions: "Sorry, @ann, ".
    r"\W{0,5}(?:(?:no|sorry|actually|but|@\w+)\W{1,3}){0,2}"
    # An optional subject and verb: "that's simply ".
    r"(?:(?:that|this|you|the above(?: \w+)?|your \w+)"
    r"(?:['\u2019]?s|['\u2019]re| is| are) (?:\w+ly |just )?)?"
    # The predicate. The lookahead excludes adjectives before a noun: "wrong passwords".
    r"(?:(?:wrong|incorrect|false|mistaken|outdated)(?! ?\w)|(?:not|no longer) (?:true|correct)\b)",
    re.IGNORECASE,
)

YesNo = Literal["yes", "no"]


@dataclass(frozen=True, slots=True)
class Relation:
    """The stance of evidence towards a claim, and the `reason` that is displayed with it."""

    stance: Stance
    reason: str


NEGATION = Relation("conflicts", "says the opposite")
DIFFERENT_NUMBER = Relation("conflicts", "gives another figure")
DIFFERENT_NAME = Relation("conflicts", "gives another name")
CORRECTION = Relation("conflicts", "replies that it is mistaken")
SAME_NUMBER = Relation("agrees", "gives the same figure")
PARAPHRASE = Relation("agrees", "says much the same")


def compare_sentences(claim: Sentence, evidence: Sentence, similarity: float) -> Relation | None:
    """Return the relation of `evidence` to `claim`, or None if it is unrelated or ambiguous.

    `similarity` is the cosine similarity of their embeddings. The first applicable rule decides:
    negation, quantities with a common unit, other numbers, word substitution, paraphrase.
    """
    if similarity < MIN_TOPIC_SIMILARITY:
        return None
    if bool(claim.negated_stems) != bool(evidence.negated_stems):
        is_conflict = similarity >= MIN_CONFLICT_SIMILARITY and _is_negation(claim, evidence)
        return NEGATION if is_conflict else None
    common_units = claim.quantities.keys() & evidence.quantities.keys()
    if common_units:
        if all(has_overlap(claim.quantities[u], evidence.quantities[u]) for u in common_units):
            return SAME_NUMBER
        return DIFFERENT_NUMBER if similarity >= MIN_CONFLICT_SIMILARITY else None
    if _has_mutual_difference(claim.numerals, evidence.numerals):
        return DIFFERENT_NUMBER if claim.stems == evidence.stems else None
    if _is_word_substitution(claim, evidence):
        return DIFFERENT_NAME if _is_name_conflict(claim, evidence) else None
    if similarity >= MIN_PARAPHRASE_SIMILARITY and _has_stem_overlap(claim, evidence):
        return PARAPHRASE
    return None


def parse_yes_no(answer_text: str) -> YesNo | None:
    """Return the explicit yes or no that `answer_text` starts with, if any."""
    if YES_PATTERN.match(answer_text):
        return "yes"
    if NO_PATTERN.match(answer_text):
        return "no"
    return None


def is_correction(reply_text: str) -> bool:
    """Return whether `reply_text` starts with a phrase such as "that's not true"."""
    return CORRECTION_PATTERN.match(reply_text) is not None


def _is_negation(claim: Sentence, evidence: Sentence) -> bool:
    """Return whether one unhedged sentence negates a stem that the other affirms."""
    if claim.is_hedged or evidence.is_hedged:
        return False
    contradicted_stems = claim.negated_stems & evidence.affirmed_stems
    contradicted_stems |= evidence.negated_stems & claim.affirmed_stems
    return bool(contradicted_stems) and _has_stem_overlap(claim, evidence)


def _is_word_substitution(claim: Sentence, evidence: Sentence) -> bool:
    return (
        _has_mutual_difference(claim.stems, evidence.stems)
        and len(claim.stems ^ evidence.stems) <= MAX_SUBSTITUTED_STEM_COUNT
    )


def _is_name_conflict(claim: Sentence, evidence: Sentence) -> bool:
    """Return whether the sentences give different names for the same unique entity.

    "The capital is X" excludes Y, but "try X" does not. A substituted common word, such as "red"
    for "blue", is ambiguous.
    """
    return (
        claim.is_definite
        and evidence.is_definite
        and (claim.stems - evidence.stems).issubset(claim.capitalized_stems)
        and (evidence.stems - claim.stems).issubset(evidence.capitalized_stems)
        and len(claim.stems & evidence.stems) >= MIN_SHARED_STEM_COUNT
    )


def _has_stem_overlap(claim: Sentence, evidence: Sentence) -> bool:
    """Return whether the Dice coefficient of the stems is at least `MIN_STEM_OVERLAP`."""
    shared_count = len(claim.stems & evidence.stems)
    total_count = len(claim.stems) + len(evidence.stems)
    return 2 * shared_count >= MIN_STEM_OVERLAP * total_count


def _has_mutual_difference(left: set[str], right: set[str]) -> bool:
    """Return whether each set has an element that the other lacks."""
    return not left.issubset(right) and not right.issubset(left)
