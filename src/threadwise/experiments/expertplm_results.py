"""The result of an ExpertPLM study, as JSON, a table and a plot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from scipy.stats import ttest_rel

from threadwise.evaluation import plots, ranking_metrics
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.routing.arrays import Floats
from threadwise.routing.reciprocal_rank import compute_mrr, compute_reciprocal_ranks

COLUMN_TITLES = {
    "mrr": "MRR",
    "deviation": "± seeds",
    "hit@1": "P@1",
    "hit@3": "P@3",
    "ndcg@20": "NDCG@20",
    "shuffled_mrr": "MRR, shuffled",
    "p_seeds": "p, seeds",
    "p_questions": "p, questions",
}

ResultRow = dict[str, Any]
"""A variant's label and metrics, under "variant", "mrr_by_seed" and each metric's name."""


@dataclass(frozen=True)
class Variant:
    """One configuration that a study compares."""

    label: str
    overrides: Mapping[str, object]
    # For a line chart, the name of this variant's line. The first override is then the x value.
    series: str | None = None


@dataclass(frozen=True)
class VariantResult:
    """The target members' ranks under one variant. Both arrays have shape (seeds, questions)."""

    variant: Variant
    settings: ExpertPLMSettings
    ranks: Floats
    shuffled_ranks: Floats  # With each question's text replaced by that of another.

    def compute_mrr_by_seed(self) -> Floats:
        """Return the MRR of each seed."""
        return np.array([compute_mrr(seed_ranks) for seed_ranks in self.ranks])

    def compute_mrr_by_question(self) -> Floats:
        """Return each question's reciprocal rank, averaged over the seeds."""
        mean_reciprocal_ranks: Floats = compute_reciprocal_ranks(self.ranks).mean(axis=0)
        return mean_reciprocal_ranks


class StudySummary(TypedDict):
    """The output of `study --json`."""

    study: str
    seeds: int
    questions: int
    settings: dict[str, object]  # Those of the first variant.
    rows: list[ResultRow]


@dataclass(frozen=True)
class StudyResult:
    """The results of all variants. The first is the baseline of the significance tests."""

    name: str
    variant_results: Sequence[VariantResult]

    def compute_rows(self) -> list[ResultRow]:
        """Return one row per variant, with its metrics averaged over the seeds."""
        baseline = self.variant_results[0]
        return [_compute_row(result, baseline) for result in self.variant_results]

    def build_summary(self) -> StudySummary:
        """Return the result in a form that can be serialized as JSON."""
        baseline = self.variant_results[0]
        seed_count, question_count = baseline.ranks.shape
        return StudySummary(
            study=self.name,
            seeds=seed_count,
            questions=question_count,
            settings=baseline.settings.model_dump(),
            rows=self.compute_rows(),
        )

    def format_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the formatted rows of the result table."""
        formatted_rows = []
        for row in self.compute_rows():
            cells = ["" if row[key] is None else f"{row[key]:.3f}" for key in COLUMN_TITLES]
            formatted_rows.append([row["variant"], *cells])
        return [self.name, *COLUMN_TITLES.values()], formatted_rows

    def render_plot(self) -> str:
        """Return an SVG of the MRR: lines over a numeric setting, else bars with seed ranges."""
        title = f"MRR by {self.name}"
        if self.variant_results[0].variant.series is None:
            return self._render_bar_chart(title)
        return self._render_line_chart(title)

    def _render_bar_chart(self, title: str) -> str:
        mrr_by_label = {}
        ranges_by_label = {}
        for result in self.variant_results:
            mrr_by_seed = result.compute_mrr_by_seed().tolist()
            mrr_by_label[result.variant.label] = compute_mrr(result.ranks)
            ranges_by_label[result.variant.label] = (min(mrr_by_seed), max(mrr_by_seed))
        return plots.render_bar_chart(title, mrr_by_label, intervals=ranges_by_label)

    def _render_line_chart(self, title: str) -> str:
        points_by_series = defaultdict(list)
        for result in self.variant_results:
            setting_name = next(iter(result.variant.overrides))
            point = (getattr(result.settings, setting_name), compute_mrr(result.ranks))
            points_by_series[str(result.variant.series)].append(point)
        sorted_series = {series: sorted(points) for series, points in points_by_series.items()}
        return plots.render_line_chart(title, sorted_series, self.name, "MRR")


def _compute_row(result: VariantResult, baseline: VariantResult) -> ResultRow:
    values_by_metric = ranking_metrics.compute_question_metrics(result.ranks)
    mrr_by_seed = result.compute_mrr_by_seed()
    question_p_value = None
    if result is not baseline:
        question_p_value = ranking_metrics.compute_p_value(
            result.compute_mrr_by_question(), baseline.compute_mrr_by_question()
        )
    return {
        "variant": result.variant.label,
        **{metric: float(values.mean()) for metric, values in values_by_metric.items()},
        "mrr_by_seed": mrr_by_seed.tolist(),
        "deviation": float(mrr_by_seed.std(ddof=1)) if len(mrr_by_seed) > 1 else None,
        "shuffled_mrr": compute_mrr(result.shuffled_ranks),
        "p_seeds": _compute_seed_p_value(mrr_by_seed, baseline.compute_mrr_by_seed()),
        "p_questions": question_p_value,
    }


def _compute_seed_p_value(mrr_by_seed: Floats, baseline_mrr_by_seed: Floats) -> float | None:
    """Run a paired t-test. It is undefined, and None, if the differences have no variance."""
    if np.ptp(mrr_by_seed - baseline_mrr_by_seed) == 0:
        return None
    return float(ttest_rel(mrr_by_seed, baseline_mrr_by_seed).pvalue)
