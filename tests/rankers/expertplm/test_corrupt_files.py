"""Corruption that ONNX Runtime, safetensors and transformers would load without an error."""

import pytest

from tests.support import corruption
from tests.support.expertplm import build_training_context
from threadwise import Forum
from threadwise.artifacts import read_manifest
from threadwise.errors import CorruptModelError
from threadwise.rankers.expertplm.settings import resolve_expertplm_settings
from threadwise.rankers.expertplm.training.pretraining import pretrain_with_cache

pytestmark = pytest.mark.slow


def route_after_reopening(forum_directory):
    with Forum(forum_directory) as forum:
        return forum.route("boat sail anchor", tags=["boat"], ranker="expertplm").experts


def test_corrupt_expertplm_files_never_change_scores(trained_forum):
    expected_experts = route_after_reopening(trained_forum.path)

    (cache_path,) = (trained_forum.directory.cache_directory / "expertplm").glob("*.vectors")
    corruption.flip_middle_bit(cache_path)
    corrupt_content = cache_path.read_bytes()
    assert route_after_reopening(trained_forum.path) == expected_experts
    assert cache_path.read_bytes() != corrupt_content

    model_directory = trained_forum.directory.get_model_registry("expertplm").get_current_version()
    for path in model_directory.iterdir():
        original_content = path.read_bytes()
        corruption.flip_middle_bit(path)
        with pytest.raises(CorruptModelError):
            route_after_reopening(trained_forum.path)
        path.write_bytes(original_content)


def test_corrupt_pretrained_checkpoint_is_rejected(scored_forum, build_settings, tmp_path):
    settings = build_settings(pretrain_steps=1)
    checkpoint_directory = tmp_path / "pretrained"
    scored_forum.experiments.pretrain_expertplm(checkpoint_directory, settings=settings)
    corruption.flip_middle_bit(checkpoint_directory / "model.safetensors")
    settings["checkpoint"] = str(checkpoint_directory)
    with pytest.raises(CorruptModelError, match=r"model\.safetensors"):
        scored_forum.train("expertplm", encoder="none", settings=settings)


def test_corrupt_cached_checkpoint_is_pretrained_again(scored_forum, build_settings, tmp_path):
    settings = resolve_expertplm_settings(build_settings(pretrain_steps=1))
    arguments = (build_training_context(scored_forum), settings, tmp_path / "cache")
    corruption.flip_middle_bit(pretrain_with_cache(*arguments) / "model.safetensors")
    assert read_manifest(pretrain_with_cache(*arguments))["kind"] == "expertplm-pretrained"
