"""Dates in formats other than ISO 8601, as spreadsheets and people write them."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta, timezone

from dateutil import parser

# A date whose first two numbers are the day and the month, in either order.
NUMERIC_DATE_PATTERN = re.compile(
    r"(?<![\d/.:-])(?P<first>\d\d?)(?P<separator>[/.-])(?P<second>\d\d?)(?P=separator)\d\d"
)
MAX_MONTH = 12
MAX_DATE_LENGTH = 64
# dateutil takes missing components from a default, so only a complete date has the same result
# with two different defaults.
DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))

DayFirstDetector = Callable[[], bool | None]
"""Returns whether a file's dates have the day before the month, or None if that is unknown."""


def infer_day_first(date_texts: Iterable[str]) -> bool | None:
    """Return whether the first unambiguous date has the day first, or None if there is none."""
    for text in date_texts:
        if match := NUMERIC_DATE_PATTERN.search(text):
            is_day_first = _is_day_first(match)
            if is_day_first is not None:
                return is_day_first
    return None


def parse_locale_date(text: str, detect_day_first: DayFirstDetector) -> datetime:
    """Parse a complete, unambiguous date.

    Otherwise, raises `ValueError` with a predicate about `text`, such as "is not a date".
    """
    is_day_first = _resolve_day_first(text, detect_day_first)
    if len(text) > MAX_DATE_LENGTH:
        raise ValueError("is not a date")
    try:
        first_result, second_result = (
            parser.parse(text, default=default, dayfirst=is_day_first, tzinfos=_create_time_zone)
            for default in DEFAULT_DATES
        )
        is_complete = first_result == second_result
    except ValueError, ArithmeticError:
        raise ValueError("is not a date") from None
    if not is_complete:
        raise ValueError("is not a date")
    return first_result


def _is_day_first(match: re.Match[str]) -> bool | None:
    """Return the order that a match of `NUMERIC_DATE_PATTERN` implies, or None if ambiguous."""
    if int(match["second"]) > MAX_MONTH:
        return False
    if int(match["first"]) > MAX_MONTH or match["separator"] == ".":
        return True
    return None


def _resolve_day_first(text: str, detect_day_first: DayFirstDetector) -> bool:
    """Return whether the day comes first in `text`, according to itself or to its file."""
    match = NUMERIC_DATE_PATTERN.search(text)
    if not match:
        return False
    is_date_day_first = _is_day_first(match)
    is_file_day_first = detect_day_first()
    if is_file_day_first is not None:
        if is_date_day_first not in (None, is_file_day_first):
            raise ValueError("has the day and month in the opposite order from the other dates")
        return is_file_day_first
    if is_date_day_first is None and int(match["first"]) != int(match["second"]):
        raise ValueError("is ambiguous: either the day or the month could be first")
    return bool(is_date_day_first)


def _create_time_zone(abbreviation: str | None, offset_seconds: int | None) -> timezone | None:
    """The `tzinfos` callback of dateutil. It accepts only zones with a known offset."""
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if abbreviation:
        raise ValueError("abbreviations such as CST name several zones")
    return None
