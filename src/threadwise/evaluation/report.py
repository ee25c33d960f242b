"""The evaluation report: metrics that compare rankers on the same test questions."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from threadwise.evaluation import ranking_metrics
from threadwise.evaluation.bootstrap import Estimate
from threadwise.evaluation.replay import RUN_DEPTH, RankingRun
from threadwise.evaluation.splits import Split
from threadwise.routing.history import History
from threadwise.routing.ranker import BASELINES
from threadwise.routing.targets import Target
from threadwise.timestamps import format_timestamp

SUGGESTION_COUNT = 5  # top-ranked members per question, for concentration and calibration
CALIBRATION_BIN_EDGES = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 1.01)  # the last bin includes 1
MIN_DISPLAYED_P_VALUE = 0.001
ISO_DATE_LENGTH = len("YYYY-MM-DD")
TABLE_HEADER = (
    "Ranker",
    "MRR",
    "95% interval",
    "Hit@1",
    "Hit@3",
    "Hit@10",
    "NDCG@20",
    "Load",
    "p",
    "Fit s",
    "ms",
)


@dataclass(frozen=True)
class CalibrationBin:
    """The suggestions in one range of predicted probability. The fields are JSON keys."""

    predicted: float  # mean predicted probability
    observed: float  # fraction in which the suggested member was the target
    suggestions: int  # number of suggestions


@dataclass(frozen=True, kw_only=True)
class RankerMetrics:
    """One ranker's results, aggregated over the test questions."""

    estimates: dict[str, Estimate]  # by metric name: "mrr", "hit@1", ...
    concentration: float  # fraction of suggestions that go to the five most suggested members
    p_value: float | None  # of the MRR difference from the best baseline; None for that baseline
    calibration: list[CalibrationBin]  # empty for baselines, and when ranking candidate lists
    training_seconds: float
    scoring_milliseconds: float  # mean per question, excluding text encoding


