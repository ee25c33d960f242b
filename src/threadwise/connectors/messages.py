"""The text of requests. It has only names, links and titles, and never a verdict on an answer."""

import unicodedata
from collections.abc import Sequence

from threadwise.routing.results import Expert

MAX_QUOTE_LENGTH = 150
FULLWIDTH_OFFSET = 0xFEE0  # From an ASCII character to its fullwidth form.
# A code span is inert on Discourse and GitHub, but chat services parse mentions and links in one.
MARKUP_REPLACEMENTS = str.maketrans(
    {"`": "'"} | {character: chr(ord(character) + FULLWIDTH_OFFSET) for character in "@<>[]&|\\"}
)
INERT_SCHEME_SEPARATOR = ":\N{DIVISION SLASH}\N{DIVISION SLASH}"


def escape_text(text: str) -> str:
    """Return a user's `text` as a one-line code span that has no mention, link or markup."""
    printable_text = "".join(filter(_is_printable, text))
    line = " ".join(printable_text.split())
    line = line.translate(MARKUP_REPLACEMENTS).replace("://", INERT_SCHEME_SEPARATOR)
    if len(line) > MAX_QUOTE_LENGTH:
        line = line[: MAX_QUOTE_LENGTH - 1] + "…"
    return f"`{line or '…'}`"


def format_answered_title(expert: Expert) -> str | None:
    """Return the escaped title of the most relevant question that `expert` answered, if any."""
    for reason in expert.reasons:
        if reason.kind == "answer" and reason.title:
            return escape_text(reason.title)
    return None


def format_member_list(experts: Sequence[Expert], display_names: Sequence[str]) -> str:
    """Return a Markdown list of `experts`, each under the name at the same index."""
    lines = []
    for expert, display_name in zip(experts, display_names, strict=True):
        title = format_answered_title(expert)
        lines.append(f"- {display_name}, who answered {title}" if title else f"- {display_name}")
    return "\n".join(lines)


def _is_printable(character: str) -> bool:
    """Return False for control and format characters, except whitespace."""
    return character.isspace() or not unicodedata.category(character).startswith("C")
