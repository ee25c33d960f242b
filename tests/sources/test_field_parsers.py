"""Parsing single dates and integers."""

from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from threadwise.errors import InputError
from threadwise.sources.field_parsers import parse_date, parse_integer
from threadwise.timestamps import parse_timestamp

TOKENS = [*"0129-+/.:, TZe²٣", "2020", "13", "99", "Jan", "pm", "UTC", "2020-01-01", "9" * 30]


@pytest.mark.parametrize(
    "raw_value",
    [
        1577872800,
        "1577872800000",
        "2020-01-01T15:30+05:30",
        "Wed, 01 Jan 2020 10:00:00 GMT",
        "2020-1-1 10:00 UTC",
    ],
)
def test_date_formats_parse_to_the_same_timestamp(raw_value):
    assert parse_date(raw_value) == parse_timestamp("2020-01-01T10:00Z")


@pytest.mark.parametrize(
    "raw_value", ["Jan 2020", "10:30", 43831.5, 2020, True, "2020-01-01 10:00 CST", "2020-13-01"]
)
def test_incomplete_or_ambiguous_date_is_rejected(raw_value):
    with pytest.raises(InputError, match="is not a date"):
        parse_date(raw_value)


@settings(max_examples=100)
@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
@example("2020-01-01 10:00 +99:99")
def test_arbitrary_text_is_parsed_within_range_or_rejected(raw_value):
    with suppress(InputError):
        number = parse_integer(raw_value)
        assert number is None or abs(number) < 2**63
    with suppress(InputError):
        timestamp = parse_date(raw_value, detect_day_first=lambda: True)
        assert timestamp is None or 0 <= timestamp < parse_timestamp("2100-01-01")