@dataclass(frozen=True, kw_only=True)
class EvaluationReport:
    """The result of `Forum.evaluate`. Mappings are keyed by ranker name."""

    protocol: str  # "replay" or "frozen"
    candidate_count: int | None  # length of each candidate list; None if all members were ranked
    history: History
    test_targets: list[Target]
    excluded_thread_count: (
        int  # test threads that were not imported, or not solved by another member
    )
    trained_until: str  # the training cutoff, in ISO 8601
    runs: Mapping[str, RankingRun]
    baseline_names: list[str]
    best_baseline: str  # by MRR
    metrics_by_ranker: dict[str, RankerMetrics]

    @classmethod
    def from_runs(
        cls,
        split: Split,
        runs: Mapping[str, RankingRun],
        training_seconds: Mapping[str, float],
        candidate_count: int | None,
    ) -> EvaluationReport:
        """Aggregate `runs`, which cover the questions of `split.test` and include a baseline."""
        values_by_ranker = {
            name: ranking_metrics.compute_question_metrics(np.array(run.ranks))
            for name, run in runs.items()
        }
        baselines = [name for name in runs if name in BASELINES]
        best_baseline = max(baselines, key=lambda name: values_by_ranker[name]["mrr"].mean())
        baseline_reciprocal_ranks = values_by_ranker[best_baseline]["mrr"]

        metrics_by_ranker = {}
        for name, run in runs.items():
            values_by_metric = values_by_ranker[name]
            p_value = None
            if name != best_baseline:
                p_value = ranking_metrics.compute_p_value(
                    values_by_metric["mrr"], baseline_reciprocal_ranks
                )
            has_probabilities = name not in baselines and not candidate_count
            metrics_by_ranker[name] = RankerMetrics(
                estimates={
                    metric: ranking_metrics.estimate_mean(values)
                    for metric, values in values_by_metric.items()
                },
                concentration=ranking_metrics.compute_concentration(_list_suggested_members(run)),
                p_value=p_value,
                calibration=_compute_calibration_bins(run) if has_probabilities else [],
                training_seconds=training_seconds.get(name, 0.0),
                scoring_milliseconds=1000 * run.seconds / len(run.ranks),
            )

        training = split.training
        protocol = "frozen" if training.is_frozen else "replay"
        return cls(
            protocol=protocol,
            candidate_count=candidate_count,
            history=training.history,
            test_targets=split.test,
            excluded_thread_count=split.excluded_count,
            trained_until=format_timestamp(training.until),
            runs=runs,
            baseline_names=baselines,
            best_baseline=best_baseline,
            metrics_by_ranker=metrics_by_ranker,
        )

    @property
    def unreachable_fraction(self) -> float:
        """The fraction of questions whose target had no earlier answer, and so was not ranked."""
        return float(np.mean([rank == math.inf for rank in self.runs[self.best_baseline].ranks]))

    @property
    def description(self) -> str:
        """A paragraph that states the test set, the protocol and the caveats."""
        first_date = format_timestamp(self.test_targets[0].query_time)[:ISO_DATE_LENGTH]
        last_date = format_timestamp(self.test_targets[-1].query_time)[:ISO_DATE_LENGTH]
        if self.protocol == "frozen":
            cutoff = f"before {self.trained_until[:ISO_DATE_LENGTH]}"
        else:
            cutoff = "when each question was asked"
        sentences = [
            f"{len(self.test_targets):,} questions from {first_date} to {last_date}, "
            f"ranking {self._describe_candidates()}, using the data available {cutoff}."
        ]
        if not self.candidate_count:
            sentences.append(
                f"A newcomer solved {self.unreachable_fraction:.0%} of them, counted as misses."
            )
        if self.excluded_thread_count:
            sentences.append(
                f"Excluded {self.excluded_thread_count:,} test threads that were not imported, "
                "or not solved by a member other than the asker."
            )
        if not all(target.is_accepted for target in self.test_targets):
            sentences.append(
                "This forum has too few accepted answers, so the highest-scored or first answer "
                "stands in for the accepted one."
            )
        return " ".join(sentences)

    @property
    def legend(self) -> str:
        """Definitions of the table's abbreviated columns."""
        return (
            "Load: the fraction of all suggestions that go to the five most suggested members. "
            f"p: paired test of MRR against the best baseline, {self.best_baseline}. "
            "Fit s: training time in seconds. "
            "ms: milliseconds to score one question, excluding text encoding."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `evaluate --json` prints."""
        return {
            "protocol": self.protocol,
            "candidates": self.candidate_count,
            "questions": len(self.test_targets),
            "left_out": self.excluded_thread_count,
            "trained_until": self.trained_until,
            "unreachable": self.unreachable_fraction,
            "description": self.description,
            "best_baseline": self.best_baseline,
            "rankers": {name: self._serialize_ranker(name) for name in self.metrics_by_ranker},
        }

    def format_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the column names, and a row of formatted cells for each ranker."""
        rows = []
        for name, ranker_metrics in self.metrics_by_ranker.items():
            mrr, *other_estimates = ranker_metrics.estimates.values()
            rows.append(
                [
                    name,
                    f"{mrr.value:.3f}",
                    f"{mrr.low:.3f}-{mrr.high:.3f}",
                    *(f"{estimate.value:.3f}" for estimate in other_estimates),
                    f"{ranker_metrics.concentration:.0%}",
                    _format_p_value(ranker_metrics.p_value),
                    f"{ranker_metrics.training_seconds:.0f}",
                    f"{ranker_metrics.scoring_milliseconds:.1f}",
                ]
            )
        return list(TABLE_HEADER), rows

    def _describe_candidates(self) -> str:
        if not self.candidate_count:
            return "all members with an earlier answer"
        # A published split supplies its own lists, whose length can differ from `candidate_count`.
        # Stored rankings are truncated, so a length at that limit is not the length of the list.
        max_length = max(map(len, self.runs[self.best_baseline].members))
        list_length = max_length if max_length < RUN_DEPTH else self.candidate_count
        return f"lists of up to {list_length} candidates"

    def _serialize_ranker(self, name: str) -> dict[str, Any]:
        ranker_metrics = self.metrics_by_ranker[name]
        estimates = ranker_metrics.estimates
        return {
            **{metric: estimate.value for metric, estimate in estimates.items()},
            "intervals": {
                metric: [estimate.low, estimate.high] for metric, estimate in estimates.items()
            },
            "baseline": name in self.baseline_names,
            "concentration": ranker_metrics.concentration,
            "p_value": ranker_metrics.p_value,
            "training_seconds": ranker_metrics.training_seconds,
            "milliseconds": ranker_metrics.scoring_milliseconds,
            "calibration": list(map(asdict, ranker_metrics.calibration)),
        }


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return ""
    if p_value < MIN_DISPLAYED_P_VALUE:
        return f"<{MIN_DISPLAYED_P_VALUE}"
    return f"{p_value:.3f}"


def _list_suggested_members(run: RankingRun) -> list[int]:
    return [member for ranking in run.members for member in ranking[:SUGGESTION_COUNT]]


def _compute_calibration_bins(run: RankingRun) -> list[CalibrationBin]:
    """Bin the top suggestions of `run`, whose scores are log-probabilities. Omit empty bins."""
    top_scores = [scores[:SUGGESTION_COUNT] for scores in run.scores]
    probabilities = np.exp(np.concatenate(top_scores))
    is_target = np.concatenate(
        [
            np.arange(1, len(scores) + 1) == target_rank
            for scores, target_rank in zip(top_scores, run.ranks, strict=True)
        ]
    )
    bins = []
    for low, high in pairwise(CALIBRATION_BIN_EDGES):
        in_bin = (probabilities >= low) & (probabilities < high)
        if in_bin.any():
            bins.append(
                CalibrationBin(
                    predicted=float(probabilities[in_bin].mean()),
                    observed=float(is_target[in_bin].mean()),
                    suggestions=int(in_bin.sum()),
                )
            )
    return bins
