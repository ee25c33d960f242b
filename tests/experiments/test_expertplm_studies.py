"""ExpertPLM's studies: their variants, statistics, output and cache of finished runs."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.expertplm import format_set_options
from threadwise.errors import InputError
from threadwise.experiments.expertplm_results import StudyResult, Variant, VariantResult
from threadwise.experiments.expertplm_studies import build_variants
from threadwise.rankers.expertplm import ExpertPLM
from threadwise.rankers.expertplm.settings import ExpertPLMSettings, resolve_expertplm_settings

pytestmark = pytest.mark.slow


def test_study_reports_results_and_reuses_finished_runs(
    scored_forum, build_settings, tmp_path, cli, monkeypatch
):
    settings = build_settings(preset="cpu", pretrain_steps=1, steps=4, evaluations=1)
    ratios = ["0.1", "0.3"]
    options = ["--seeds=2", "--json", *format_set_options(settings)]
    summary = json.loads(cli("study", "mask-ratio", *ratios, *options).stdout)
    assert [row["variant"] for row in summary["rows"]] == ratios
    for row in summary["rows"]:
        assert len(row["mrr_by_seed"]) == 2
        assert row["mrr"] > 0.9
        assert row["shuffled_mrr"] < 0.7
    assert len(ElementTree.parse(tmp_path / "study-mask-ratio.svg").findall(".//{*}circle")) == 2

    monkeypatch.delattr(ExpertPLM, "load_files")  # Makes any further training fail.
    result = scored_forum.experiments.run_study("mask-ratio", ratios, seeds=2, settings=settings)
    assert result.build_summary() == summary


@pytest.mark.parametrize(
    ("study_name", "expected_count"), [("ablations", 5), ("share", 10), ("mask-ratio", 7)]
)
def test_variants_have_distinct_settings(study_name, expected_count):
    distinct_settings = {
        resolve_expertplm_settings(variant.overrides, "paper-tiny")
        for variant in build_variants(study_name)
    }
    assert len(distinct_settings) == expected_count


def test_only_real_difference_is_significant():
    rng = np.random.default_rng(0)
    variant_results = []
    for label, max_rank in {"baseline": 3, "equal": 3, "worse": 7}.items():
        sampled_ranks = rng.integers(1, max_rank + 1, (5, 2, 400)).astype(float)
        ranks, shuffled_ranks = np.unstack(sampled_ranks, axis=1)
        variant = Variant(label, {})
        variant_results.append(VariantResult(variant, ExpertPLMSettings(), ranks, shuffled_ranks))
    result = StudyResult("negatives", variant_results)

    baseline_row, equal_row, worse_row = result.compute_rows()
    assert baseline_row["mrr"] == pytest.approx((1 + 1 / 2 + 1 / 3) / 3, abs=0.02)
    for key in ("p_seeds", "p_questions"):
        assert baseline_row[key] is None
        assert equal_row[key] > 0.05
        assert worse_row[key] < 0.05
    _, table_rows = result.format_table()
    assert table_rows[2][:2] == ["worse", f"{worse_row['mrr']:.3f}"]
    assert len(ElementTree.fromstring(result.render_plot()).findall(".//{*}rect")) == 3


@pytest.mark.parametrize(
    ("study_name", "values", "expected_message"),
    [
        ("weather", [], "Unknown study 'weather'"),
        ("weather", ["1"], "no setting"),
        ("share", ["2"], "share: Input should"),
    ],
)
def test_invalid_study_is_rejected(scored_forum, study_name, values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        scored_forum.experiments.run_study(study_name, values)
