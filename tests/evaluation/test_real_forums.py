"""Evaluation on public forums."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic_forum import create_forum
from threadwise.evaluation import plots, ranking_metrics, writers
from threadwise.evaluation.replay import RUN_DEPTH

pytestmark = pytest.mark.slow

RANX_METRICS = ["mrr", "hit_rate@1", "hit_rate@3", "hit_rate@10", "ndcg@20"]


@pytest.fixture(scope="module")
def travel_report(data, tmp_path_factory):
    with create_forum(tmp_path_factory.mktemp("travel")) as forum:
        forum.import_(data / "stackexchange" / "travel-2012-11")
        yield forum.evaluate(test_share=0.3)


def test_default_ranker_outperforms_every_baseline(travel_report):
    runs = travel_report.runs
    assert runs["default"].mrr > runs[travel_report.best_baseline].mrr
    assert len(travel_report.baseline_names) == 6


def test_probabilities_are_calibrated(travel_report):
    bins = travel_report.metrics_by_ranker["default"].calibration
    expected_hit_count = sum(each.predicted * each.suggestions for each in bins)
    observed_hit_count = sum(each.observed * each.suggestions for each in bins)
    standard_deviation = math.sqrt(expected_hit_count)  # Of a Poisson count.
    assert abs(observed_hit_count - expected_hit_count) < 3 * standard_deviation


def test_metrics_match_ranx(travel_report, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Compilation takes longer than the evaluation.
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    import ranx

    writers.write_trec(travel_report, tmp_path)
    qrels = ranx.Qrels.from_file(str(tmp_path / "qrels.txt"), kind="trec")
    for name, run in travel_report.runs.items():
        ranx_run = ranx.Run.from_file(str(tmp_path / f"{name}.run"), kind="trec")
        expected_metrics = ranx.evaluate(qrels, ranx_run, RANX_METRICS)
        ranks = np.array(run.ranks)
        ranks[ranks > RUN_DEPTH] = np.inf  # A run file omits lower ranks.
        question_metrics = ranking_metrics.compute_question_metrics(ranks)
        actual_means = [values.mean() for values in question_metrics.values()]
        assert list(expected_metrics.values()) == pytest.approx(actual_means)


def test_ranker_names_are_escaped_in_html_and_svg(travel_report, tmp_path):
    name = "<script>alert(1)</script>"
    report = replace(
        travel_report,
        runs={name: travel_report.runs["default"], **travel_report.runs},
        metrics_by_ranker={name: travel_report.metrics_by_ranker["default"]},
    )
    writers.write_html(report, tmp_path / "report.html")
    assert "<script" not in (tmp_path / "report.html").read_text()
    assert "<script" not in plots.render_line_chart(name, {name: [(0, 1)]}, name, name)


def test_published_split_keeps_its_candidate_lists(data, tmp_path):
    paths = {
        part: data / "history" / f"{part}.jsonl.gz" for part in ("train", "validation", "test")
    }
    with create_forum(tmp_path) as forum:
        forum.import_(*paths.values())
        report = forum.evaluate(
            [],
            protocol="frozen",
            test=paths["test"],
            validation=paths["validation"],
            encoder="none",
        )
        expected_ids = [set(thread.candidates) for thread in forum.read_threads(paths["test"])]
    member_ids = report.history.member_ids
    ranked_ids = [
        {member_ids[member] for member in members} for members in report.runs["bm25"].members
    ]
    assert ranked_ids == expected_ids
