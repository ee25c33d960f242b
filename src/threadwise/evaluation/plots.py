"""Bar and line charts as SVG strings, for the evaluation report and the ExpertPLM studies.

The SVG has no scripts or inline styles, labels are text elements, and `currentColor` follows the
page's light or dark theme. matplotlib's SVG output needs inline styles and fixed colours, and the
library would add about 80 MB to the base install.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle

Point = tuple[float, float]

PALETTE = ("#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed", "#0891b2", "#65a30d", "#64748b")
MUTED_COLOUR = "#94a3b8"
GRID_COLOUR = f"{MUTED_COLOUR}55"  # one-third opacity
MAX_LABEL_LENGTH = 26  # characters
MAX_TICK_INTERVAL_COUNT = 5  # before the axis is extended to round numbers

# Lengths and positions are in SVG user units, and y increases downwards.
CHART_WIDTH = 640
TEXT_BASELINE_OFFSET = 4  # centres a line of text vertically on its y coordinate
LABEL_GAP = 8

BAR_LEFT = 200
BAR_LABEL_RIGHT = BAR_LEFT - 10
MAX_BAR_WIDTH = CHART_WIDTH - BAR_LEFT - 70  # leaves space for the value label
BAR_HEIGHT = 20
BAR_ROW_HEIGHT = 30

PLOT_LEFT = 64
PLOT_RIGHT = CHART_WIDTH - 190  # leaves space for the legend
PLOT_TOP = 12
PLOT_BOTTOM = 260
X_TICK_LABEL_Y = PLOT_BOTTOM + 16
X_AXIS_LABEL_Y = PLOT_BOTTOM + 38
Y_AXIS_LABEL_X = 10
LINE_CHART_HEIGHT = PLOT_BOTTOM + 50

LEGEND_TOP = PLOT_TOP + 8
LEGEND_ROW_HEIGHT = 20
LEGEND_LINE_LEFT = PLOT_RIGHT + 14
LEGEND_LINE_RIGHT = PLOT_RIGHT + 30
LEGEND_LABEL_LEFT = PLOT_RIGHT + 36


@dataclass(frozen=True)
class _Axis:
    """A linear scale that maps the first and last tick to the coordinates `start` and `end`."""

    ticks: list[float]
    start: float
    end: float

    def get_coordinate(self, value: float) -> float:
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + fraction * (self.end - self.start)


def render_bar_chart(
    title: str,
    values: Mapping[str, float],
    *,
    intervals: Mapping[str, tuple[float, float]] | None = None,
    muted: Sequence[str] = (),
) -> str:
    """Render a horizontal bar from zero for each label in `values`.

    `intervals` gives the (low, high) error bar of a label. The labels in `muted` are drawn in grey.
    """
    intervals = intervals or {}
    upper_bounds = [high for _, high in intervals.values()]
    max_value = max([*values.values(), *upper_bounds], default=0)
    scale = MAX_BAR_WIDTH / (max_value or 1)
    elements = []
    for row_index, (label, value) in enumerate(values.items()):
        y = BAR_ROW_HEIGHT * (row_index + 0.5)
        low, high = intervals.get(label, (value, value))
        low_x = BAR_LEFT + low * scale
        high_x = BAR_LEFT + high * scale
        colour = MUTED_COLOUR if label in muted else PALETTE[0]
        elements += [
            _render_text(BAR_LABEL_RIGHT, y, _truncate_label(label), anchor="end"),
            f'<rect x="{BAR_LEFT}" y="{y - BAR_HEIGHT / 2}" width="{value * scale:.1f}" '
            f'height="{BAR_HEIGHT}" rx="3" fill="{colour}"/>',
            _render_horizontal_line(low_x, high_x, y, "currentColor"),
            _render_text(high_x + LABEL_GAP, y, f"{value:.3f}"),
        ]
    return _render_svg(title, BAR_ROW_HEIGHT * len(values), elements)


def render_line_chart(
    title: str, series: Mapping[str, Sequence[Point]], x_label: str, y_label: str
) -> str:
    """Render a line through the (x, y) points of each named series, with a legend on the right."""
    all_points = [point for points in series.values() for point in points] or [(0, 0)]
    x_axis = _Axis(_compute_ticks([x for x, _ in all_points]), PLOT_LEFT, PLOT_RIGHT)
    y_axis = _Axis(_compute_ticks([y for _, y in all_points]), PLOT_BOTTOM, PLOT_TOP)
    elements = _render_axes(x_axis, y_axis, x_label, y_label)
    colours = cycle(PALETTE)
    for series_index, (name, points) in enumerate(series.items()):
        colour = next(colours)
        coordinates = [(x_axis.get_coordinate(x), y_axis.get_coordinate(y)) for x, y in points]
        legend_y = LEGEND_TOP + LEGEND_ROW_HEIGHT * series_index
        elements += [
            *_render_series(coordinates, colour),
            _render_horizontal_line(LEGEND_LINE_LEFT, LEGEND_LINE_RIGHT, legend_y, colour),
            _render_text(LEGEND_LABEL_LEFT, legend_y, _truncate_label(name)),
        ]
    return _render_svg(title, LINE_CHART_HEIGHT, elements)


def _compute_ticks(values: Sequence[float]) -> list[float]:
    """Return at least two ticks that span `values`, 1, 2 or 5 times a power of ten apart."""
    low = min(values)
    high = max(values)
    span = (high - low) or abs(high) or 1
    min_step = span / MAX_TICK_INTERVAL_COUNT
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_step)
    first_index = math.floor(low / step)
    last_index = max(math.ceil(high / step), first_index + 1)
    # Rounding removes floating-point error, as in 3 * 0.1.
    return [round(index * step, 10) for index in range(first_index, last_index + 1)]


def _render_axes(x_axis: _Axis, y_axis: _Axis, x_label: str, y_label: str) -> list[str]:
    """Render the horizontal grid lines, the tick labels and the axis labels."""
    elements = []
    for tick in y_axis.ticks:
        y = y_axis.get_coordinate(tick)
        elements.append(_render_horizontal_line(PLOT_LEFT, PLOT_RIGHT, y, GRID_COLOUR))
        elements.append(_render_text(PLOT_LEFT - LABEL_GAP, y, f"{tick:g}", anchor="end"))
    for tick in x_axis.ticks:
        x = x_axis.get_coordinate(tick)
        elements.append(_render_text(x, X_TICK_LABEL_Y, f"{tick:g}", anchor="middle"))
    centre_x = (PLOT_LEFT + PLOT_RIGHT) / 2
    centre_y = (PLOT_TOP + PLOT_BOTTOM) / 2
    elements.append(_render_text(centre_x, X_AXIS_LABEL_Y, x_label, anchor="middle"))
    # Inside the rotated group, the position (x, y) is written as (-y, x).
    rotated_label = _render_text(-centre_y, Y_AXIS_LABEL_X, y_label, anchor="middle")
    elements.append(f'<g transform="rotate(-90)">{rotated_label}</g>')
    return elements


def _render_series(coordinates: Sequence[Point], colour: str) -> list[str]:
    """Render a polyline with a marker at each vertex."""
    vertices = " ".join(f"{x:.1f},{y:.1f}" for x, y in coordinates)
    polyline = f'<polyline points="{vertices}" fill="none" stroke="{colour}" stroke-width="2"/>'
    markers = [
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{colour}"/>' for x, y in coordinates
    ]
    return [polyline, *markers]


def _truncate_label(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"


def _render_text(x: float, y: float, text: str, anchor: str = "start") -> str:
    position = f'x="{x:.1f}" y="{y + TEXT_BASELINE_OFFSET:.1f}" text-anchor="{anchor}"'
    return f'<text {position} fill="currentColor">{escape(text)}</text>'


def _render_horizontal_line(left: float, right: float, y: float, colour: str) -> str:
    position = f'x1="{left:.1f}" y1="{y:.1f}" x2="{right:.1f}" y2="{y:.1f}"'
    return f'<line {position} stroke="{colour}" stroke-width="2"/>'


def _render_svg(title: str, height: float, elements: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {CHART_WIDTH} {height}" role="img" '
        'font-family="system-ui, sans-serif" font-size="13">'
        f"<title>{escape(title)}</title>{''.join(elements)}</svg>"
    )
