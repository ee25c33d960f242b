"""Converting the HTML of a post to plain text.

The conversion scans the markup once, in linear time. It builds no tree, which would take over
twice as long and slow every import. Only removing elements by CSS selector needs a tree.
"""

import re
from functools import lru_cache
from html import unescape

from selectolax.lexbor import LexborHTMLParser

# As in the HTML standard, a tag or comment that is never closed extends to the end of the input.
# Every scan that starts therefore matches, which keeps the time linear.
_ATTRIBUTES = r"""(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?)?+)*+"""
# These parts omit the opening "<", so that the regex engine can search for it as a literal prefix.
_TAG = rf"/?[a-z]{_ATTRIBUTES}>?"
_LINK_CONTENT = r"(?:[^<]++|<(?!!|(?:/?a|script|style)[\s/>]))*+"  # ends before any hidden text
_LINK = rf"a\s(?P<attributes>{_ATTRIBUTES})>(?P<content>{_LINK_CONTENT})(?:</a\s*+>)?"
_HIDDEN_ELEMENT = r"(?P<hidden_tag>script|style)(?=[\s/>]).*?(?:</(?P=hidden_tag)\b[^>]*+>?|\Z)"
_COMMENT = r"!--.*?(?:-->|\Z)|[!?][^>]*+>?"
_TAG_SEQUENCE = rf"{_TAG}\s*+(?:<(?!(?:a|script|style)[\s/>]){_TAG}\s*+)*+"

_MARKUP_PATTERN = re.compile(
    rf"<(?:{_LINK}|{_HIDDEN_ELEMENT}|{_TAG_SEQUENCE}(?P<sequence_end>)|{_COMMENT})",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_TAG_PATTERN = re.compile(f"<{_TAG}", re.IGNORECASE | re.ASCII)
_HREF_PATTERN = re.compile(r"""(?<!\S)href\s*=\s*("[^"]*"|'[^']*'|\S*)""", re.IGNORECASE)
_BLOCK_TAG_PATTERN = re.compile(
    r"<(?=/?(?:p|div|pre|blockquote|aside|[uod]l|table|details|h[1-6r])[\s/>])", re.IGNORECASE
)
_LINE_END_PATTERN = re.compile(r"<(?:br\b[^<>]*|/(?:li|tr|d[td]|summary))>\n?", re.IGNORECASE)
_CELL_BOUNDARY_PATTERN = re.compile(r"</t[dh]>\s*(?=<t[dh])", re.IGNORECASE)
_BLANK_LINES_PATTERN = re.compile(r"\n\s+\n")
_LEADING_NAME_PATTERN = re.compile(r"(?:^|,)\s*\.?([\w-]*)")  # a tag or class name, or else ""
_MAX_CACHED_SEQUENCE_LENGTH = 300  # characters

# The parser's work grows with the square of the nesting depth, of a tag's attribute count, and of
# the unclosed formatting tags, which it copies into every later block.
_MAX_PARSED_TAG_COUNT = 10_000
_MAX_COPIED_BYTES = 2**29
_NODE_BYTES = 200
_MANY_ATTRIBUTES_PATTERN = re.compile(r'<[a-zA-Z](?:(?:"[^"<]*+"|[^<>\s])*+\s++){1000}')
_UNCLOSED_FORMATTING_PATTERN = re.compile(
    r"<([abisu]|big|code|em|font|nobr|small|strike|strong|tt)\b[^<>]*+>(?![^<]*+</\1>)",
    re.IGNORECASE,
)


def convert_html_to_text(html: str, *, drop_selector: str = "") -> str:
    """Return the text of a post, with blank lines between blocks and each link's URL after it.

    Elements that match the CSS selector `drop_selector` are removed first, unless the post exceeds
    the parser's limits.
    """
    if "\r" in html or "\0" in html:
        html = html.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if drop_selector and _may_match(html, drop_selector) and not _exceeds_parser_limits(html):
        html = _remove_elements(html, drop_selector)
    text = unescape(_MARKUP_PATTERN.sub(_convert_markup, html))
    return _BLANK_LINES_PATTERN.sub("\n\n", text).strip()


def _convert_markup(match: re.Match[str]) -> str:
    """Return the text that replaces one match of `_MARKUP_PATTERN`, with entities still escaped."""
    if match.lastgroup != "sequence_end":
        return _convert_link(match) if match.lastgroup == "content" else ""
    tags = match[0]
    if len(tags) <= _MAX_CACHED_SEQUENCE_LENGTH:
        return _convert_short_tags(tags)
    return _convert_tags(tags)


def _convert_link(match: re.Match[str]) -> str:
    """Return a link's text, followed by its URL unless the text already shows that URL."""
    text = _MARKUP_PATTERN.sub(_convert_markup, match["content"])
    href_match = _HREF_PATTERN.search(match["attributes"])
    url = href_match[1].strip("\"'") if href_match else ""
    shown_prefix = unescape(text).strip().rstrip(".…")
    if url.startswith("http") and shown_prefix not in unescape(url):
        return f"{text} ({url})"
    return text


def _convert_tags(tags: str) -> str:
    """Return the whitespace that stands for a sequence of adjacent tags."""
    tags = _BLOCK_TAG_PATTERN.sub("\n\n<", tags)
    tags = _LINE_END_PATTERN.sub("\n", tags)
    tags = _CELL_BOUNDARY_PATTERN.sub(" ", tags)
    return _BLANK_LINES_PATTERN.sub("\n\n", _TAG_PATTERN.sub("", tags))


# A few sequences, such as "</p>\n\n<p>", make up most of a forum's markup.
_convert_short_tags = lru_cache(maxsize=1024)(_convert_tags)


def _may_match(html: str, selector: str) -> bool:
    """Return False if no alternative of `selector` starts with a name that occurs in `html`."""
    lowercase_html = html.lower()
    return any(name in lowercase_html for name in _LEADING_NAME_PATTERN.findall(selector.lower()))


def _remove_elements(html: str, selector: str) -> str:
    """Return `html` with every element that matches `selector` emptied."""
    tree = LexborHTMLParser(html)
    nodes = tree.css(selector)
    if not nodes:
        return html
    for node in reversed(nodes):  # descendants first
        # The element's own tags stay, to separate the text before it from the text after it.
        node.inner_html = ""
    return tree.html or ""


def _exceeds_parser_limits(html: str) -> bool:
    if len(html) <= _MAX_PARSED_TAG_COUNT:
        return False
    tag_count = html.count("<")
    unclosed_tags = _UNCLOSED_FORMATTING_PATTERN.finditer(html)
    copied_bytes = tag_count * sum(_NODE_BYTES + len(tag[0]) for tag in unclosed_tags)
    return (
        tag_count > _MAX_PARSED_TAG_COUNT
        or copied_bytes > _MAX_COPIED_BYTES
        or _MANY_ATTRIBUTES_PATTERN.search(html) is not None
    )
