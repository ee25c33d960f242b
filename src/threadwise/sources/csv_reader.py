"""A streaming reader for CSV and TSV files, as spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from threadwise.sources.file import File
from threadwise.sources.limits import MAX_ROW_BYTES, ROW_LIMIT_MESSAGE

SEPARATORS = ",\t;|"
MAX_HEADER_LINE_NUMBER = 30  # title lines may precede the header

HeaderPredicate = Callable[[Collection[str]], bool]
"""Returns whether a line with these normalized column names is the header."""


@dataclass(frozen=True)
class Header:
    """The header line of a table. `column_names` are normalized, and may be empty."""

    line_number: int
    separator: str
    column_names: list[str]


def normalize_column_name(name: str) -> str:
    """Map `PostTypeId`, `Post Type Id` and `post_type_id` to the same name, `posttypeid`."""
    return "".join(filter(str.isalnum, name)).lower()


def find_header(file: File, is_header: HeaderPredicate) -> Header | None:
    """Return the first line that satisfies `is_header` when it is split at one of `SEPARATORS`."""
    lines = file.opening.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER], start=1):
        for separator in SEPARATORS:
            column_names = [normalize_column_name(name) for name in line.split(separator)]
            if is_header(column_names):
                return Header(line_number, separator, column_names)
    return None


def read_header(file: File, is_header: HeaderPredicate) -> Header:
    """Like `find_header`, but raises `InputError` for a missing header or a duplicate column."""
    header = find_header(file, is_header)
    if not header:
        raise file.make_error(
            f"none of the first {MAX_HEADER_LINE_NUMBER} lines is a header "
            "with the expected columns"
        )
    for name, column_count in Counter(header.column_names).items():
        if name and column_count > 1:
            raise file.make_error(f"two columns are called {name}", header.line_number)
    return header


def iterate_rows(
    file: File, is_header: HeaderPredicate, *, report_progress: bool = True
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each non-empty row as its first line number and its cells by normalized column name."""
    header = read_header(file, is_header)
    column_names = header.column_names
    # A row may omit the cells of unnamed trailing columns.
    min_cell_count = max(index for index, name in enumerate(column_names) if name) + 1
    for line_number, cells in _iterate_cells(file, header, report_progress):
        if _is_blank(cells) or _is_repeated_header(cells, column_names):
            continue
        extra_cells = cells[len(column_names) :]
        if len(cells) < min_cell_count or (extra_cells and not _is_blank(extra_cells)):
            raise file.make_error(_describe_cell_count(len(cells), min_cell_count), line_number)
        yield line_number, dict(zip(column_names, cells, strict=False))


def _is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _is_repeated_header(cells: list[str], column_names: list[str]) -> bool:
    """Return whether `cells` repeat the header, as they do in concatenated exports."""
    # The first cell decides for almost every row, and an integer id needs no normalization.
    first_name = cells[0] if cells[0].isdecimal() else normalize_column_name(cells[0])
    if first_name != column_names[0]:
        return False
    return list(map(normalize_column_name, cells)) == column_names


def _describe_cell_count(cell_count: int, column_count: int) -> str:
    if cell_count < column_count:
        cause = "is truncated or lacks separators"
    else:
        cause = "has an unquoted separator"
    return f"the row {cause}: it has {cell_count} cells for {column_count} columns"


class _RowTracker:
    """Tracks the physical lines of the row that `csv.reader` is parsing, and limits its length."""

    def __init__(self, file: File, line_number: int) -> None:
        self._file = file
        self._row_length = 0
        self.line_number = line_number
        self.first_line = ""
        self.last_line = ""

    def track_lines(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if self._row_length == 0:
                self.first_line = line
            self.last_line = line
            self._row_length += len(line)
            if self._row_length > MAX_ROW_BYTES:
                cause = f"{ROW_LIMIT_MESSAGE}, or a quote is never closed"
                raise self._file.make_error(cause, self.line_number)
            yield line

    def start_row(self, line_number: int) -> None:
        self.line_number = line_number
        self._row_length = 0

    def is_quoted(self) -> bool:
        """Return whether the row both starts and ends with a quote."""
        return self.first_line.startswith('"') and self.last_line.rstrip().endswith('"')

    def is_unterminated(self) -> bool:
        """Return whether the row has content and ends with neither a line break nor a quote."""
        return not self.last_line.endswith(("\n", '"')) and bool(self.last_line.strip())


def _iterate_cells(
    file: File, header: Header, report_progress: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row after `header`."""
    first_line_number = header.line_number + 1
    tracker = _RowTracker(file, first_line_number)
    lines = islice(file.lines(report_progress=report_progress), header.line_number, None)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    reader = csv.reader(
        tracker.track_lines(lines), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    has_rows = False
    are_all_rows_quoted = True
    try:
        for cells in reader:
            if tracker.is_unterminated():
                is_quote_expected = has_rows and are_all_rows_quoted
                _report_unterminated_row(file, tracker.line_number, is_quote_expected)
            if cells:
                has_rows = True
                are_all_rows_quoted = are_all_rows_quoted and tracker.is_quoted()
            yield tracker.line_number, cells
            tracker.start_row(first_line_number + reader.line_num)
    except csv.Error as error:
        cause = f"the row is truncated, or its quotes are unbalanced ({error})"
        raise file.make_error(cause, tracker.line_number) from None


def _report_unterminated_row(file: File, line_number: int, is_quote_expected: bool) -> None:
    """Raise an error if the last row is certainly truncated, and otherwise add a note.

    Without quotes, truncation in the last cell is indistinguishable from a missing line break.
    """
    if is_quote_expected:
        cause = "the row is truncated: unlike the other rows, it does not end with a quote"
        raise file.make_error(cause, line_number)
    file.notes.append(
        f"{file.metadata.name} ends without a line break, so its last cell may be truncated."
    )
