"""Stack Exchange's Posts, Users and Votes tables, as XML dumps or as CSV exports."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from itertools import islice

from threadwise.errors import InputError
from threadwise.records import Record
from threadwise.sources import csv_reader, xml_reader
from threadwise.sources.field_parsers import Row, parse_date
from threadwise.sources.file import File
from threadwise.sources.locale_dates import infer_day_first
from threadwise.sources.stackexchange import parallel
from threadwise.sources.stackexchange.rows import COLUMN_NAMES, RowParser

# A CSV file is the first of these tables of which it has a column. The keys are the XML root tags.
IDENTIFYING_COLUMNS = {
    "votes": {"votetypeid"},
    "posts": {"posttypeid", "parentid", "title"},
    "users": {"displayname"},
}
MAX_DATA_EXPLORER_ROW_COUNT = 50_000


def recognises(file: File) -> bool:
    """Return whether the XML root tag or the CSV header of `file` identifies a supported table."""
    if root_tag := xml_reader.read_root_tag(file):
        return root_tag.lower() in IDENTIFYING_COLUMNS
    return csv_reader.find_header(file, _is_header) is not None


def read(file: File) -> Iterator[Record]:
    """Yield the records of the table in `file`. Answers are separate from their threads."""
    file.has_separate_answers = True
    file.metadata.is_snapshot = True
    if root_tag := xml_reader.read_root_tag(file):
        return _read_xml(file, root_tag)
    return _read_csv(file)


def _read_xml(file: File, root_tag: str) -> Iterator[Record]:
    file.metadata.has_author_column = True
    parser = RowParser(file, root_tag.lower(), set(COLUMN_NAMES), parse_date)
    parsed_row_count = 0
    if parallel.should_read_in_parallel(file):
        outcome = yield from parallel.read_partitions(parser, root_tag)
        if outcome.is_complete:
            return
        parsed_row_count = outcome.row_count
    elements = islice(xml_reader.iterate_elements(file, "row"), parsed_row_count, None)
    numbered_rows = ((xml_reader.get_line_number(element), element) for element in elements)
    yield from _parse_rows(parser, numbered_rows)


def _read_csv(file: File) -> Iterator[Record]:
    normalized_names = csv_reader.read_header(file, _is_header).column_names
    table_name = _identify_table(normalized_names)
    assert table_name is not None  # `_is_header` requires it
    column_names = {
        name for name in COLUMN_NAMES if csv_reader.normalize_column_name(name) in normalized_names
    }
    file.metadata.has_author_column = "OwnerUserId" in column_names
    if table_name == "posts" and not file.metadata.has_author_column:
        file.notes.append(
            f"{file.metadata.name} has no OwnerUserId column, so its posts add no members."
        )
    detect_day_first = cache(partial(_detect_day_first, file))
    parse_file_date = partial(parse_date, detect_day_first=detect_day_first)
    parser = RowParser(file, table_name, column_names, parse_file_date)
    return _parse_rows(parser, _iterate_csv_rows(file, column_names))


def _parse_rows(parser: RowParser, numbered_rows: Iterable[tuple[int, Row]]) -> Iterator[Record]:
    for line_number, row in numbered_rows:
        try:
            yield from parser.parse_row(row)
        except InputError as error:
            raise parser.file.make_error(error, line_number) from None


def _identify_table(normalized_names: Collection[str]) -> str | None:
    for table_name, identifying_columns in IDENTIFYING_COLUMNS.items():
        if not identifying_columns.isdisjoint(normalized_names):
            return table_name
    return None


def _is_header(normalized_names: Collection[str]) -> bool:
    return "id" in normalized_names and _identify_table(normalized_names) is not None


def _iterate_csv_rows(file: File, column_names: set[str]) -> Iterator[tuple[int, Row]]:
    """Yield each row's line number, and its cells under their canonical `column_names`."""
    name_pairs = [(name, csv_reader.normalize_column_name(name)) for name in column_names]
    row_count = 0
    for line_number, cells in csv_reader.iterate_rows(file, _is_header):
        row_count += 1
        yield line_number, {name: cells[normalized_name] for name, normalized_name in name_pairs}
    if row_count == MAX_DATA_EXPLORER_ROW_COUNT:
        file.notes.append(
            f"{file.metadata.name} has exactly {row_count:,} rows, "
            "the count at which Data Explorer truncates a result."
        )


def _detect_day_first(file: File) -> bool | None:
    """Infer the order of day and month from the CreationDate column, in a separate pass."""
    numbered_rows = csv_reader.iterate_rows(file, _is_header, report_progress=False)
    return infer_day_first(cells.get("creationdate", "") for _, cells in numbered_rows)
