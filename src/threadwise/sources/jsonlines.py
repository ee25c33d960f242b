"""A streaming reader for JSON Lines.

A small file may instead be one JSON document: an object on several lines, or a list of objects.
"""

import json
import re
from collections.abc import Iterable, Iterator

from threadwise.sources.field_parsers import JsonObject
from threadwise.sources.file import File
from threadwise.sources.limits import MAX_ROW_BYTES, MEGABYTE

MAX_OBJECT_COUNT = 500_000  # only nearly empty objects reach this within `MAX_ROW_BYTES`
JSON_START_PATTERN = re.compile(r"\s*(\{|\[\s*[{\]])")
DOCUMENT_START_PATTERN = re.compile(r"\s*(\[|\{[ \t]*[\r\n])")

# JSON can encode NUL and unpaired surrogates, neither of which can be stored as text. The first
# pattern is a fast pre-check. In the second, `valid` is an escaped backslash or a surrogate pair.
SURROGATE_OR_NUL_PATTERN = re.compile(r"\\u(?:[dD][89a-fA-F]|0000)")
ESCAPE_PATTERN = re.compile(
    r"(?P<valid>\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w|\\u0000", re.IGNORECASE
)


def read_first_object(file: File) -> JsonObject | None:
    """Return the first object of `file`, or None if it has none or is not JSON."""
    if not JSON_START_PATTERN.match(file.opening):
        return None
    return next((item for _, item in iterate_objects(file, report_progress=False)), None)


def iterate_objects(
    file: File, *, report_progress: bool = True
) -> Iterator[tuple[int, JsonObject]]:
    """Yield each object with its line number, which is 0 if the file is a single document."""
    lines = file.lines(report_progress=report_progress)
    is_document = DOCUMENT_START_PATTERN.match(file.opening)
    values = _parse_document(file, lines) if is_document else _parse_lines(file, lines)
    for line_number, value in values:
        if not isinstance(value, dict):
            raise file.make_error("expected a JSON object, in curly brackets", line_number)
        yield line_number, value


def _parse_lines(file: File, lines: Iterable[str]) -> Iterator[tuple[int, object]]:
    for line_number, line in enumerate(lines, start=1):
        if text := line.rstrip():
            yield line_number, _parse_json(file, text, line_number)


def _parse_document(file: File, lines: Iterable[str]) -> Iterator[tuple[int, object]]:
    document = _parse_json(file, _join_lines(file, lines), first_line_number=1)
    items = document if isinstance(document, list) else [document]
    for item in items:
        yield 0, item


def _join_lines(file: File, lines: Iterable[str]) -> str:
    """Concatenate `lines`, and raise as soon as they exceed `MAX_ROW_BYTES`."""
    buffered_lines = []
    total_length = 0
    for line in lines:
        buffered_lines.append(line)
        total_length += len(line)
        if total_length > MAX_ROW_BYTES:
            raise file.make_error(
                f"JSON of more than {MAX_ROW_BYTES // MEGABYTE} MB must have one object per line"
            )
    return "".join(buffered_lines)


def _parse_json(file: File, text: str, first_line_number: int) -> object:
    if len(text) > MAX_OBJECT_COUNT and text.count("{") > MAX_OBJECT_COUNT:
        cause = f"the JSON has more than the limit of {MAX_OBJECT_COUNT:,} objects"
        raise file.make_error(cause, first_line_number)
    if SURROGATE_OR_NUL_PATTERN.search(text):
        text = ESCAPE_PATTERN.sub(lambda escape: escape["valid"] or "", text)
    try:
        # Data frames write NaN for a missing value.
        return json.loads(text, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        detail = error.msg.removesuffix(" at")
        cause = f"the JSON is truncated or invalid at column {error.colno} ({detail})"
        raise file.make_error(cause, first_line_number + error.lineno - 1) from None
    except RecursionError:
        raise file.make_error("the JSON is nested too deeply", first_line_number) from None
    except ValueError:
        cause = "the JSON has a number with too many digits"
        raise file.make_error(cause, first_line_number) from None
