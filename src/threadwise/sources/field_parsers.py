"""Parsers for the text, ids, integers, booleans and dates in input files.

A parser returns None for a missing value, and raises `InputError` for an invalid or ambiguous one.
"""

import re
import reprlib
import unicodedata
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, Protocol

from threadwise.errors import InputError
from threadwise.sources.locale_dates import DayFirstDetector, parse_locale_date
from threadwise.validation import is_valid_file_timestamp

JsonObject = dict[str, Any]

# The lower-case forms in which spreadsheets, data frames and databases write a missing value.
NULL_MARKERS = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"}
BOOLEAN_VALUES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
FLOAT_ID_PATTERN = re.compile(r"(-?\d+)\.0")

MAX_INTEGER_DIGITS = 18  # always fits SQLite's 64-bit integers
THOUSANDS_SEPARATOR = "[, ']"
# Does not match "1.200", which is 1200 in some locales and 1.2 in others.
INTEGER_PATTERN = re.compile(
    rf"([-+]?(?:\d{{1,{MAX_INTEGER_DIGITS}}}|\d{{1,3}}(?:{THOUSANDS_SEPARATOR}\d{{3}}){{1,5}}))"
    r"(?:[.,]00?)?"
)
# R writes 100000 as 1e+05.
SCIENTIFIC_NOTATION_PATTERN = re.compile(r"[-+]?\d(?:\.\d+)?e\+?0?\d", re.IGNORECASE)

UNIX_TIME_PATTERN = re.compile(
    r"0|(?P<seconds>\d{9,10}(?:\.\d+)?)|(?P<milliseconds>\d{12,13})(?:\.0)?"
)
NAIVE_EPOCH = datetime(1970, 1, 1)
MYSQL_ZERO_DATE = "0000-00-00"

MAX_FORMATTED_VALUE_LENGTH = 60
# The built-in `repr` overflows the stack at a nesting depth that the JSON parser accepts.
BOUNDED_REPR = reprlib.Repr(maxlevel=3, maxstring=200, maxlong=200, maxother=200)


class Row(Protocol):
    """A JSON object, a CSV row or the attributes of an XML element."""

    def get(self, name: str, /) -> Any: ...


def read_field[T](row: Row, name: str, parse: Callable[[Any], T]) -> T:
    """Apply `parse` to the field `name` of `row`, and add `name` to the message of any error."""
    try:
        return parse(row.get(name))
    except InputError as error:
        raise InputError(f"in {name}, {error}") from None


def normalize_text(value: object) -> str:
    """Return a scalar as stripped NFC text without NULs or no-break spaces. None becomes ""."""
    if value is None:
        return ""
    if not isinstance(value, str):
        if isinstance(value, dict | list):
            raise InputError(f"{format_value(value)} is not text")
        return str(value)
    if not value.isascii():
        value = unicodedata.normalize("NFC", value).replace("\N{NO-BREAK SPACE}", " ")
    return value.replace("\0", "").strip()


def parse_identifier(value: object) -> str | None:
    """Return an id as text, without the ".0" that data frames append to integers."""
    text = normalize_text(value)
    if match := FLOAT_ID_PATTERN.fullmatch(text):
        return match[1]
    return text or None


def parse_integer(value: object) -> int | None:
    """Parse an integer that may have thousands separators, a zero fraction or an exponent."""
    text = normalize_text(value)
    if text.isdecimal() and len(text) <= MAX_INTEGER_DIGITS:
        return int(text)
    if text.lower() in NULL_MARKERS:
        return None
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if match := INTEGER_PATTERN.fullmatch(text):
        return int(re.sub(THOUSANDS_SEPARATOR, "", match[1]))
    if SCIENTIFIC_NOTATION_PATTERN.fullmatch(text):
        number = Decimal(text)
        if number == int(number):
            return int(number)
    raise InputError(f"{format_value(value)} is not an integer")


def parse_boolean(value: object) -> bool | None:
    """Parse true, yes, 1, false, no or 0, in any letter case."""
    text = (parse_identifier(value) or "").lower()
    if text not in BOOLEAN_VALUES and text not in NULL_MARKERS:
        raise InputError(f"{format_value(value)} is neither true nor false")
    return BOOLEAN_VALUES.get(text)


def parse_date(value: object, detect_day_first: DayFirstDetector = lambda: None) -> float | None:
    """Parse ISO 8601, Unix time or a locale's date format to Unix seconds. The default zone is UTC.

    A date outside the valid range is a placeholder, so the result is None. `detect_day_first` is
    called only for a date such as 01/02/2024.
    """
    text = normalize_text(value)
    if text[4:5] != "-":  # ISO 8601, the common case, skips these checks
        if text.lower() in NULL_MARKERS:
            return None
        if match := UNIX_TIME_PATTERN.fullmatch(text):
            return _convert_unix_time(match)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        if text.startswith(MYSQL_ZERO_DATE):
            return None
        try:
            parsed = parse_locale_date(text, detect_day_first)
        except ValueError as error:
            raise InputError(
                f"{format_value(text)} {error}. Use ISO 8601, such as 2024-03-31T18:00:00Z"
            ) from None
    timestamp = parsed.timestamp() if parsed.tzinfo else (parsed - NAIVE_EPOCH).total_seconds()
    return timestamp if is_valid_file_timestamp(timestamp) else None


def _convert_unix_time(match: re.Match[str]) -> float | None:
    """Return a match of `UNIX_TIME_PATTERN` in seconds. Zero is a placeholder."""
    if match["milliseconds"]:
        timestamp = float(match["milliseconds"]) / 1000
    else:
        timestamp = float(match["seconds"] or 0)
    return timestamp if timestamp and is_valid_file_timestamp(timestamp) else None


def format_value(value: object) -> str:
    """Return the `repr` of `value`, truncated for an error message."""
    text = BOUNDED_REPR.repr(value)
    if len(text) <= MAX_FORMATTED_VALUE_LENGTH:
        return text
    return text[: MAX_FORMATTED_VALUE_LENGTH - len("...")] + "..."
