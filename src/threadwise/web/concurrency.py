"""Limiting the worker threads that can wait for the database's write lock.

All synchronous handlers share a pool of 40 threads. A request that may write first takes a slot,
and waits for one without holding a thread, so that threads always remain for reads.
"""

from collections.abc import AsyncIterator, Callable

from anyio import Semaphore, fail_after
from fastapi import Depends, Request

from threadwise import sqlite
from threadwise.errors import BusyError

# Checking answers writes too, when it updates the search index. It has its own slots because it is
# slow. Webhooks have their own because unauthenticated clients can send them.
SLOT_COUNTS = {"write": 8, "check": 8, "webhook": 8}


def create_semaphores() -> dict[str, Semaphore]:
    """Create one application's semaphores, by request category."""
    return {category: Semaphore(slot_count) for category, slot_count in SLOT_COUNTS.items()}


def _make_slot_dependency(category: str) -> Callable[[Request], AsyncIterator[None]]:
    """Return a dependency that holds a slot of `category` while the handler runs."""

    async def hold_slot(request: Request) -> AsyncIterator[None]:
        semaphore: Semaphore = request.app.state.semaphores[category]
        try:
            with fail_after(sqlite.BUSY_TIMEOUT_SECONDS):
                await semaphore.acquire()
        except TimeoutError:
            raise BusyError(f"Too many {category} requests are waiting. Try again later.") from None
        try:
            yield
        finally:
            semaphore.release()

    return hold_slot


async def _buffer_body(request: Request) -> None:
    """Buffer the size-limited body first, so that a slow upload holds no slot."""
    await request.body()


WRITE_SLOT = Depends(_make_slot_dependency("write"), scope="function")
CHECK_SLOT = Depends(_make_slot_dependency("check"), scope="function")
WEBHOOK_SLOT = [Depends(_buffer_body), Depends(_make_slot_dependency("webhook"), scope="function")]
