"""Measures ranking quality on the public forums, and prints the tables of docs/evaluation.md."""

import argparse
from statistics import mean

from benchmarks.forums import EARLY_TRAVEL, GIS, HISTORY, SMALL_FORUMS, TRAVEL, URHO3D, PublicForum
from benchmarks.tables import print_header, print_row
from threadwise.evaluation.replay import FROZEN_CANDIDATE_COUNT
from threadwise.evaluation.report import EvaluationReport
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.services.evaluation import EvaluationProtocol

LARGE_FORUMS = (GIS, HISTORY, TRAVEL, EARLY_TRAVEL, URHO3D)
FROZEN_FORUMS = (GIS, HISTORY)
HIT_DEPTHS = (1, 3, 10)
COLUMN_NAMES = (
    "Forum",
    "Questions",
    "MRR",
    *(f"Hit@{depth}" for depth in HIT_DEPTHS),
    "Best baseline",
    "Ratio",
    "p",
    "Newcomers",
)


def evaluate_forum(
    public_forum: PublicForum, protocol: EvaluationProtocol = "replay"
) -> EvaluationReport:
    """Evaluate the default ranker and the baselines on the test split of `public_forum`."""
    with public_forum.open_forum() as forum:
        return forum.evaluate(protocol=protocol, **public_forum.split_options)


def get_mrr(report: EvaluationReport, ranker_name: str) -> float:
    return report.metrics_by_ranker[ranker_name].estimates["mrr"].value


def compute_mrr_ratio(report: EvaluationReport) -> float:
    """Return the MRR of the default ranker divided by that of the best baseline."""
    return get_mrr(report, DEFAULT_RANKER) / get_mrr(report, report.best_baseline)


def print_comparison(label: str, report: EvaluationReport) -> None:
    """Print the table row that compares the default ranker with the best baseline."""
    metrics = report.metrics_by_ranker[DEFAULT_RANKER]
    mrr = metrics.estimates["mrr"]
    print_row(
        label,
        len(report.test_targets),
        f"{mrr.value:.3f} ({mrr.low:.3f}-{mrr.high:.3f})",
        *(metrics.estimates[f"hit@{depth}"].value for depth in HIT_DEPTHS),
        f"{get_mrr(report, report.best_baseline):.3f} {report.best_baseline}",
        f"{compute_mrr_ratio(report):.2f}",
        metrics.p_value,
        f"{report.unreachable_fraction:.0%}",
    )


def print_calibration(report: EvaluationReport) -> None:
    """Print the default ranker's predicted and observed probability in each calibration bin."""
    bin_texts = [
        f"{calibration_bin.predicted:.3f}/{calibration_bin.observed:.3f} "
        f"({calibration_bin.suggestions})"
        for calibration_bin in report.metrics_by_ranker[DEFAULT_RANKER].calibration
    ]
    print("Predicted/observed:", *bin_texts)


def measure_small_forums() -> None:
    ratios = []
    for public_forum in SMALL_FORUMS:
        report = evaluate_forum(public_forum)
        print_comparison(public_forum.name, report)
        ratios.append(compute_mrr_ratio(report))
    print(f"Mean ratio on the small dumps: {mean(ratios):.2f}")


def measure_large_forums() -> None:
    for public_forum in LARGE_FORUMS:
        report = evaluate_forum(public_forum)
        print_comparison(public_forum.name, report)
        print_calibration(report)
    for public_forum in FROZEN_FORUMS:
        label = f"{public_forum.name}, frozen, {FROZEN_CANDIDATE_COUNT} candidates"
        print_comparison(label, evaluate_forum(public_forum, "frozen"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="evaluate only the small dumps")
    options = parser.parse_args()
    print_header(*COLUMN_NAMES)
    measure_small_forums()
    if not options.small:
        measure_large_forums()


if __name__ == "__main__":
    main()
