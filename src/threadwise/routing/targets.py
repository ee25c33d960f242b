"""The labelled questions on which rankers are trained and evaluated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from threadwise.records import Thread
from threadwise.routing.arrays import Indices
from threadwise.routing.case import Case
from threadwise.routing.history import THREAD_BATCH_SIZE, History
from threadwise.routing.index.label_availability import LABEL_DELAY_SECONDS

# A forum below either threshold is treated as one that does not use accepted answers.
MIN_SOLVED_COUNT = 10
MIN_SOLVED_FRACTION = 0.02


@dataclass(frozen=True, slots=True)
class Target:
    """A past question and the member whom a ranker should have ranked first."""

    thread_row: int
    query_time: float
    # The author of the accepted answer, else of the best-scored answer, else of the first.
    target_member: int
    answerers: tuple[int, ...]  # `target_member` is first. The asker and bots are excluded.
    is_accepted: bool  # Whether the answer of `target_member` was accepted.


def build_targets(history: History, until: float = math.inf) -> list[Target]:
    """Return a target for each question that another member answered before `until`, oldest first.

    Only the acceptances and scores that were known before `until` are used.
    """
    answers = history.answers
    rows = _find_label_rows(history, until)
    if not len(rows):
        return []
    is_accepted = answers.accepted_time[rows] < until
    has_score = answers.created[rows] + LABEL_DELAY_SECONDS < until
    scores = answers.score[rows] * has_score
    # By thread; within a thread the accepted answer first, then by score, then by time.
    order = np.lexsort((rows, -scores, ~is_accepted, answers.thread_row[rows]))
    rows = rows[order]
    is_accepted = is_accepted[order]
    thread_rows, group_starts = np.unique(answers.thread_row[rows], return_index=True)
    author_groups = np.split(answers.member[rows], group_starts[1:])
    return [
        Target(
            thread_row=thread_row,
            query_time=history.threads.created.item(thread_row),
            target_member=int(authors[0]),
            answerers=tuple(dict.fromkeys(authors.tolist())),
            is_accepted=is_accepted.item(group_start),
        )
        for thread_row, group_start, authors in zip(
            thread_rows.tolist(), group_starts.tolist(), author_groups, strict=True
        )
    ]


def filter_solved_targets(targets: Sequence[Target]) -> list[Target]:
    """Return the `targets` with an accepted answer, or all if the forum rarely accepts answers."""
    solved_targets = [target for target in targets if target.is_accepted]
    if len(solved_targets) >= max(MIN_SOLVED_COUNT, MIN_SOLVED_FRACTION * len(targets)):
        return solved_targets
    return list(targets)


def iterate_cases(
    history: History, targets: Sequence[Target], cutoff_time: float = math.inf
) -> Iterator[Case]:
    """Yield the case of each target, as of the earlier of its query time and `cutoff_time`."""
    for thread in iterate_threads(history, targets):
        yield Case(history, thread, cutoff_time)


def iterate_threads(history: History, targets: Sequence[Target]) -> Iterator[Thread]:
    """Yield the question of each target, reading from the store in batches."""
    for batch in batched(targets, THREAD_BATCH_SIZE):
        yield from history.read_threads([target.thread_row for target in batch])


def _find_label_rows(history: History, until: float) -> Indices:
    """Return the rows of the answers before `until`, except those by the asker or by a bot."""
    answers = history.answers
    rows = np.arange(answers.created.searchsorted(min(until, history.future_threshold)))
    authors = answers.member[rows]
    is_self_answer = authors == history.threads.asker[answers.thread_row[rows]]
    is_by_bot = np.isin(authors, history.bot_indices)
    label_rows: Indices = rows[~is_self_answer & ~is_by_bot]
    return label_rows
