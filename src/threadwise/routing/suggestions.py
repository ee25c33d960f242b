"""Builds the result of routing: the ranked members with names, reasons and reliability notes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from threadwise.records import Member
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.case import Case
from threadwise.routing.explanations import MemberActivity, explain_members, format_answer_count
from threadwise.routing.manifest import RankerMetadata
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.routing.results import Expert, Reason, Suggestions
from threadwise.routing.thread_reader import ThreadReader
from threadwise.timestamps import format_timestamp, parse_timestamp

DEFAULT_TOP = 5
# A ranking is a good match if this many top members reach this total probability, and one of
# them has answered a similar question.
GOOD_MATCH_MEMBER_COUNT = 5
MIN_GOOD_MATCH_PROBABILITY = 0.15
MIN_RELIABLE_QUESTION_COUNT = 200


@dataclass(frozen=True)
class RankedMember:
    """One entry of a ranking. `activity` is None if the member is excluded or has no answer."""

    member_id: str
    probability: float
    activity: MemberActivity | None


def suggest_members(
    model: CalibratedRanker,
    case: Case,
    thread_reader: ThreadReader,
    *,
    top: int | None = None,
    excluded_ids: Collection[str] = (),
    explain: bool = True,
) -> Suggestions:
    """Rank the members for `case`, and with `explain` give the reasons for each.

    `top` defaults to `DEFAULT_TOP`, or to all of `case.thread.candidates`. Members in
    `excluded_ids` are omitted; if they are candidates, they come last with probability 0.
    """
    if case.thread.candidates is None:
        top = top or DEFAULT_TOP
        ranking = _rank_all_members(model, case, max(top, GOOD_MATCH_MEMBER_COUNT), excluded_ids)
    else:
        ranking = _rank_candidates(model, case, case.thread.candidates, excluded_ids)
    good_match = _is_good_match(case, ranking)
    ranking = ranking[:top]

    reasons_by_id = {}
    if explain:
        activities = {entry.member_id: entry.activity for entry in ranking if entry.activity}
        explanations = explain_members(case, list(activities.values()), thread_reader)
        reasons_by_id = dict(zip(activities, explanations, strict=True))
    profiles = thread_reader.read_members([entry.member_id for entry in ranking])
    experts = [
        _build_expert(entry, profiles[entry.member_id], reasons_by_id.get(entry.member_id, []))
        for entry in ranking
    ]
    return Suggestions(
        id=case.thread.id or None,
        experts=experts,
        good_match=good_match,
        basis=_describe_basis(model, case),
    )


def _rank_all_members(
    model: CalibratedRanker, case: Case, top: int, excluded_ids: Collection[str]
) -> list[RankedMember]:
    history = case.history
    excluded_members = [history.get_member_index(member_id) for member_id in excluded_ids]
    members, probabilities = model.rank_members(case, top, excluded_members)
    return [
        RankedMember(
            history.member_ids[member], probability, MemberActivity.from_case(case, member)
        )
        for member, probability in zip(members.tolist(), probabilities.tolist(), strict=True)
    ]


def _rank_candidates(
    model: CalibratedRanker, case: Case, candidates: Sequence[str], excluded_ids: Collection[str]
) -> list[RankedMember]:
    candidate_ids = list(dict.fromkeys(map(str, candidates)))
    members = [case.history.get_member_index(member_id) for member_id in candidate_ids]
    probabilities = model.predict_probabilities(case, np.array(members, np.int64)).tolist()
    ranking = []
    for member_id, member, probability in zip(candidate_ids, members, probabilities, strict=True):
        if member_id in excluded_ids:
            ranking.append(RankedMember(member_id, 0.0, None))
        else:
            ranking.append(
                RankedMember(member_id, probability, MemberActivity.from_case(case, member))
            )
    ranking.sort(
        key=lambda entry: (entry.member_id in excluded_ids, -entry.probability, entry.member_id)
    )
    return ranking


def _is_good_match(case: Case, ranking: Sequence[RankedMember]) -> bool:
    top_entries = ranking[:GOOD_MATCH_MEMBER_COUNT]
    if sum(entry.probability for entry in top_entries) < MIN_GOOD_MATCH_PROBABILITY:
        return False
    for entry in top_entries:
        if entry.activity:
            similar_rows, _ = entry.activity.find_similar_answers(case)
            if len(similar_rows):
                return True
    return False


def _build_expert(entry: RankedMember, profile: Member, reasons: list[Reason]) -> Expert:
    activity = entry.activity
    return Expert(
        user=entry.member_id,
        name=profile.name or entry.member_id,
        url=profile.url,
        probability=entry.probability,
        answers=len(activity.answer_rows) if activity else 0,
        last_active=format_timestamp(activity.last_post_time) if activity else None,
        reasons=reasons,
    )


def _describe_basis(model: CalibratedRanker, case: Case) -> str:
    """Describe the data and the model behind a ranking, and what limits its reliability."""
    if not len(case.eligible_members):
        return "No other member had answered a question yet, so there is nobody to suggest."
    train_command = "threadwise train"
    if model.name != DEFAULT_RANKER:
        method = f"ranked by {model.name}"
        train_command += f" --ranker {model.name}"
    elif case.history.encoder is None:
        method = "matched by words only"
    else:
        method = "matched by embeddings and words"
    sentences = [f"Based on {format_answer_count(case.answer_count)}, {method}."]
    if model.metadata is None:
        sentences.append(f"Not trained on this forum yet: run `{train_command}`.")
    else:
        sentences += _describe_training(model.metadata, case)
    return " ".join(sentences)


def _describe_training(metadata: RankerMetadata, case: Case) -> list[str]:
    sentences = [f"Trained on {metadata['answered']:,} answered questions."]
    if metadata["learned"] != "accepted answers":
        sentences.append(
            "Few or none have an accepted answer, so the probabilities are of writing the "
            "best-scored or first answer."
        )
    if metadata["answered"] < MIN_RELIABLE_QUESTION_COUNT:
        sentences.append(
            f"Probabilities are unreliable below {MIN_RELIABLE_QUESTION_COUNT} answered questions."
        )
    created = case.thread.created
    if created is not None and created < parse_timestamp(metadata["until"]):
        sentences.append("The training data includes later posts; `train --until` excludes them.")
    return sentences
