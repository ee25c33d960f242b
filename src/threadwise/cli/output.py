"""Terminal output. Forum text is never interpreted as markup, control codes or formulas."""

import io
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from threadwise.progress import ProgressCallback

# C0 and C1 controls except tab and newline, and Unicode's bidirectional overrides and isolates.
CONTROL_CODE_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
FORMULA_PREFIXES = ("=", "+", "-", "@")
REDIRECTED_TABLE_WIDTH = 200  # In columns, when standard output is not a terminal.


def strip_control_codes(value: object) -> str:
    """Convert `value` to text without the characters that a terminal would act on."""
    return CONTROL_CODE_PATTERN.sub("", str(value))


def format_date(iso_timestamp: str) -> str:
    """Return the date part of an ISO 8601 timestamp."""
    return iso_timestamp.partition("T")[0]


def print_text(text: str = "") -> None:
    """Print part of the command's result on standard output."""
    print(strip_control_codes(text))


def print_notice(text: str) -> None:
    """Print a status message, a warning or an error on standard error."""
    print(strip_control_codes(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Print `value` as one line of JSON, with control codes escaped. Dataclasses become objects."""
    import orjson

    text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    print(CONTROL_CODE_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` in aligned columns. Long cells wrap, and are never truncated."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(strip_control_codes(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=0)
    for row in rows:
        table.add_row(*(Text(strip_control_codes(cell)) for cell in row))
    width = None if sys.stdout.isatty() else REDIRECTED_TABLE_WIDTH
    Console(width=width).print(table)


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` as CSV that is safe to open in a spreadsheet."""
    import csv

    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_escape_csv_cell, row) for row in rows)


def _escape_csv_cell(value: object) -> object:
    """Put text on one line, and prefix an apostrophe if a spreadsheet would evaluate it."""
    if not isinstance(value, str):
        return value
    text = " ".join(strip_control_codes(value).split())
    return f"'{text}" if text.startswith(FORMULA_PREFIXES) else text


def configure_logging() -> None:
    """Log threadwise's informational messages, and other libraries' warnings, on standard error."""
    import logging

    class NoticeHandler(logging.Handler):
        """Strips control codes, because a log message can quote forum text."""

        def emit(self, record: logging.LogRecord) -> None:
            print_notice(self.format(record))

    logging.basicConfig(format="%(asctime)s %(message)s", handlers=[NoticeHandler()])
    logging.getLogger("threadwise").setLevel(logging.INFO)


class _SingleThreadStream(io.StringIO):
    """Writes to `stream` for the thread that created it, and to standard error for all others."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._owner_thread = threading.current_thread()

    def write(self, text: str) -> int:
        is_owner = threading.current_thread() is self._owner_thread
        stream = self._stream if is_owner else sys.stderr
        return stream.write(text)


@contextmanager
def redirect_background_output() -> Iterator[None]:
    """Send what other threads print to standard error, so that it stays out of the results.

    Ray prints its notices on standard output from a background thread.
    """
    with redirect_stdout(_SingleThreadStream(sys.stdout)):
        yield


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that shows a progress bar for the current stage on standard error.

    If standard error is not a terminal, the callback prints one line for each stage instead.
    """
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    console = Console(stderr=True)
    is_terminal = console.is_terminal
    progress_bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not is_terminal,
    )
    task_id = progress_bar.add_task("", total=None)
    current_stage = ""

    def report_progress(stage: str, completed: float, total: float | None) -> None:
        nonlocal current_stage
        if stage != current_stage:
            current_stage = stage
            progress_bar.reset(task_id, description=strip_control_codes(stage))
            if not is_terminal:
                print_notice(f"{stage}...")
        progress_bar.update(task_id, completed=completed, total=total)

    with progress_bar:
        yield report_progress
