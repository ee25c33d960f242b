"""Replays past questions through rankers, and records the rank of each target member."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from threadwise.progress import ProgressCallback, ignore_progress, track_progress
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.history import History
from threadwise.routing.index import compute_checksum
from threadwise.routing.reciprocal_rank import compute_mrr
from threadwise.routing.targets import Target, iterate_cases

RUN_DEPTH = 100  # A run stores this many top-ranked members per question.
FROZEN_CANDIDATE_COUNT = 20  # The default length of a candidate list under the frozen protocol.

# Maps a case and member indices to one score per member.
Scorer = Callable[[Case, Indices], Floats]


@dataclass
class RankingRun:
    """One ranker's results. Each list has one entry per question."""

    # The 1-based rank of the target member, or infinity if they were not a candidate.
    ranks: list[float] = field(default_factory=list)
    members: list[Indices] = field(default_factory=list)  # The top members, best first.
    scores: list[Floats] = field(default_factory=list)  # Aligned with `members`.
    seconds: float = 0.0  # The total scoring time.

    @property
    def mrr(self) -> float:
        """The mean reciprocal rank of the target members."""
        return compute_mrr(self.ranks)

    def add_ranking(self, members: Indices, scores: Floats, target_member: int) -> None:
        """Record one question. `target_member` is ranked last among members with equal scores."""
        is_target = members == target_member
        order = np.lexsort((is_target, -scores))
        rank = float(is_target[order].argmax() + 1) if is_target.any() else math.inf
        self.ranks.append(rank)
        top_indices = order[:RUN_DEPTH]
        self.members.append(members[top_indices])
        self.scores.append(scores[top_indices])


def replay_questions(
    history: History,
    scorers: Mapping[str, Scorer],
    targets: Sequence[Target],
    *,
    cutoff_time: float = math.inf,
    candidate_count: int | None = None,
    candidates_by_thread: Mapping[str, Sequence[str]] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, RankingRun]:
    """Run each of `scorers` on each of `targets`, and return the runs by scorer name.

    A scorer sees the posts before the question or before `cutoff_time`, whichever is earlier.

    By default, all eligible members are ranked. If `candidate_count` is set, only a candidate list
    is ranked: the thread's member ids in `candidates_by_thread`, else `candidate_count` sampled
    members. Candidates without an earlier answer tie for the last rank.
    """
    runs = {name: RankingRun() for name in scorers}
    cases = iterate_cases(history, targets, cutoff_time)
    for target, case in zip(track_progress(targets, "Replaying", progress), cases, strict=True):
        members = case.eligible_members
        if candidate_count and candidates_by_thread and case.thread.id in candidates_by_thread:
            candidate_ids = dict.fromkeys(candidates_by_thread[case.thread.id])
            members = np.array([history.get_member_index(each) for each in candidate_ids])
        elif candidate_count:
            members = draw_candidates(case, target, candidate_count)
        is_eligible = np.isin(members, case.eligible_members)
        for name, scorer in scorers.items():
            scores = np.full(len(members), -math.inf)
            if is_eligible.any():
                # A case caches its term matches. With a copy, each scorer's time includes them.
                case_copy = copy(case)
                start_time = time.perf_counter()
                scores[is_eligible] = scorer(case_copy, members[is_eligible])
                runs[name].seconds += time.perf_counter() - start_time
            runs[name].add_ranking(members, scores, target.target_member)
    return runs


def draw_candidates(case: Case, target: Target, candidate_count: int) -> Indices:
    """Build a candidate list as the papers do: the target, the other answerers, then negatives.

    The negatives are sampled from the eligible members, with a seed derived from the thread id.
    """
    negatives = np.setdiff1d(case.eligible_members, target.answerers)
    # Later posts can change member indices, but not the order of first answers.
    negatives = negatives[np.argsort(case.history.first_answer_rows[negatives])]
    rng = np.random.default_rng(compute_checksum(case.thread.id))
    members = np.concatenate([np.array(target.answerers), rng.permutation(negatives)])
    return members[:candidate_count]
