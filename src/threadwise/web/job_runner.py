"""The function behind each kind of background job, and the entry point of a job's process."""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, Literal, TypedDict

from threadwise.errors import BusyError, ThreadwiseError
from threadwise.forum import Forum
from threadwise.watchdog import exit_with_parent

JobKind = Literal["train", "replay", "review"]
NICENESS_INCREMENT = 10

logger = logging.getLogger(__name__)


class JobOutcome(TypedDict, total=False):
    """The fields of a `Job` that are set when it ends."""

    state: Literal["done", "failed"]
    result: Any  # JSON-serializable.
    error: str


def _retrain_ranker(forum: Forum) -> object:
    return forum.train(only_if_no_worse=True)


def _refresh_replay_summary(forum: Forum) -> object:
    return forum.evaluation.refresh_summary()


def _update_review_queue(forum: Forum) -> object:
    """Review the changed threads, and wait for as long as another process holds the write lock."""
    while True:
        try:
            return {"listed": len(forum.review())}
        except BusyError as error:
            logger.warning("The review job is waiting for the write lock: %s", error)


JOB_FUNCTIONS: dict[str, Callable[[Forum], object]] = {
    "train": _retrain_ranker,
    "replay": _refresh_replay_summary,
    "review": _update_review_queue,
}


def run_job(kind: str, forum: Forum) -> JobOutcome:
    """Run a job in the calling thread, and then close that thread's database connections."""
    try:
        with forum:
            return JobOutcome(state="done", result=JOB_FUNCTIONS[kind](forum))
    except (ThreadwiseError, OSError) as error:
        return JobOutcome(state="failed", error=str(error))


def main(kind: str, forum_directory: str, server_pid: str) -> None:
    """Run a job at low priority, and write its outcome to standard output as JSON."""
    exit_with_parent(int(server_pid))
    if hasattr(os, "nice"):
        os.nice(NICENESS_INCREMENT)
    with redirect_stdout(sys.stderr):
        outcome = run_job(kind, Forum(forum_directory))
    json.dump(outcome, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
