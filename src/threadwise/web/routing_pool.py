"""Routing API requests in worker processes, because threads would contend for the GIL."""

import logging
import os
from functools import partial

import anyio
from anyio import BrokenWorkerProcess, CapacityLimiter, to_process, to_thread

from threadwise.forum import Forum
from threadwise.records import Thread
from threadwise.routing.results import Suggestions
from threadwise.web import routing_worker
from threadwise.web.error_status import RetryableError

MAX_ROUTING_THREAD_COUNT = 2  # More threads would only contend for the GIL.
MAX_ATTEMPT_COUNT = 2  # Routing is idempotent, so a request is resent once if its worker dies.
# The checks also keep anyio from terminating a worker that has been idle for five minutes.
HEALTH_CHECK_INTERVAL_SECONDS = 2

logger = logging.getLogger(__name__)


class RoutingPool:
    """Worker processes that each open the forum directory.

    The server process routes until the workers are ready, and always if `worker_count` is 0.
    """

    def __init__(self, forum: Forum, worker_count: int) -> None:
        self._forum = forum
        self._worker_count = worker_count
        self._thread_limiter = CapacityLimiter(MAX_ROUTING_THREAD_COUNT)
        self._process_limiter = CapacityLimiter(max(worker_count, 1))
        self._known_worker_pids: set[int] = set()
        self._are_workers_ready = False

    async def supervise_workers(self) -> None:
        """Start the workers, and then replace each one that dies, until cancelled."""
        # The server loads first, so that an index that must be built is saved for the workers.
        load_error = await to_thread.run_sync(
            routing_worker.preload_routing_state, self._forum, abandon_on_cancel=True
        )
        if load_error:
            logger.warning("Routing is not ready: %s", load_error)
        if not self._worker_count:
            return
        await self._check_workers()
        self._are_workers_ready = True
        logger.info("Routing in %d worker processes.", self._worker_count)
        while True:
            await anyio.sleep(HEALTH_CHECK_INTERVAL_SECONDS)
            await self._check_workers()

    async def route_thread(self, thread: Thread, top: int, ranker_name: str) -> Suggestions:
        """Return the `top` suggestions for `thread`, without blocking the event loop."""
        if self._are_workers_ready:
            return await self._route_in_worker(thread, top, ranker_name)
        task = partial(self._forum.routing.route_thread, thread, top=top, ranker_name=ranker_name)
        return await to_thread.run_sync(task, limiter=self._thread_limiter)

    async def _route_in_worker(self, thread: Thread, top: int, ranker_name: str) -> Suggestions:
        task = partial(
            routing_worker.route_thread, self._forum.path, os.getpid(), thread, top, ranker_name
        )
        for _ in range(MAX_ATTEMPT_COUNT):
            try:
                return await to_process.run_sync(task, limiter=self._process_limiter)
            except BrokenWorkerProcess as error:
                logger.error("A routing worker died during a request: %r", error.__cause__)
        raise RetryableError(
            f"{MAX_ATTEMPT_COUNT} routing workers died during this request. See the server log."
        )

    async def _check_workers(self) -> None:
        """Run one check per worker concurrently. anyio starts a process for each missing one."""
        async with anyio.create_task_group() as task_group:
            for _ in range(self._worker_count):
                task_group.start_soon(self._check_worker)

    async def _check_worker(self) -> None:
        task = partial(routing_worker.get_worker_status, self._forum.path, os.getpid())
        try:
            status = await to_process.run_sync(
                task, limiter=self._process_limiter, cancellable=True
            )
        except (BrokenWorkerProcess, OSError) as error:
            logger.error("A routing worker failed its health check: %r", error.__cause__ or error)
            return
        if status.pid in self._known_worker_pids:
            return
        self._known_worker_pids.add(status.pid)
        if self._are_workers_ready:
            logger.warning("A routing worker died, and was replaced by process %d.", status.pid)
        if status.load_error:
            logger.warning("Routing worker %d is not ready: %s", status.pid, status.load_error)
