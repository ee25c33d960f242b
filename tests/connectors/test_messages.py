"""Escaping members' text in requests."""

import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from threadwise.connectors.messages import escape_text

MARKUP_FRAGMENTS = ["`", "@a", "<b>", "[x](y)", "\n\n", "\\", "\u202e", "http://a"]


@given(st.text() | st.lists(st.sampled_from(MARKUP_FRAGMENTS)).map("".join))
def test_escaped_text_is_one_code_span_without_markup(text):
    escaped_text = escape_text(text)
    [line] = [token for token in MarkdownIt().parse(escaped_text) if token.type == "inline"]
    assert [token.type for token in line.children] == ["code_inline"]
    assert not re.search(r"[@<>&\[\n\u202e]|://", escaped_text)
