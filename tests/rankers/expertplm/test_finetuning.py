"""Fine-tuning and exporting ExpertPLM, alone and in the ensemble."""

import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch
from transformers import AutoConfig, AutoModelForMaskedLM

from tests.support import synthetic_forum
from tests.support.expertplm import (
    build_training_context,
    format_set_options,
    route_topic_questions,
)
from threadwise.errors import InputError
from threadwise.rankers.expertplm import ExpertPLM
from threadwise.rankers.expertplm.onnx_model import EXPERT_ENCODER_FILENAME
from threadwise.rankers.expertplm.settings import resolve_expertplm_settings
from threadwise.rankers.expertplm.training.export import export_model
from threadwise.rankers.expertplm.training.network import TwoTowerModel
from threadwise.rankers.expertplm.training.sampling import BatchSampler

pytestmark = pytest.mark.slow

EXPERT_IDS = list(synthetic_forum.VOCABULARY_BY_EXPERT)
PAPER_OVERRIDES = {
    "preset": "paper",
    "pretrain_steps": 2,
    "head_steps": 20,
    "steps": 40,
    "rate": 3e-3,
    "head_rate": 1e-2,
}
MAIN_PATH = find_spec("threadwise.__main__").origin
# torchrun, with the slow imports done once before it forks the workers.
TORCHRUN_SCRIPT = """
import gc
gc.disable()
import threadwise.cli
import threadwise.rankers.expertplm.training.finetuning
import transformers.models.bert.modeling_bert
from torch.distributed.run import main
gc.freeze()
main()
"""


def get_validation_losses(manifest):
    return manifest["settings"]["stages"]["Fine-tuning"]["validation_losses"]


def test_paper_preset_ranks_each_topic_expert_first(scored_forum, build_settings):
    scored_forum.train("expertplm", encoder="none", settings=build_settings(**PAPER_OVERRIDES))
    assert route_topic_questions(scored_forum) == EXPERT_IDS
    cache_paths = (scored_forum.directory.cache_directory / "expertplm").iterdir()
    assert [path.suffix for path in cache_paths] == [".vectors"]


@pytest.mark.parametrize("overrides", [{"votes": "member"}, PAPER_OVERRIDES], ids=["cpu", "paper"])
def test_exported_scores_match_torch_scores(scored_forum, build_settings, monkeypatch, overrides):
    # Quantization noise would hide a small mismatch.
    monkeypatch.setattr(
        "threadwise.neural.export.quantize_dynamic",
        lambda float_path, quantized_path, **_: float_path.rename(quantized_path),
    )
    settings = resolve_expertplm_settings(build_settings(**overrides))
    training = build_training_context(scored_forum)
    training = replace(training, validation_targets=training.validation_targets[:1])
    model = TwoTowerModel(settings.checkpoint, settings).eval()
    # These weights start at zero, where they would not affect the scores.
    torch.nn.init.normal_(model.head.output_layer.weight, std=0.1)
    torch.nn.init.normal_(model.expert_tower.encoder.vote_embeddings.weight[1:], std=0.1)
    input_builder = model.expert_tower.encoder.create_input_builder(training)
    batch = BatchSampler(training, input_builder).build_validation_batch()
    (expected_scores,) = model.compute_scores(batch).tolist()

    ranker = ExpertPLM()
    ranker.load_files(export_model(model, input_builder))
    (case,) = training.iterate_validation_cases()
    assert ranker.score(case, case.eligible_members) == pytest.approx(expected_scores, abs=1e-3)


def test_only_expert_tower_has_vote_gradients(scored_forum, build_settings):
    settings = resolve_expertplm_settings(build_settings())
    training = build_training_context(scored_forum)
    model = TwoTowerModel(settings.checkpoint, settings)
    sampler = BatchSampler(training, model.expert_tower.encoder.create_input_builder(training))
    model([sampler.sample_batch(0)]).backward()
    assert model.expert_tower.encoder.vote_embeddings.weight.grad.any()
    assert not model.question_tower.encoder.vote_embeddings.weight.grad.any()
    assert set(model.expert_tower.parameters()).isdisjoint(model.question_tower.parameters())


