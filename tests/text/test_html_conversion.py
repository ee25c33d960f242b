"""The plain text that each kind of HTML markup converts to."""

import pytest

from threadwise.text.html import convert_html_to_text


@pytest.mark.parametrize(
    ("html", "expected_text"),
    [
        ("<p>One <b>bo</b>ld</p><P class='x'>Two</P>", "One bold\n\nTwo"),
        ("a<br>b<br />\nc<br>\nd", "a\nb\nc\nd"),
        ("<ul>\n<li>a</li>\n<li>b</li></ul>c", "a\nb\n\nc"),
        ("<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>2</td></tr></table>", "a b\n1 2"),
        (
            "<pre><code>if a &lt; b:\n    go(&quot;&lt;p&gt;&quot;)</code></pre>",
            'if a < b:\n    go("<p>")',
        ),
        ('<a href="https://example.org/?a&amp;b">here</a>', "here (https://example.org/?a&b)"),
        ('<a href="https://example.org/long">example.org/lo…</a>', "example.org/lo…"),
        (
            '<a href="javascript:go()">here</a><a href="https://example.org"><img src="x"></a>',
            "here",
        ),
        ("a<script>b()</script><style>c</style><!-- d -->e", "ae"),
        ("1 < 2 & <i>unclosed", "1 < 2 & unclosed"),
        ("", ""),
        ("<div>" * 200_000 + "deep &amp; down", "deep & down"),
    ],
    ids=lambda value: value[:20],
)
def test_html_is_converted_to_plain_text(html, expected_text):
    assert convert_html_to_text(html) == expected_text


def test_drop_selector_removes_nested_elements():
    html = "<blockquote>a<blockquote>b</blockquote></blockquote><p>c</p>"
    assert convert_html_to_text(html, drop_selector="blockquote") == "c"
