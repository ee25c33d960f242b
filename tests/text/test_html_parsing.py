"""`html_to_text` reads markup as an HTML parser does, in linear time."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from threadwise.text.html import convert_html_to_text

FRAGMENTS = [
    *["<p>", "</P>", "<pre>", "<br>", "<br/>", "<li>", "</li>", "<b>", "</h2>", "</a>", "<td>"],
    *["<style>", "</style>", "<SCRIPT a='b'>", "</script>", "<!--", " -->", "<!DOCTYPE html>"],
    *["\n", "\r", " ", " a", "&amp;", "&lt;", "&nbsp;", "&#39;", "& ", "< ", " >", '"', "<i "],
    *['<img src="x" />', '<p title=">">', "<p title='<b>'>", '<a href="/a">'],
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join))
def test_text_matches_parser_apart_from_whitespace(html):
    tree = LexborHTMLParser(html)
    tree.strip_tags(["script", "style"])
    assert "".join(convert_html_to_text(html).split()) == "".join(tree.text().split())


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<A class=x HREF='https://a.example'><b>see</b> it</A>", "see it (https://a.example)"),
        ('<a data-href="https://b.example" href=https://a.example>see', "see (https://a.example)"),
        ("a\r\nb\rc\0", "a\nb\nc"),
    ],
)
def test_irregular_markup_is_converted(html, expected):
    assert convert_html_to_text(html) == expected


@pytest.mark.parametrize(
    "selector", ["aside", "nav, .Quote", "[data-topic]", "nav, :is(nav, aside)"]
)
def test_dropped_block_still_separates_text(selector):
    html = 'a<ASIDE class="Quote" data-topic="1"><p>b</p></ASIDE>c &lt;d&gt;'
    assert convert_html_to_text(html, drop_selector=selector) == "a\n\nc <d>"


@pytest.mark.parametrize(
    "fragment",
    ['<a "="', "<a href=x>", "<!--", "<script ", "<b ", "<br ", "</td> ", "\n ", "<div>"],
)
def test_repeated_unclosed_markup_takes_linear_time(fragment):
    start_seconds = time.process_time()
    convert_html_to_text(fragment * 100_000, drop_selector="div")
    assert time.process_time() - start_seconds < 3
