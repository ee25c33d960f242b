"""Starting and tracking background jobs.

A long job runs in a subprocess, so that it neither delays requests nor increases the server's
memory. A short job can run in a thread, which avoids loading the models again.
"""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from threadwise.forum import Forum
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.timestamps import HOUR_SECONDS, format_timestamp
from threadwise.web import job_runner
from threadwise.web.job_runner import JobKind, JobOutcome, run_job

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Job:
    """The state of the latest job of one kind."""

    state: Literal["idle", "running", "done", "failed"] = "idle"
    started: str | None = None
    result: dict[str, Any] | None = None
    error: str | None = None


class JobManager:
    """Runs at most one job of each kind at a time. Thread-safe."""

    def __init__(self, forum: Forum) -> None:
        self._forum = forum
        self._jobs: dict[JobKind, Job] = {}
        self._processes: dict[JobKind, subprocess.Popen[bytes]] = {}
        self._condition = threading.Condition()
        self._closed_event = threading.Event()

    def get_job(self, kind: JobKind) -> Job:
        """Return the latest job of `kind`. Its state is `"idle"` if none has been started."""
        return self._jobs.get(kind, Job())

    def start_job(self, kind: JobKind, *, use_subprocess: bool = True) -> Job:
        """Start a job of `kind` unless one is running, and return the running job."""
        with self._condition:
            if self._is_running(kind) or self._closed_event.is_set():
                return self.get_job(kind)
            if use_subprocess:
                self._processes[kind] = self._start_process(kind)
                get_outcome = partial(_read_process_outcome, self._processes[kind])
            else:
                get_outcome = partial(run_job, kind, self._forum)
            self._jobs[kind] = Job(state="running", started=format_timestamp(int(time.time())))
            threading.Thread(
                target=self._record_outcome, args=(kind, get_outcome), daemon=True
            ).start()
            return self._jobs[kind]

    def wait_for_job(self, kind: JobKind, timeout_seconds: float) -> Job:
        """Return the job of `kind` when it has ended, or after `timeout_seconds`."""
        with self._condition:
            self._condition.wait_for(lambda: not self._is_running(kind), timeout_seconds)
            return self.get_job(kind)

    def schedule_retraining(self, interval_hours: float) -> None:
        """Start a training job every `interval_hours`, until `close` is called."""
        interval_seconds = interval_hours * HOUR_SECONDS
        threading.Thread(
            target=self._retrain_periodically, args=(interval_seconds,), daemon=True
        ).start()

    def close(self) -> None:
        """Terminate the running subprocesses, and start no further jobs."""
        with self._condition:
            self._closed_event.set()
            for process in self._processes.values():
                process.terminate()
                process.wait()

    def _is_running(self, kind: JobKind) -> bool:
        return self.get_job(kind).state == "running"

    def _start_process(self, kind: JobKind) -> subprocess.Popen[bytes]:
        arguments = [kind, str(self._forum.path.resolve()), str(os.getpid())]
        # -P keeps the working directory off `sys.path`.
        command = [sys.executable, "-P", "-m", job_runner.__name__, *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)

    def _record_outcome(self, kind: JobKind, get_outcome: Callable[[], JobOutcome]) -> None:
        try:
            outcome = get_outcome()
        except Exception as error:  # Otherwise the job would stay in the running state.
            logger.exception("The %s job raised an exception.", kind)
            message = f"The job raised {type(error).__name__}. See the server log."
            outcome = JobOutcome(state="failed", error=message)
        with self._condition:
            job = replace(self._jobs[kind], **outcome)
            self._jobs[kind] = job
            self._condition.notify_all()
        if job.error:
            logger.warning("The %s job failed: %s", kind, job.error)
        elif kind != "review":  # Every view of the Review page starts a review job.
            logger.info("The %s job finished.", kind)

    def _retrain_periodically(self, interval_seconds: float) -> None:
        # The first interval starts when the model was saved, so that a restart does not delay it.
        registry = self._forum.directory.get_model_registry(DEFAULT_RANKER)
        version_directory = registry.get_current_version()
        delay_seconds = 0.0
        if version_directory:
            delay_seconds = version_directory.stat().st_mtime + interval_seconds - time.time()
        while not self._closed_event.wait(delay_seconds):
            self.start_job("train")
            delay_seconds = interval_seconds


def _read_process_outcome(process: subprocess.Popen[bytes]) -> JobOutcome:
    """Wait for a job's `process` to exit, and return the outcome that it printed."""
    output, _ = process.communicate()
    if process.returncode:
        message = f"The job's process exited with status {process.returncode}."
        return JobOutcome(state="failed", error=message)
    outcome: JobOutcome = json.loads(output)
    return outcome
