"""Reading a source as raw records, as complete threads, or as records that can be stored."""

from collections.abc import Iterator

from threadwise.errors import InputError
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Answer, Member, Record, Thread
from threadwise.sources.discovery import iterate_files
from threadwise.sources.file import File, Source
from threadwise.sources.formats import read_file
from threadwise.validation import MAX_FILE_YEAR, MIN_YEAR


def read_records(source: Source, progress: ProgressCallback = ignore_progress) -> Iterator[Record]:
    """Yield every record of `source` in file order, without validation."""
    for file in iterate_files(source, progress):
        yield from read_file(file)


def read_threads(source: Source, progress: ProgressCallback = ignore_progress) -> Iterator[Thread]:
    """Yield the threads of `source` with their answers. They need no id and no date.

    A dump has questions and answers in separate rows, so all its posts are buffered in memory.
    """
    buffered_threads: list[Thread] = []
    buffered_answers: list[Answer] = []
    has_threads = False
    for file in iterate_files(source, progress):
        for record in read_file(file):
            if isinstance(record, Answer):
                buffered_answers.append(record)
            elif isinstance(record, Thread):
                has_threads = True
                if file.has_separate_answers:
                    buffered_threads.append(record)
                else:
                    yield record
    if not has_threads:
        raise InputError(f"{source} contains no threads.")
    _attach_answers(buffered_threads, buffered_answers)
    yield from buffered_threads


def _attach_answers(threads: list[Thread], answers: list[Answer]) -> None:
    """Append each answer to its thread in chronological order, and set its `accepted` flag."""
    threads_by_id = {thread.id: thread for thread in threads if thread.id}
    for answer in sorted(answers, key=lambda answer: (answer.created or 0, answer.id)):
        if thread := threads_by_id.get(answer.thread):
            answer.accepted = None if thread.solution is None else answer.id == thread.solution
            thread.answers.append(answer)


def filter_valid_records(file: File) -> Iterator[Record]:
    """Yield the records that can be stored, and count the others in `file.skipped_counts`."""
    for record in read_file(file):
        if isinstance(record, Thread):
            if not _validate_post(file, record, "threads"):
                file.skipped_counts["answers to those threads"] += len(record.answers)
                continue
            record.answers = [
                answer for answer in record.answers if _validate_post(file, answer, "answers")
            ]
        elif isinstance(record, Answer):
            if not record.thread:
                file.count_skipped("answers that name no question")
                continue
            if not _validate_post(file, record, "answers"):
                continue
        elif isinstance(record, Member) and not record.id:
            file.count_skipped("members without an id")
            continue
        yield record


def _validate_post(file: File, post: Thread | Answer, plural_noun: str) -> bool:
    """Return whether `post` can be stored, and record its date or its skip reason in `file`."""
    if not post.id:
        file.count_skipped(f"{plural_noun} without an id")
    elif post.created is None:
        file.count_skipped(f"{plural_noun} without a date between {MIN_YEAR} and {MAX_FILE_YEAR}")
    elif isinstance(post, Thread) and not (post.title or post.body):
        file.count_skipped("threads without any text")
    else:
        file.update_latest_timestamp(post.created)
        return True
    return False
