"""Reading labelled posts from a CSV label table or from any format that `import` supports."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from threadwise.checking.tasks import Task, normalize_label
from threadwise.records import Answer, Thread
from threadwise.sources import File, Source, csv_reader, iterate_files, read_threads
from threadwise.sources.field_parsers import normalize_text
from threadwise.sources.formats import FORMATS

# Accepted column names for each field, in order of precedence.
TITLE_COLUMNS = ("title", "question", "subject")
BODY_COLUMNS = ("body", "text")
ANSWER_COLUMNS = ("answer", "reply")
TEXT_COLUMNS = TITLE_COLUMNS + BODY_COLUMNS + ANSWER_COLUMNS

ALL_LABELS = Task.QUESTIONS.labels + Task.ANSWERS.labels


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelRow:
    """A validated row of a label table. `answer_body` is empty if the row labels a question."""

    line_number: int
    label: str
    title: str
    question_body: str
    answer_body: str
    category: str | None


def read_labelled_threads(source: Source) -> list[Thread]:
    """Return the threads in `source` with normalized labels. Unknown labels raise `InputError`."""
    for file in iterate_files(source):
        if _is_label_table(file):
            return _read_label_table(file)
        break  # the first file determines the format
    threads = list(read_threads(source))
    for row_number, thread in enumerate(threads, 1):
        _normalize_thread_labels(thread, f"{source}, row {row_number}")
    return threads


def _normalize_thread_labels(thread: Thread, location: str) -> None:
    """Validate and normalize, in place, the labels of `thread` and of its answers."""
    for task in Task:
        for post in task.list_labelled_posts([thread]):
            class_index = task.encode_label(post.label or "", f"{location}: {post.description}")
            post.record.label = task.labels[class_index]


def _is_label_table(file: File) -> bool:
    if any(source_format.recognises(file) for source_format in FORMATS):
        return False
    return csv_reader.find_header(file, _is_header) is not None


def _is_header(column_names: Collection[str]) -> bool:
    return len(column_names) > 1 and any(name in column_names for name in TEXT_COLUMNS)


def _read_label_table(file: File) -> list[Thread]:
    """Return one thread per labelled question, then the labelled answers grouped by question."""
    question_threads = []
    answer_threads: dict[tuple[str, str] | int, Thread] = {}
    for row in _iterate_label_rows(file):
        thread = Thread(title=row.title, body=row.question_body)
        if row.label in Task.QUESTIONS.labels:
            thread.category = row.category
            thread.label = row.label
            question_threads.append(thread)
        else:
            # An answer without question text gets a thread of its own.
            has_question = bool(row.title or row.question_body)
            thread_key = (row.title, row.question_body) if has_question else row.line_number
            thread = answer_threads.setdefault(thread_key, thread)
            thread.answers.append(Answer(body=row.answer_body, label=row.label))
    return [*question_threads, *answer_threads.values()]


def _iterate_label_rows(file: File) -> Iterator[LabelRow]:
    """Yield the rows of `file`, skipping those with an empty label."""
    for line_number, raw_cells in csv_reader.iterate_rows(file, _is_header):
        cells = {column: normalize_text(value) for column, value in raw_cells.items()}
        if "label" not in cells:
            raise file.make_error("the table has no column named 'label'")
        if cells["label"]:
            yield _parse_label_row(file, line_number, cells)


def _parse_label_row(file: File, line_number: int, cells: Mapping[str, str]) -> LabelRow:
    """Validate one row. Its label determines whether it describes a question or an answer."""
    label = normalize_label(cells["label"])
    if label not in ALL_LABELS:
        message = f"unknown label {cells['label']!r}. Expected one of: {', '.join(ALL_LABELS)}"
        raise file.make_error(message, line_number)

    title = _get_first_value(cells, TITLE_COLUMNS)
    question_body = _get_first_value(cells, BODY_COLUMNS)
    answer_body = _get_first_value(cells, ANSWER_COLUMNS)
    if label in Task.QUESTIONS.labels:
        if answer_body:
            message = f"{label!r} is a label for a question, but the row has answer text"
            raise file.make_error(message, line_number)
        if not title and not question_body:
            raise file.make_error("the row has a label but no text", line_number)
    else:
        if cells.keys().isdisjoint(ANSWER_COLUMNS):
            # Without an answer column, the body column holds the answer.
            answer_body = question_body
            question_body = ""
        if not answer_body:
            message = f"{label!r} is a label for an answer, but the row has no answer text"
            raise file.make_error(message, line_number)
    return LabelRow(
        line_number=line_number,
        label=label,
        title=title,
        question_body=question_body,
        answer_body=answer_body,
        category=cells.get("category") or None,
    )


def _get_first_value(cells: Mapping[str, str], columns: Sequence[str]) -> str:
    """Return the first non-empty value among `columns`, or an empty string."""
    return next((cells[column] for column in columns if cells.get(column)), "")
