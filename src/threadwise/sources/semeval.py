"""The XML of SemEval's community question answering tasks, with the labels of 2019's Task 8."""

import re
from collections.abc import Iterator

from threadwise.errors import InputError
from threadwise.records import Answer, Member, Record, Thread
from threadwise.sources import xml_reader
from threadwise.sources.field_parsers import normalize_text, parse_date, parse_identifier
from threadwise.sources.file import File
from threadwise.sources.xml_reader import Element
from threadwise.text.html import convert_html_to_text

ANONYMOUS_USERNAME = "anonymous"  # many people share this name and its few ids
MISSING_LABELS = ("", "?")
IMAGE_MARKUP_PATTERN = re.compile(r"\[img_assist\|[^\[\]]*\]")


def recognises(file: File) -> bool:
    """Return whether `file` is XML with a RelQuestion element near its start."""
    return xml_reader.read_root_tag(file) is not None and "<RelQuestion" in file.opening


def read(file: File) -> Iterator[Record]:
    """Yield the threads of `file`, and then their authors."""
    members_by_id: dict[str, Member] = {}
    for element in xml_reader.iterate_elements(file, "Thread"):
        try:
            yield _parse_thread(element, members_by_id)
        except InputError as error:
            raise file.make_error(error, xml_reader.get_line_number(element)) from None
    yield from members_by_id.values()


def _parse_thread(element: Element, members_by_id: dict[str, Member]) -> Thread:
    """Parse a Thread element, and add its authors to `members_by_id`."""
    question = element.find("RelQuestion")
    if question is None:
        raise InputError("the thread has no RelQuestion")
    thread = Thread(
        title=_read_child_text(question, "RelQSubject"),
        body=_read_child_text(question, "RelQBody"),
        category=normalize_text(question.get("RELQ_CATEGORY")) or None,
    )
    _read_attributes(question, "RELQ", thread, members_by_id)
    for comment in element.iterfind("RelComment"):
        answer = Answer(thread=thread.id, body=_read_child_text(comment, "RelCText"))
        _read_attributes(comment, "RELC", answer, members_by_id)
        thread.answers.append(answer)
    return thread


def _read_attributes(
    element: Element, prefix: str, post: Thread | Answer, members_by_id: dict[str, Member]
) -> None:
    """Set the id, date, label and author of `post` from the attributes that start with `prefix`."""
    post.id = parse_identifier(element.get(f"{prefix}_ID")) or ""
    post.created = parse_date(element.get(f"{prefix}_DATE"))
    label = normalize_text(element.get(f"{prefix}_FACT_LABEL")).lower()
    post.label = None if label in MISSING_LABELS else label
    username = normalize_text(element.get(f"{prefix}_USERNAME"))
    author_id = parse_identifier(element.get(f"{prefix}_USERID"))
    if author_id and username != ANONYMOUS_USERNAME:
        post.author = author_id
        members_by_id[author_id] = Member(id=author_id, name=username or None)


def _read_child_text(element: Element, tag: str) -> str:
    html = element.findtext(tag) or ""
    return convert_html_to_text(IMAGE_MARKUP_PATTERN.sub("", html))
