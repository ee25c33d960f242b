"""The registry of file formats. To add one, write a `Format` module and list it in `FORMATS`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from threadwise.records import Record
from threadwise.sources import discourse_files, semeval, stackexchange, thread_format, xml_reader
from threadwise.sources.dump_names import is_ignored_table
from threadwise.sources.field_parsers import format_value
from threadwise.sources.file import File

ZIP_SIGNATURE = b"PK\x03\x04"


class Format(Protocol):
    """The two functions that a format's module defines."""

    def recognises(self, file: File) -> bool:
        """Return whether the content of `file` is in this format."""

    def read(self, file: File) -> Iterator[Record]:
        """Yield the records of `file` in any order, including those without an id or a date."""


# The first format that recognises a file reads it, so the more specific formats come first.
FORMATS: list[Format] = [
    semeval,
    discourse_files,
    thread_format,
    stackexchange,
]


def read_file(file: File) -> Iterator[Record]:
    """Yield the records of `file`. An unknown format is an error unless `file.is_optional`."""
    name = file.metadata.name
    if is_ignored_table(Path(name).name):
        file.notes.append(f"Skipped {name}: only the Posts, Users and Votes tables are imported.")
    elif file_format := _detect_format(file):
        yield from file_format.read(file)
    elif file.is_optional:
        file.count_skipped("files in no format that threadwise reads")
        file.notes.append(f"Skipped {name}: {_describe_unknown_format(file)}.")
    else:
        raise file.make_error(_describe_unknown_format(file))


def _detect_format(file: File) -> Format | None:
    return next((file_format for file_format in FORMATS if file_format.recognises(file)), None)


def _describe_unknown_format(file: File) -> str:
    """Return a clause that explains why no format recognises `file`."""
    prefix_text = file.opening.strip()
    if not prefix_text:
        return "the file is empty"
    if file.prefix.startswith(ZIP_SIGNATURE):
        return "this is a zip archive or a workbook. Extract it, or save the sheet as CSV UTF-8"
    if root_tag := xml_reader.read_root_tag(file):
        return f"the XML or HTML root element is <{root_tag}>, not <posts>, <users> or <votes>"
    return (
        f"the first line is {format_value(prefix_text.splitlines()[0])}. "
        "Expected a Stack Exchange dump, a JSON object, "
        "or a header with Id and one of PostTypeId, DisplayName or VoteTypeId"
    )