def test_interrupted_run_resumes_and_keeps_previous_model(
    trained_forum, build_settings, monkeypatch
):
    monkeypatch.setattr("threadwise.neural.training.SECONDS_BETWEEN_CHECKPOINTS", 0)
    settings = build_settings(pretrain_steps=2, steps=5)
    reported_steps = []

    def record_step(stage, completed_count, total_count):
        if stage in ("Pre-training", "Fine-tuning"):
            reported_steps.append((stage, completed_count))

    def interrupt_at_step_3(stage, completed_count, total_count):
        record_step(stage, completed_count, total_count)
        if (stage, completed_count) == ("Fine-tuning", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained_forum.train("expertplm", settings=settings, progress=interrupt_at_step_3)
    assert [step for _, step in reported_steps] == [0, 1, 2, 0, 1, 2, 3]
    assert route_topic_questions(trained_forum) == EXPERT_IDS

    reported_steps.clear()
    trained_forum.train("expertplm", settings=settings, progress=record_step)
    assert reported_steps == [("Fine-tuning", step) for step in (3, 4, 5)]
    versions = trained_forum.directory.get_model_registry("expertplm").list_versions()
    previous_path, resumed_path = (version / EXPERT_ENCODER_FILENAME for version in versions)
    assert previous_path.read_bytes() != resumed_path.read_bytes()


def test_two_processes_match_one_process(scored_forum, build_settings):
    settings = build_settings(rounds=2, steps=6, head_steps=2, pretrain_steps=2, winners=32)
    arguments = ["train", "--ranker=expertplm", "--encoder=none", f"--forum={scored_forum.path}"]
    torchrun_options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    torchrun_options += ["--start-method=fork", "--run-path", MAIN_PATH]
    command = [sys.executable, "-c", TORCHRUN_SCRIPT, *torchrun_options]
    subprocess.run([*command, *arguments, *format_set_options(settings)], check=True)
    distributed_losses = get_validation_losses(
        scored_forum.models.get_current("expertplm").metadata
    )
    assert len(scored_forum.directory.get_model_registry("expertplm").list_versions()) == 1

    expected_losses = get_validation_losses(scored_forum.train("expertplm", settings=settings))
    # Each process draws its own dropout and token masks.
    assert distributed_losses == pytest.approx(expected_losses, abs=0.05)


def test_failed_training_keeps_previous_model(trained_forum, build_settings, tmp_path):
    with pytest.raises(InputError, match="needs at least 20 questions"):
        trained_forum.train("expertplm", until="2024-01-12", settings=build_settings())
    with pytest.raises(InputError, match="Cannot load the checkpoint"):
        trained_forum.train("expertplm", settings={"checkpoint": str(tmp_path / "no" / "model")})
    assert route_topic_questions(trained_forum) == EXPERT_IDS


def test_ensemble_fits_weights_on_validation_questions(scored_forum, build_settings, monkeypatch):
    scored_thread_ids = set()
    score_members = ExpertPLM.score

    def record_thread_id(ranker, case, *arguments):
        scored_thread_ids.add(case.thread.id)
        return score_members(ranker, case, *arguments)

    monkeypatch.setattr(ExpertPLM, "score", record_thread_id)
    manifest = scored_forum.train("default+expertplm", encoder="none", settings=build_settings())
    # The question without an id fills the embedding cache.
    assert scored_thread_ids - {""} == {f"q{day}" for day in range(144, 160)}
    _, expertplm_weight = manifest["settings"]["weights"]
    assert expertplm_weight > 0
    assert route_topic_questions(scored_forum, "default+expertplm") == EXPERT_IDS


@pytest.mark.parametrize("model_type", ["roberta", "distilbert", "mpnet", "albert", "electra"])
def test_other_architectures_train_and_route(scored_forum, build_settings, tmp_path, model_type):
    # The copy supplies the tokenizer.
    checkpoint_directory = shutil.copytree(build_settings()["checkpoint"], tmp_path / model_type)
    config = AutoConfig.for_model(
        model_type,
        vocab_size=120,
        max_position_embeddings=40,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        hidden_dim=64,  # DistilBERT's name for `intermediate_size`.
    )
    torch.manual_seed(0)
    AutoModelForMaskedLM.from_config(config).save_pretrained(checkpoint_directory)
    settings = build_settings(
        checkpoint=checkpoint_directory,
        history="newest",
        tokens=512,
        pretrain_steps=2,
        steps=6,
        frozen=1,
    )
    scored_forum.train("expertplm", encoder="none", settings=settings)
    assert route_topic_questions(scored_forum) == EXPERT_IDS
