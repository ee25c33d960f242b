"""Conversion between ISO 8601 text and timestamps, which are Unix seconds throughout."""

from datetime import UTC, date, datetime

from threadwise.errors import InputError

HOUR_SECONDS = 3600.0
DAY_SECONDS = 24 * HOUR_SECONDS

TimestampLike = str | date | float


def parse_timestamp(value: TimestampLike) -> float:
    """Convert ISO 8601 text, a date or a datetime to Unix seconds. The default zone is UTC."""
    if isinstance(value, int | float):
        return float(value)
    try:
        parsed = datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(
            f"{value!r} is not a date. Use ISO 8601, such as 2024-03-31 or 2024-03-31T18:00Z."
        ) from None
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=UTC)
    return parsed.timestamp()


def format_timestamp(timestamp: float) -> str:
    """Format Unix seconds as ISO 8601 text in UTC."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat().replace("+00:00", "Z")
