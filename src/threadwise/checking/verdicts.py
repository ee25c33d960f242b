"""Conversion of a `ClaimAssessment` to the `Verdict` that users see."""

import math
from typing import TypedDict

from threadwise.checking.claims import AnswerClaims
from threadwise.checking.classifier import LinearClassifier
from threadwise.checking.evidence import ClaimAssessment, EvidenceMatch
from threadwise.checking.results import (
    ANSWER_LABELS,
    Evidence,
    Finding,
    Verdict,
    make_uniform_distribution,
)
from threadwise.checking.sentences import normalize_whitespace
from threadwise.timestamps import format_timestamp

MAX_EVIDENCE_PER_STANCE = 5
MAX_EXCERPT_CHARACTERS = 300
FALSE_PROBABILITY_THRESHOLD = 0.5


class Attribution(TypedDict):
    """The fields of `Verdict` and `Evidence` that credit an answer."""

    title: str
    author: str | None
    name: str | None
    date: str | None
    url: str | None


def build_verdict(classifier: LinearClassifier, assessment: ClaimAssessment) -> Verdict:
    """Build the verdict for one answer from its claim probability and evidence."""
    claims = assessment.claims
    finding = _select_finding(assessment)
    false_probability = _predict_false_probability(classifier, assessment.conflict_score)
    displayed_matches = [
        *assessment.conflicts[:MAX_EVIDENCE_PER_STANCE],
        *assessment.agreements[:MAX_EVIDENCE_PER_STANCE],
    ]
    return Verdict(
        thread=claims.thread.id,
        id=claims.answer.id,
        label=_select_label(assessment, false_probability),
        probabilities=_compute_label_probabilities(claims.claim_probability, false_probability),
        evidence=[_build_evidence(match) for match in displayed_matches],
        finding=finding,
        summary=_format_summary(classifier, assessment, finding),
        excerpt=_format_excerpt(claims.answer.body),
        **_build_attribution(claims),
    )


def _predict_false_probability(classifier: LinearClassifier, conflict_score: float) -> float:
    """Return the probability that an answer is false, given that it makes a factual claim."""
    intercept, slope = classifier.veracity_weights.tolist()
    log_odds = intercept + slope * conflict_score
    return 1 / (1 + math.exp(-log_odds))


def _select_finding(assessment: ClaimAssessment) -> Finding:
    if assessment.claims.claim_probability is None:
        return "unread"
    if not assessment.claims.has_claim:
        return "no_claim"
    if assessment.conflicts:
        return "conflict"
    if assessment.agreements:
        return "agreement"
    return "nothing_found"


def _select_label(assessment: ClaimAssessment, false_probability: float) -> str | None:
    """Decide claim or non-factual, then true or false. The result may differ from the argmax."""
    if assessment.claims.claim_probability is None:
        return None
    if not assessment.claims.has_claim:
        return "nonfactual"
    # Regardless of the probability, "false" requires more conflicts than support.
    if assessment.conflict_score > 0 and false_probability > FALSE_PROBABILITY_THRESHOLD:
        return "false"
    return "true"


def _compute_label_probabilities(
    claim_probability: float | None, false_probability: float
) -> dict[str, float]:
    if claim_probability is None:
        return make_uniform_distribution(ANSWER_LABELS)
    return {
        "true": claim_probability * (1 - false_probability),
        "false": claim_probability * false_probability,
        "nonfactual": 1 - claim_probability,
    }


def _format_summary(
    classifier: LinearClassifier, assessment: ClaimAssessment, finding: Finding
) -> str:
    agreeing_answers = _format_answer_count(len(assessment.agreements))
    match finding:
        case "conflict":
            conflicting_answers = _format_answer_count(len(assessment.conflicts))
            summary = f"Needs review: it seems to conflict with {conflicting_answers}."
            if assessment.agreements:
                summary += f" It agrees with {agreeing_answers}."
            return summary
        case "agreement":
            return f"It agrees with {agreeing_answers}. No conflict was found."
        case "nothing_found":
            return "It makes a factual claim. Nothing was found either way."
        case "no_claim":
            return "It does not seem to make a factual claim."
        case "unread":
            reason = classifier.get_unsupported_reason(assessment.claims.answer.body)
            return f"It was not checked. {reason}"


def _format_answer_count(count: int) -> str:
    return "another member's answer" if count == 1 else f"{count} other members' answers"


def _format_excerpt(body: str) -> str:
    excerpt = normalize_whitespace(body[:MAX_EXCERPT_CHARACTERS])
    return f"{excerpt}…" if len(body) > MAX_EXCERPT_CHARACTERS else excerpt


def _build_evidence(match: EvidenceMatch) -> Evidence:
    return Evidence(
        stance=match.relation.stance,
        reason=match.relation.reason,
        claim=match.claim_text,
        passage=match.evidence_text,
        thread=match.source.thread.id,
        answer=match.source.answer.id,
        **_build_attribution(match.source),
    )


def _build_attribution(claims: AnswerClaims) -> Attribution:
    answer = claims.answer
    return Attribution(
        title=claims.thread.title,
        author=answer.author,
        name=answer.author,  # the checking service replaces this id with the current display name
        date=None if answer.created is None else format_timestamp(answer.created),
        url=answer.url or claims.thread.url,
    )
