"""Errors that a user can fix. The interfaces show their messages without a traceback."""


class ThreadwiseError(Exception):
    """The base class of threadwise's errors. The message states the problem and how to fix it."""


class InputError(ThreadwiseError):
    """An input file or an argument is invalid."""


class NotFoundError(ThreadwiseError):
    """The requested forum, thread, member or model does not exist."""


class CorruptDatabaseError(ThreadwiseError):
    """A SQLite file is truncated, overwritten or otherwise invalid."""


class CorruptModelError(ThreadwiseError):
    """A file of a saved model is missing, invalid or different from what was saved."""


class BusyError(ThreadwiseError):
    """A write timed out waiting for another writer. The same call may succeed later."""
