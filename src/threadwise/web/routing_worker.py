"""The functions that run in a routing worker process."""

import gc
import os
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from threadwise.errors import ThreadwiseError
from threadwise.forum import Forum
from threadwise.records import Thread
from threadwise.routing.results import Suggestions
from threadwise.watchdog import exit_with_parent
from threadwise.web.error_status import RetryableError, is_retryable


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    """A worker's process id, and the reason why it could not load the model or index, if any."""

    pid: int
    load_error: str | None


def preload_routing_state(forum: Forum) -> str | None:
    """Load the model and index before the first request. Return the error message, if any.

    A failure must not stop the server, which can replace a corrupt model by retraining. Each
    routing request repeats the attempt, and reports the error to its client.
    """
    try:
        forum.routing.load_routing_state()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


@cache
def get_worker_status(forum_directory: Path, server_pid: int) -> WorkerStatus:
    """Return this worker's status. The first call loads the model and index."""
    forum = _open_forum(forum_directory, server_pid)
    return WorkerStatus(os.getpid(), preload_routing_state(forum))


def route_thread(
    forum_directory: Path, server_pid: int, thread: Thread, top: int, ranker_name: str
) -> Suggestions:
    """Route `thread` in this worker. An exception is pickled, and raised again in the server."""
    forum = _open_forum(forum_directory, server_pid)
    try:
        return forum.routing.route_thread(thread, top=top, ranker_name=ranker_name)
    except Exception as error:
        # Pickling drops the traceback and `__cause__`, but keeps the class and the notes.
        portable_error = error
        if isinstance(error, ThreadwiseError) and is_retryable(error):
            portable_error = RetryableError(str(error))
        portable_error.add_note(f"In routing worker {os.getpid()}:\n{traceback.format_exc()}")
    raise portable_error


@cache
def _open_forum(forum_directory: Path, server_pid: int) -> Forum:
    """Configure this process as `run_server` does the server's, and open the forum once."""
    exit_with_parent(server_pid)
    threadpool_limits(1)
    gc.freeze()
    return Forum(forum_directory)
