"""The SVG charts."""

from xml.etree import ElementTree

import pytest

from threadwise.evaluation import plots

LABEL = "<b>R&D</b>"


@pytest.mark.parametrize(
    "chart",
    [
        plots.render_bar_chart("Title", {LABEL: 0.5}, intervals={LABEL: (0.4, 0.6)}),
        plots.render_line_chart("Title", {LABEL: [(0, 0), (1, 0.5)]}, "x", "y"),
    ],
    ids=["bar", "line"],
)
def test_chart_has_theme_coloured_text_labels_and_no_inline_styles(chart):
    svg = ElementTree.fromstring(chart)
    text_elements = svg.findall(".//{*}text")
    assert LABEL in [element.text for element in text_elements]
    assert {element.get("fill") for element in text_elements} == {"currentColor"}
    assert not svg.findall(".//{*}style")
    assert not svg.findall(".//*[@style]")
