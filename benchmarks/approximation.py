"""Measures the MRR that routing loses on a large forum by not scoring every past answer.

The public forums are below the retrieval limits. The limits are therefore scaled down until they
exclude the same fraction of answers as they do at a million questions.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from unittest import mock

import numpy as np

from benchmarks.forums import GIS, TRAVEL, PublicForum
from threadwise.evaluation.replay import RankingRun, replay_questions
from threadwise.rankers.default.ranker import TwoStageRanker
from threadwise.routing import case, term_matching
from threadwise.routing.history import History
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.routing.reciprocal_rank import compute_reciprocal_ranks
from threadwise.routing.targets import Target

LARGE_FORUM_ANSWER_COUNT = 1_500_000  # In a forum with a million questions.
Z_SCORE_95 = 1.96


def scale_constants(
    module: ModuleType, names: Sequence[str], factor: float
) -> AbstractContextManager[object]:
    """Return a context in which the constants `names` of `module` are multiplied by `factor`."""
    scaled_values = {name: round(getattr(module, name) * factor) for name in names}
    return mock.patch.multiple(module, **scaled_values)


def replay_untrained_ranker(history: History, targets: Sequence[Target]) -> RankingRun:
    """Rank all members for each of `targets` with the untrained default ranker."""
    runs = replay_questions(history, {DEFAULT_RANKER: TwoStageRanker().score}, targets)
    return runs[DEFAULT_RANKER]


def measure_forum(public_forum: PublicForum) -> None:
    """Print the validation MRR without limits, and its relative change with scaled limits."""
    with public_forum.open_forum() as forum:
        history = forum.indexes.get_current()
        targets = public_forum.build_split(forum, history).training.validation_targets
        exact_run = replay_untrained_ranker(history, targets)
        factor = len(history.answers) / LARGE_FORUM_ANSWER_COUNT
        term_limit_names = ["MIN_MATCHES_PER_TERM", "MAX_MATCHES_PER_TERM"]
        with (
            scale_constants(case, ["RECENT_ANSWER_COUNT"], factor),
            scale_constants(term_matching, term_limit_names, factor),
        ):
            limited_run = replay_untrained_ranker(history, targets)

    exact_values = compute_reciprocal_ranks(exact_run.ranks)
    limited_values = compute_reciprocal_ranks(limited_run.ranks)
    relative_changes = (limited_values - exact_values) / exact_run.mrr
    margin = Z_SCORE_95 * relative_changes.std() / np.sqrt(len(relative_changes))
    print(
        f"{public_forum.name}: MRR {exact_run.mrr:.4f}, "
        f"limited {relative_changes.mean():+.1%} ± {margin:.1%}"
    )


def main() -> None:
    for public_forum in (GIS, TRAVEL):
        measure_forum(public_forum)


if __name__ == "__main__":
    main()
