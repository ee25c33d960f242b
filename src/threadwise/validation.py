"""The rules for a post's id, date and label, shared by the file readers and the HTTP API."""

from datetime import UTC, datetime
from typing import Literal

QuestionLabel = Literal["factual", "opinion", "socializing"]
AnswerLabel = Literal["true", "false", "nonfactual"]

MIN_YEAR = 1970
# Databases export dates such as 9999-12-31 as placeholders, so a file's later dates are missing.
MAX_FILE_YEAR = 2099
MAX_API_YEAR = 2199

MIN_TIMESTAMP = datetime(MIN_YEAR, 1, 1, tzinfo=UTC).timestamp()
FILE_TIMESTAMP_LIMIT = datetime(MAX_FILE_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()  # exclusive

# An HTTP client would shorten /threads/k/answers/.. to /threads/k, and so delete the thread.
DOT_SEGMENTS = (".", "..")


def convert_integer_id(value: object) -> object:
    """Return a JSON integer as the id with the same digits, and any other `value` unchanged."""
    return str(value) if type(value) is int else value


def validate_new_id(post_id: str) -> str:
    """Return `post_id`. Raises `ValueError` if it cannot be a segment of a URL path."""
    if post_id in DOT_SEGMENTS:
        raise ValueError("an id cannot be '.' or '..', which HTTP clients remove from URLs")
    return post_id


def validate_api_date(value: datetime) -> datetime:
    """Return `value`. Raises `ValueError` if its year is outside the range of the API."""
    if not MIN_YEAR <= value.year <= MAX_API_YEAR:
        raise ValueError(f"the year must be from {MIN_YEAR} to {MAX_API_YEAR}")
    return value


def is_valid_file_timestamp(timestamp: float) -> bool:
    """Return whether `timestamp`, in Unix seconds, is within the date range of imported files."""
    return MIN_TIMESTAMP <= timestamp < FILE_TIMESTAMP_LIMIT
