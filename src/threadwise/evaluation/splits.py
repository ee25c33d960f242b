"""Temporal splits of a forum's solved questions into training, validation and test sets."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from threadwise.errors import InputError
from threadwise.routing.history import History
from threadwise.routing.ranker import TrainingContext
from threadwise.routing.targets import Target, build_targets, filter_solved_targets

VALIDATION_FRACTION = 0.1
DEFAULT_TEST_FRACTION = 0.1
MAX_TEST_FRACTION = 0.8
# This many suffice for model selection. More would only withhold recent posts from training.
MAX_VALIDATION_COUNT = 2000


@dataclass(frozen=True)
class Split:
    """The training and validation data, and the test targets in time order."""

    training: TrainingContext
    test: list[Target]
    excluded_count: int = 0  # Threads of a published test set that are not solved targets.


def build_training_context(history: History, cutoff_time: float = math.inf) -> TrainingContext:
    """Use the posts before `cutoff_time`, with the newest solved questions for validation."""
    solved_targets = _build_solved_targets(history, cutoff_time)
    validation_count = min(MAX_VALIDATION_COUNT, round(len(solved_targets) * VALIDATION_FRACTION))
    if not validation_count:
        return TrainingContext(history, cutoff_time, [])
    validation_targets = solved_targets[-validation_count:]
    return TrainingContext(history, validation_targets[0].query_time, validation_targets)


def split_by_time(
    history: History, test_fraction: float = DEFAULT_TEST_FRACTION, *, is_frozen: bool = False
) -> Split:
    """Test on the newest `test_fraction` of the solved questions.

    The `VALIDATION_FRACTION` before them is the validation set. `is_frozen` selects the frozen
    protocol, in which rankers see only the training period.
    """
    if not 0 < test_fraction <= MAX_TEST_FRACTION:
        raise InputError(
            f"The test share must be above 0 and at most {MAX_TEST_FRACTION}, not {test_fraction}."
        )
    solved_targets = _build_solved_targets(history)
    solved_count = len(solved_targets)
    test_start = solved_count - math.ceil(solved_count * test_fraction)
    validation_start = max(test_start - round(solved_count * VALIDATION_FRACTION), 0)
    validation_targets = solved_targets[validation_start:test_start]
    return _build_split(history, validation_targets, solved_targets[test_start:], is_frozen)


def split_by_ids(
    history: History,
    test_ids: Collection[str],
    validation_ids: Collection[str] | None,
    *,
    is_frozen: bool,
) -> Split:
    """Build a published split from its thread ids.

    If `validation_ids` is None, the newest solved questions before the test set are used.
    """
    solved_targets = _build_solved_targets(history)
    thread_ids = history.get_thread_ids()

    def select_targets(selected_ids: Collection[str]) -> list[Target]:
        return [each for each in solved_targets if thread_ids[each.thread_row] in selected_ids]

    test_targets = select_targets(test_ids)
    validation_targets: Collection[Target] = []
    if validation_ids is not None:
        validation_targets = select_targets(validation_ids)
    elif test_targets:
        test_start_time = test_targets[0].query_time
        validation_targets = build_training_context(history, test_start_time).validation_targets
    split = _build_split(history, validation_targets, test_targets, is_frozen)
    return replace(split, excluded_count=len(test_ids) - len(test_targets))


def _build_solved_targets(history: History, cutoff_time: float = math.inf) -> list[Target]:
    return filter_solved_targets(build_targets(history, cutoff_time))


def _build_split(
    history: History,
    validation_targets: Collection[Target],
    test_targets: list[Target],
    is_frozen: bool,
) -> Split:
    if not test_targets:
        raise InputError("There is nothing to measure: the test set has no solved question.")
    # Validation uses only the labels that were available when the test period began.
    validation_rows = {target.thread_row for target in validation_targets}
    available_targets = [
        target
        for target in _build_solved_targets(history, test_targets[0].query_time)
        if target.thread_row in validation_rows
    ]
    training_end_time = min(target.query_time for target in [*validation_targets, test_targets[0]])
    training = TrainingContext(history, training_end_time, available_targets, is_frozen)
    return Split(training, test_targets)
