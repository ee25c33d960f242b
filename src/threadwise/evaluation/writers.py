"""Writes an evaluation report as a self-contained HTML page, or as TREC qrels and run files."""

from pathlib import Path
from urllib.parse import quote

import numpy as np
from jinja2 import Environment

from threadwise.evaluation import plots
from threadwise.evaluation.report import EvaluationReport

TEMPLATE_PATH = Path(__file__).with_name("report.html")
HIT_RATE_CHART_CUTOFFS = (1, 2, 3, 5, 7, 10, 15, 20)
MIN_BIN_SUGGESTION_COUNT = 10  # smaller calibration bins are too noisy to plot


def write_trec(report: EvaluationReport, directory: Path) -> None:
    """Write `qrels.txt`, and `NAME.run` for each ranker.

    Ids are percent-encoded, because the TREC formats separate fields with whitespace.
    """
    directory.mkdir(parents=True, exist_ok=True)
    member_ids = [quote(member_id) for member_id in report.history.member_ids]
    thread_ids = report.history.get_thread_ids(
        [target.thread_row for target in report.test_targets]
    )
    query_ids = [quote(thread_id) for thread_id in thread_ids]
    with (directory / "qrels.txt").open("w") as file:
        for query_id, target in zip(query_ids, report.test_targets, strict=True):
            file.write(f"{query_id} 0 {member_ids[target.target_member]} 1\n")
    for name, run in report.runs.items():
        with (directory / f"{name}.run").open("w") as file:
            for query_id, ranking in zip(query_ids, run.members, strict=True):
                for rank, member_index in enumerate(ranking, start=1):
                    # A negative index is a listed candidate who is not in the forum's history.
                    member_id = member_ids[member_index] if member_index >= 0 else f"unknown-{rank}"
                    # TREC tools re-sort by score with their own tie-breaking, so score = -rank.
                    file.write(f"{query_id} Q0 {member_id} {rank} {-rank} {name}\n")


def write_html(report: EvaluationReport, path: Path) -> None:
    """Write a page with the report's table and charts."""
    charts_by_heading = {
        "Mean reciprocal rank, with 95% intervals": _render_mrr_chart(report),
        "Hit rate by number of members suggested": _render_hit_rate_chart(report),
    }
    calibration_chart = _render_calibration_chart(report)
    if calibration_chart:
        charts_by_heading["Calibration of the predicted probabilities"] = calibration_chart
    header, rows = report.format_table()
    template = Environment(autoescape=True).from_string(TEMPLATE_PATH.read_text("utf-8"))
    page = template.render(
        description=report.description,
        header=header,
        rows=rows,
        legend=report.legend,
        charts_by_heading=charts_by_heading,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _render_mrr_chart(report: EvaluationReport) -> str:
    estimates = {
        name: metrics.estimates["mrr"] for name, metrics in report.metrics_by_ranker.items()
    }
    return plots.render_bar_chart(
        "MRR by ranker",
        {name: estimate.value for name, estimate in estimates.items()},
        intervals={name: (estimate.low, estimate.high) for name, estimate in estimates.items()},
        muted=report.baseline_names,
    )


def _render_hit_rate_chart(report: EvaluationReport) -> str:
    series = {}
    for name, run in report.runs.items():
        ranks = np.array(run.ranks)
        series[name] = [(k, float(np.mean(ranks <= k))) for k in HIT_RATE_CHART_CUTOFFS]
    return plots.render_line_chart("Hit rate", series, "members suggested", "hit rate")


def _render_calibration_chart(report: EvaluationReport) -> str | None:
    """Render a reliability diagram, or return None if no ranker has a large enough bin."""
    series: dict[str, list[plots.Point]] = {}
    for name, ranker_metrics in report.metrics_by_ranker.items():
        points = [
            (calibration_bin.predicted, calibration_bin.observed)
            for calibration_bin in ranker_metrics.calibration
            if calibration_bin.suggestions >= MIN_BIN_SUGGESTION_COUNT
        ]
        if points:
            series[name] = points
    if not series:
        return None
    max_predicted = max(predicted for points in series.values() for predicted, _ in points)
    series["ideal"] = [(0, 0), (max_predicted, max_predicted)]
    return plots.render_line_chart("Calibration", series, "predicted", "observed")
