"""Rate-limit pauses, stored in the database so that they apply to every process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from threadwise.connectors.http import UnavailableError
from threadwise.store import Store, sync_state
from threadwise.timestamps import DAY_SECONDS, format_timestamp

READ_SCOPE = "sync"  # every other scope is the name of a notification method
# An erroneous Retry-After must not disable a forum indefinitely.
MAX_PAUSE_SECONDS = 7 * DAY_SECONDS


def record_pause(store: Store, scope: str, error: UnavailableError) -> None:
    """Store the delay that the service requested with `error`, if it requested one."""
    if error.retry_after > 0:
        sync_state.extend_pause(
            store, scope, time.time() + min(error.retry_after, MAX_PAUSE_SECONDS)
        )


def describe_pause(store: Store, *scopes: str) -> str | None:
    """Return a message if one of `scopes` is paused, and otherwise None."""
    for scope in scopes:
        end_time = sync_state.get_pause_end(store, scope)
        if time.time() < end_time:
            end_date = format_timestamp(int(end_time))
            return f"The service's rate limit pauses {scope} requests until {end_date}."
    return None


@contextmanager
def record_read_pauses(store: Store) -> Iterator[None]:
    """Pause `READ_SCOPE` if the block fails with a requested delay."""
    try:
        yield
    except UnavailableError as error:
        record_pause(store, READ_SCOPE, error)
        raise
