"""The HTTP status of each `ThreadwiseError`. Routing workers import this without FastAPI."""

import sqlite3
from http import HTTPStatus

from threadwise.errors import (
    BusyError,
    CorruptDatabaseError,
    InputError,
    NotFoundError,
    ThreadwiseError,
)


class RetryableError(ThreadwiseError):
    """A routing worker failed for a reason that is not in the request. A retry may succeed."""


def is_retryable(error: ThreadwiseError) -> bool:
    """Return whether `error` is temporary, such as a lock timeout or a full disk."""
    if isinstance(error, CorruptDatabaseError):
        return False
    if isinstance(error, BusyError | RetryableError):
        return True
    return isinstance(error.__cause__, sqlite3.OperationalError)


def get_http_status(error: ThreadwiseError) -> HTTPStatus:
    """Return the status of the response for `error`."""
    # A database failure is never 409, which tells a client that its post is already stored.
    if isinstance(error, CorruptDatabaseError) or is_retryable(error):
        return HTTPStatus.SERVICE_UNAVAILABLE
    if isinstance(error, InputError):
        return HTTPStatus.UNPROCESSABLE_CONTENT
    if isinstance(error, NotFoundError):
        return HTTPStatus.NOT_FOUND
    return HTTPStatus.CONFLICT
