"""A streaming XML reader.

Dumps contain characters that XML forbids. They are replaced with spaces before a strict parser
reads them. lxml's `recover` mode would also keep those rows, but it logs only 100 errors, after
which a truncated file goes undetected.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import cast

from lxml import etree

from threadwise.sources.file import BUFFER_BYTES, File
from threadwise.sources.limits import MAX_ROW_BYTES, ROW_LIMIT_MESSAGE

Element = etree._Element

FORBIDDEN_BYTES = bytes(byte for byte in range(0x20) if byte not in b"\t\n\r")
FORBIDDEN_BYTES_TO_SPACES = bytes.maketrans(FORBIDDEN_BYTES, b" " * len(FORBIDDEN_BYTES))
# A numeric character reference, except line breaks, which are valid and by far the most frequent.
REFERENCE_PATTERN = re.compile(rb"&#(?!x0?[AD];)(x[0-9a-fA-F]{1,8}|[0-9]{1,8});")
MAX_REFERENCE_BYTES = len(b"&#x12345678;")
# The end of a libxml2 message: advice for programmers, and a position that is reported separately.
ERROR_SUFFIX_PATTERN = re.compile(
    r"(, (try|use) XML_PARSE_HUGE.*)?\s*, line \d+, column \d+$", re.DOTALL
)


def read_root_tag(file: File) -> str | None:
    """Return the tag of the root element, or None if `file` is not XML."""
    if not file.opening.lstrip().startswith("<"):
        return None
    parser = etree.XMLPullParser(["start"], recover=True, resolve_entities=False, encoding="utf-8")
    parser.feed(file.opening.encode())
    for _, element in parser.read_events():
        return str(cast(Element, element).tag)
    return None


def iterate_elements(file: File, tag: str) -> Iterator[Element]:
    """Yield each element named `tag`. Earlier elements are freed, so memory use is constant."""
    parser = etree.XMLPullParser(
        ["end"],
        tag=tag,
        resolve_entities=False,
        remove_comments=True,
        encoding=None if is_ascii_compatible(file) else "utf-8",
    )
    pending_bytes = 0  # fed to the parser since the last complete element
    pending_line_number = None
    try:
        for chunk in _sanitize_chunks(_read_chunks(file)):
            parser.feed(chunk)
            elements = [cast(Element, element) for _, element in parser.read_events()]
            yield from elements
            if elements:
                pending_bytes = 0
                pending_line_number = get_line_number(elements[-1]) + 1
                _free_elements(elements)
            else:
                pending_bytes += len(chunk)
            if pending_bytes > MAX_ROW_BYTES:
                raise file.make_error(ROW_LIMIT_MESSAGE, pending_line_number)
        parser.close()
    except etree.XMLSyntaxError as error:
        detail = ERROR_SUFFIX_PATTERN.sub("", error.msg).strip()
        raise file.make_error(f"the XML is truncated or invalid ({detail})", error.lineno) from None


def get_line_number(element: Element) -> int:
    """Return the line number of a parsed element."""
    return cast(int | None, element.sourceline) or 0


def is_ascii_compatible(file: File) -> bool:
    """Return whether ASCII characters are single bytes in `file`, as in UTF-8 and Latin-1."""
    return file.encoding.startswith("utf-8")


def replace_forbidden_characters(data: bytes) -> bytes:
    """Replace the characters that XML 1.0 forbids in ASCII-compatible `data` with spaces."""
    return REFERENCE_PATTERN.sub(_replace_reference, data.translate(FORBIDDEN_BYTES_TO_SPACES))


def _replace_reference(match: re.Match[bytes]) -> bytes:
    digits = match[1]
    code_point = int(digits[1:], 16) if digits.startswith(b"x") else int(digits)
    # The `Char` production of XML 1.0
    is_allowed = (
        code_point in (0x9, 0xA, 0xD)
        or 0x20 <= code_point <= 0xD7FF
        or 0xE000 <= code_point <= 0xFFFD
        or 0x10000 <= code_point <= 0x10FFFF
    )
    return match[0] if is_allowed else b" "


def _read_chunks(file: File) -> Iterator[bytes]:
    """Yield the content of `file` in an ASCII-compatible encoding: UTF-16 becomes UTF-8."""
    with file.open() as stream:
        chunks = iter(lambda: stream.read(BUFFER_BYTES), b"")
        if is_ascii_compatible(file):
            yield from chunks
            return
        try:
            yield from map(str.encode, codecs.iterdecode(chunks, file.encoding))
        except UnicodeError as error:
            raise file.make_error(f"the XML is truncated or invalid ({error})") from None


def _sanitize_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Apply `replace_forbidden_characters`, also to references that span two chunks."""
    carryover = b""
    for chunk in chunks:
        data = replace_forbidden_characters(carryover + chunk)
        split_index = data.rfind(b"&", -MAX_REFERENCE_BYTES)
        if split_index < 0:
            split_index = len(data)
        carryover = data[split_index:]
        yield data[:split_index]
    yield carryover


def _free_elements(elements: list[Element]) -> None:
    """Clear `elements` and detach them from the tree, except the last, which the parser needs."""
    ancestors = list(elements[-1].iterancestors())
    elements.clear()  # lxml frees a detached element only if Python has no reference to it
    for ancestor in ancestors:
        del ancestor[:-1]
