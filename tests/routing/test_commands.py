"""The `train`, `route` and `evaluate` commands."""

import json
import shutil
import subprocess
import sys

import pytest

from threadwise.sample import SAMPLE_PATH
from threadwise.text.encoder import DEFAULT_ENCODER
from threadwise.text.encoder_files import download_snapshot


@pytest.mark.slow
def test_import_train_route_and_evaluate_the_sample_forum(cli, tmp_path):
    cli("import", SAMPLE_PATH)
    assert json.loads(cli("train", "--json").stdout)["learned"] == "accepted answers"

    output = cli("route", "My disc brakes squeak", "--tag", "brakes", "--top", 2, "--json")
    suggestions = json.loads(output.stdout)
    assert suggestions["experts"][0]["user"] == "marta"
    assert {"user", "name", "probability", "reasons"} <= suggestions["experts"][1].keys()
    assert suggestions["kind"]["label"] in suggestions["kind"]["probabilities"]
    assert "1. kofi" in cli("route", "How long does an e-bike battery last?").stdout

    output = cli(
        "evaluate", "--test-share", 0.3, "--json", "--html", "report.html", "--trec", "runs"
    )
    metrics_by_ranker = json.loads(output.stdout)["rankers"]
    assert metrics_by_ranker["default"]["mrr"] > 2 * metrics_by_ranker["most-answers"]["mrr"]
    assert (tmp_path / "report.html").read_text().count("<svg") >= 2
    assert (tmp_path / "runs" / "default.run").exists()


def test_route_prints_one_line_per_thread_of_a_file(lexical_forum, cli, tmp_path):
    threads = [
        {"id": "1", "title": "anchor and rudder"},
        {"id": "2", "title": "anchor and rudder", "candidates": ["baker", "unknown"]},
        {"id": "3", "title": "anchor and rudder", "created": "2001-01-01T00:00:00Z"},
    ]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, threads)))
    output = cli("route", "--threads", "new.jsonl", "--top", 2, "--json")
    member_ids_by_thread = {
        result["id"]: [expert["user"] for expert in result["experts"]]
        for result in map(json.loads, output.stdout.splitlines())
    }
    assert member_ids_by_thread["1"][0] == "sailor"
    assert member_ids_by_thread["2"] == ["baker", "unknown"]
    assert member_ids_by_thread["3"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["route"], "either a question's title"),
        (["route", "  "], "no text"),
        (["route", "x", "--ranker", "oracle"], "no ranker 'oracle'"),
        (["route", "x", "--forum", "elsewhere"], "no forum in elsewhere"),
        (["train", "--until", "last week"], "not a date"),
        (["train", "--until", "1999-01-01"], "nothing to learn from"),
        (["train", "--set", "depth"], "NAME=VALUE"),
        (["train", "--encoder", "."], "lacks model.onnx"),
        (["evaluate", "--set", "pmef.steps=1"], "pmef, which is not being trained"),
        (["evaluate", "--saved"], "must not have seen"),
        (["evaluate", "--saved", "--encoder", "none"], "needs the encoder"),
        (["evaluate", "--ranker", "bm25", "--set", "k1=9"], "have no settings"),
        (["train", "--encoder", "./missing"], "directory ./missing does not exist"),
    ],
)
def test_invalid_arguments_exit_with_an_error_message(forum, cli, arguments, message):
    assert message in cli(*arguments, status=1).stderr


def test_unknown_asker_prints_a_warning(lexical_forum, cli):
    output = cli("route", "bread", "--asker", "Butcher")
    assert "No member has the id or name Butcher" in output.stderr


@pytest.mark.slow
def test_offline_error_suggests_encoder_options_that_work(cli, cli_process, tmp_path):
    # The hub client reads these variables on import, so the commands need their own process.
    offline_environment = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    cli("import", SAMPLE_PATH)
    message = cli_process("train", status=1, **offline_environment).stderr
    assert "--encoder DIR" in message
    assert "--encoder none" in message
    shutil.copytree(download_snapshot(DEFAULT_ENCODER), tmp_path / "encoder")
    for encoder_name in ("none", "encoder"):
        cli_process("train", "--encoder", encoder_name, **offline_environment)
        assert (
            "1. ines"
            in cli_process("route", "Broken spokes in my wheel", **offline_environment).stdout
        )


@pytest.mark.parametrize(
    ("statement", "forbidden_modules"),
    [
        ("import threadwise.cli", {"numpy", "onnxruntime", "rich"}),
        (
            "from threadwise import Forum; Forum(sys.argv[1]).route('bread')",
            {"torch", "scipy", "sklearn", "fastapi"},
        ),
    ],
)
def test_startup_imports_no_heavy_library(forum, statement, forbidden_modules):
    script = f"import sys; {statement}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, forum.path], text=True)
    assert not forbidden_modules & set(output.split())


def test_output_is_utf8_in_an_ascii_locale(lexical_forum, cli_process):
    assert "“" in cli_process("route", "sourdough loaf", PYTHONIOENCODING="ascii").stdout
