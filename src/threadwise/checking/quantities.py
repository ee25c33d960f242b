"""Extraction of numeric quantities from a sentence, converted to comparable units."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from threadwise.checking.language import ENGLISH_STOP_WORDS

# Relative tolerance for converted values, so that 12 months (360 days) match 1 year (365 days).
CONVERSION_TOLERANCE = 0.01
THOUSANDS_SUFFIX = "k"

NUMBER_WORDS = {
    "one": 1,
    "two": 2,
    "three": 3,
    "four": 4,
    "five": 5,
    "six": 6,
    "seven": 7,
    "eight": 8,
    "nine": 9,
    "ten": 10,
    "twelve": 12,
    "thirty": 30,
}
# "may" is omitted because it is usually a verb.
MONTH_NAMES = (
    "january",
    "february",
    "march",
    "april",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
# For each base unit, the factor that converts each singular unit name to it.
CONVERSION_FACTORS: dict[str, dict[str, float]] = {
    "days": {"day": 1, "week": 7, "month": 30, "year": 365, "yr": 365},
    "seconds": {"second": 1, "sec": 1, "minute": 60, "min": 60, "hour": 3600, "hr": 3600},
    "dollars": {"$": 1, "usd": 1, "dollar": 1},
    "euros": {"€": 1, "eur": 1, "euro": 1},
    "pounds": {"£": 1, "gbp": 1},
    "riyals": {"qr": 1, "qar": 1, "riyal": 1},
    "rupees": {"₹": 1, "inr": 1, "rupee": 1},
    "percent": {"%": 1, "percent": 1},
    "degrees": {"°": 1, "degree": 1},
    "grams": {"g": 1, "gram": 1, "kg": 1000, "kilo": 1000, "kilogram": 1000, "lb": 454},
    "metres": {"cm": 0.01, "metre": 1, "meter": 1, "km": 1000, "kilometre": 1000, "mile": 1609},
    "litres": {"ml": 0.001, "litre": 1, "liter": 1},
    "bytes": {"byte": 1, "kb": 2**10, "mb": 2**20, "gb": 2**30, "tb": 2**40},
    # A month is the unit of a day number, as in "3 March" and "3 Mar".
    **{month: {month: 1, month[:3]: 1} for month in MONTH_NAMES},
}
BASE_UNITS = {unit: base for base, factors in CONVERSION_FACTORS.items() for unit in factors}
# Words that can follow a number without being its unit.
NON_UNIT_WORDS = ENGLISH_STOP_WORDS | {"a", "an", "as", "in", "on", "per", "so", "times", "x"}

# Units that precede their number, as in "$5", "port 8080" and "March 3".
PREFIX_UNIT_REGEX = "|".join(
    [
        r"[$€£₹]",
        r"\b(?:usd|eur|gbp|inr|qa?rs?|port|version)",
        *(rf"\b{month}" for month in MONTH_NAMES),
    ]
)
NUMERAL_REGEX = (
    r"(?:\d{1,3}(?:[,;]\d{3}){1,4}"  # with thousands separators
    r"|\d{1,12}(?:\.\d{1,3})?)"  # an integer or a decimal
    r"(?!\.?\d)"  # not the start of a version number such as 1.2.3
    rf"(?:{THOUSANDS_SUFFIX}\b)?"
)
NUMBER_REGEX = rf"{NUMERAL_REGEX}|\b(?:{'|'.join(NUMBER_WORDS)})\b"
QUANTITY_PATTERN = re.compile(
    rf"(?:(?P<prefix_unit>{PREFIX_UNIT_REGEX})[. ]{{0,2}}"
    r"|(?<![\w.#/-]))"  # without a prefix unit, the number must not continue an identifier
    rf"(?P<start>{NUMBER_REGEX})"
    rf"(?: ?(?:-|\u2013|to|or) ?(?P<end>{NUMBER_REGEX}))?"  # the end of a range
    r"(?:st|nd|rd|th)?[ -]?(?:of )?"
    r"(?P<suffix_unit>[%°$€£]|[a-z]+)?"
)
YEAR_PATTERN = re.compile(r"\b(?:in|since|until) (1\d{3}|20\d\d)\b")


class Interval(NamedTuple):
    """A closed range of values in a base unit."""

    low: float
    high: float


def extract_quantities(sentence: str) -> dict[str, list[Interval]]:
    """Return the quantities in `sentence` by base unit.

    An unknown word after a number is its own base unit, as in "3 retries".
    """
    lowercase_sentence = sentence.lower()
    intervals_by_unit = defaultdict(list)
    for match in QUANTITY_PATTERN.finditer(lowercase_sentence):
        unit = _parse_unit(match)
        if unit is None:
            continue
        base_unit = BASE_UNITS.get(unit, unit)
        factor = CONVERSION_FACTORS[base_unit][unit] if unit in BASE_UNITS else 1
        intervals_by_unit[base_unit].append(_parse_interval(match, factor))
    for year in YEAR_PATTERN.findall(lowercase_sentence):
        intervals_by_unit["year"].append(Interval(int(year), int(year)))
    return dict(intervals_by_unit)


def has_overlap(left_intervals: Sequence[Interval], right_intervals: Sequence[Interval]) -> bool:
    """Return whether any of `left_intervals` intersects any of `right_intervals`."""
    return any(
        left.low <= right.high and right.low <= left.high
        for left in left_intervals
        for right in right_intervals
    )


def _parse_unit(match: re.Match[str]) -> str | None:
    """Return the singular unit of a `QUANTITY_PATTERN` match, or None if it has no unit."""
    word = match["prefix_unit"] or match["suffix_unit"]
    if not word or word in NON_UNIT_WORDS:
        return None
    unit = word.removesuffix("s")
    if match["start"] == "one" and unit not in BASE_UNITS:
        return None  # not a measurement: "one thing", "the one we use"
    return unit


def _parse_interval(match: re.Match[str], factor: float) -> Interval:
    """Return the value or range of a `QUANTITY_PATTERN` match, multiplied by `factor`."""
    start = _parse_number(match["start"]) * factor
    end = _parse_number(match["end"]) * factor if match["end"] else start
    tolerance = 0 if factor == 1 else CONVERSION_TOLERANCE
    return Interval(min(start, end) * (1 - tolerance), max(start, end) * (1 + tolerance))


def _parse_number(text: str) -> float:
    if text in NUMBER_WORDS:
        return NUMBER_WORDS[text]
    multiplier = 1000 if text.endswith(THOUSANDS_SUFFIX) else 1
    digits = re.sub(r"[,;]", "", text.removesuffix(THOUSANDS_SUFFIX))
    return float(digits) * multiplier
