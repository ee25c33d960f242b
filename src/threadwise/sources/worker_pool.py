"""An ordered, memory-bounded `map` over worker processes.

The workers are plain subprocesses. `multiprocessing` and `concurrent.futures` would run a script
without a `__main__` guard again, and loky needs about 10% more CPU time for a large import.

Each worker writes pickled results to a pipe. It blocks until the previous result has been read,
which bounds memory, and exits when the pipe closes, so it cannot outlive a killed parent.
"""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from threadwise.errors import ThreadwiseError

MAX_WORKER_COUNT = 4  # about as many as the single consumer can keep busy
EXIT_TIMEOUT_SECONDS = 5
# With -P, files in the working directory cannot shadow modules.
WORKER_ARGUMENTS = ("-P", "-c", f"from {__name__} import run_worker; run_worker()")


def get_worker_count() -> int:
    """Return the number of worker processes that `map_in_workers` starts."""
    return min(os.process_cpu_count() or 1, MAX_WORKER_COUNT)


def map_in_workers[T, R](function: Callable[[T], R], arguments: Sequence[T]) -> Generator[R]:
    """Yield `function(argument)` for each of `arguments` in order, computed in worker processes.

    Raises `ThreadwiseError` if a worker cannot start, dies, or raises an exception. The traceback
    of an exception goes to standard error.
    """
    worker_count = get_worker_count()
    with ExitStack() as stack:
        workers = [_start_worker(stack) for _ in range(worker_count)]
        for index, worker in enumerate(workers):
            _send_tasks(worker, function, arguments[index::worker_count])
        for worker in islice(cycle(workers), len(arguments)):
            yield _receive_result(worker)


def run_worker() -> None:
    """The main function of a worker: read the tasks from stdin, and write results to stdout."""
    function, arguments = pickle.load(sys.stdin.buffer)
    for argument in arguments:
        pickled_result = pickle.dumps(function(argument))
        try:
            sys.stdout.buffer.write(pickled_result)
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # the parent was killed
            os._exit(1)


def _start_worker(stack: ExitStack) -> Popen[bytes]:
    """Start a worker that is killed when `stack` closes."""
    command = [sys.executable, *WORKER_ARGUMENTS]
    try:
        # In a new session, the worker gets no Ctrl-C from the terminal, and prints no traceback.
        worker = Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
    except OSError as error:
        raise ThreadwiseError(f"Cannot start a worker process ({error}).") from error
    stack.enter_context(worker)
    stack.callback(worker.kill)
    return worker


def _send_tasks[T](
    worker: Popen[bytes], function: Callable[[T], object], arguments: Sequence[T]
) -> None:
    assert worker.stdin is not None
    try:
        with worker.stdin:
            pickle.dump((function, arguments), worker.stdin)
    except BrokenPipeError:
        raise _make_exit_error(worker) from None


def _receive_result(worker: Popen[bytes]) -> Any:
    assert worker.stdout is not None
    try:
        return pickle.load(worker.stdout)
    except EOFError, pickle.UnpicklingError:
        raise _make_exit_error(worker) from None


def _make_exit_error(worker: Popen[bytes]) -> ThreadwiseError:
    with suppress(TimeoutExpired):
        worker.wait(EXIT_TIMEOUT_SECONDS)
    return ThreadwiseError(
        f"A worker process ended unexpectedly (exit status {worker.returncode}). "
        "If it ran out of memory, free some and try again."
    )
