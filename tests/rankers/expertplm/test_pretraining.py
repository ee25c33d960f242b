"""ExpertPLM's pre-training tasks, and the checkpoints that pre-training writes."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from tests.support import synthetic_forum
from tests.support.expertplm import (
    build_training_context,
    format_set_options,
    generate_scored_threads,
)
from threadwise.errors import InputError
from threadwise.neural.training import Schedule, train
from threadwise.rankers.expertplm.settings import resolve_expertplm_settings
from threadwise.rankers.expertplm.training.encoder import VOTE_EMBEDDINGS_FILENAME, VoteEncoder
from threadwise.rankers.expertplm.training.pretraining import PretrainingKey
from threadwise.rankers.expertplm.training.pretraining_tasks import PretrainingModel, build_examples
from threadwise.timestamps import DAY_SECONDS

pytestmark = pytest.mark.slow


def create_model_and_examples(forum, settings):
    model = PretrainingModel(resolve_expertplm_settings(settings))
    return model, build_examples(build_training_context(forum), model.encoder)


def test_each_used_vote_level_has_gradient(scored_forum, build_settings):
    model, examples = create_model_and_examples(scored_forum, build_settings())
    torch.manual_seed(0)
    model(examples).backward()
    used_levels = {level for example in examples for level in example.sequence.vote_levels} - {0}
    assert len(used_levels) > 2
    has_gradient = model.encoder.vote_embeddings.weight.grad.any(dim=1)
    assert set(has_gradient.nonzero().flatten().tolist()) == used_levels


def test_reputation_is_predicted_at_masked_first_position(scored_forum, build_settings):
    model, examples = create_model_and_examples(scored_forum, build_settings())
    assert {0, 11} < {example.reputation_level for example in examples}
    train(model, lambda step: examples, Schedule(steps=30, rate=0.02))

    encoder = model.encoder
    correct_count = 0
    for example in examples:
        token_ids = torch.tensor([example.sequence.token_ids])
        token_ids[0, 0] = encoder.tokenizer.mask_token_id
        embeddings = encoder.embed_tokens(token_ids, torch.tensor([example.sequence.vote_levels]))
        predicted_id = encoder.transformer(inputs_embeds=embeddings).logits[0, 0].argmax()
        correct_count += predicted_id == model.reputation_token_ids[example.reputation_level]
    assert correct_count / len(examples) > 0.9


@pytest.mark.parametrize(
    ("overrides", "expected_signals"),
    [
        ({}, {"histories", "votes", "reputation"}),
        ({"reputation": False}, {"histories", "votes"}),
        ({"reputation": False, "votes": "none"}, {"histories"}),
        ({"lines": "titles"}, set()),
    ],
)
def test_ablation_removes_its_signal(scored_forum, build_settings, overrides, expected_signals):
    model, examples = create_model_and_examples(scored_forum, build_settings(**overrides))
    separator_id = model.encoder.tokenizer.convert_tokens_to_ids("[HSEP]")
    signals = {
        "histories": any(separator_id in example.sequence.token_ids for example in examples),
        "votes": any(any(example.sequence.vote_levels) for example in examples),
        "reputation": any(example.reputation_level is not None for example in examples),
    }
    assert {name for name, is_present in signals.items() if is_present} == expected_signals


def test_examples_ignore_data_after_cutoff(scored_forum, build_settings, tmp_path):
    encoder = PretrainingModel(resolve_expertplm_settings(build_settings())).encoder

    def build_sorted_examples(forum):
        cutoff_time = synthetic_forum.START_TIME + 60 * DAY_SECONDS
        training = replace(build_training_context(forum), until=cutoff_time)
        return sorted(build_examples(training, encoder))

    with synthetic_forum.create_forum(tmp_path / "prefix", generate_scored_threads(60)) as forum:
        assert build_sorted_examples(scored_forum) == build_sorted_examples(forum)


@pytest.mark.parametrize("interest", [False, True])
def test_pooling_changes_cache_key_only_with_interest_task(scored_forum, interest):
    contexts = [build_training_context(scored_forum)]
    keys = []
    for pooling in ("first", "mean"):
        settings = resolve_expertplm_settings({"interest": interest, "pooling": pooling})
        keys.append(PretrainingKey.from_contexts(contexts, settings))
    assert (keys[0] != keys[1]) == interest


def test_checkpoint_from_several_forums_transfers(scored_forum, build_settings, tmp_path, cli):
    settings = build_settings(pretrain_steps=4, pretrain_rate=0.01)
    unscored_threads = synthetic_forum.generate_threads(60, accepted=False, seed=1)
    synthetic_forum.create_forum(tmp_path / "unscored", unscored_threads).close()
    options = ["--forum=forum", "--forum=unscored", "--json", *format_set_options(settings)]
    manifest = json.loads(cli("pretrain", "checkpoint", *options).stdout)
    single_forum_manifest = scored_forum.experiments.pretrain_expertplm(
        tmp_path / "single", settings=build_settings(pretrain_steps=1)
    )
    assert manifest["lines"] > single_forum_manifest["lines"]
    assert manifest["last_loss"] < manifest["first_loss"]

    checkpoint_directory = tmp_path / "checkpoint"
    vote_weights = load_file(checkpoint_directory / VOTE_EMBEDDINGS_FILENAME)["weight"]
    encoder = VoteEncoder(checkpoint_directory, resolve_expertplm_settings(settings))
    assert vote_weights.any()
    assert torch.equal(encoder.vote_embeddings.weight, vote_weights)

    # The shift distinguishes these answers from those that the checkpoint has seen.
    threads = synthetic_forum.generate_threads(80, seed=2)
    for thread in threads:
        for post in [thread, *thread.answers]:
            post.created += 1
    with synthetic_forum.create_forum(tmp_path / "target", threads) as forum:
        transfer_settings = build_settings(checkpoint=checkpoint_directory)
        forum.train("expertplm", encoder="none", settings=transfer_settings)
        suggestions = forum.route("boat sail anchor", tags=["boat"], ranker="expertplm")
    assert suggestions.experts[0].user == "sailor"


def test_checkpoint_with_validation_answers_is_rejected(scored_forum, build_settings, tmp_path):
    checkpoint_directory = tmp_path / "checkpoint"
    scored_forum.experiments.pretrain_expertplm(
        checkpoint_directory, until="2030-01-01", settings=build_settings(pretrain_steps=1)
    )
    settings = build_settings(checkpoint=checkpoint_directory)
    with pytest.raises(InputError, match="Pre-train again with --until 2024-05-24"):
        scored_forum.train("expertplm", encoder="none", settings=settings)


def test_insufficient_data_is_rejected(scored_forum, build_settings, tmp_path):
    with pytest.raises(InputError, match="Pre-training needs at least"):
        scored_forum.experiments.pretrain_expertplm(
            tmp_path / "checkpoint", until="2020-01-01", settings=build_settings()
        )
    assert not (tmp_path / "checkpoint").exists()


def test_existing_output_directory_is_rejected(scored_forum, tmp_path):
    with pytest.raises(InputError, match="already exists"):
        scored_forum.experiments.pretrain_expertplm(tmp_path)
