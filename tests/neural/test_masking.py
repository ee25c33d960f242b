"""Masked language modelling."""

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from tests.support.tiny_bert import save_tiny_bert
from threadwise.neural.masking import (
    IGNORE_INDEX,
    MaskedLanguageModel,
    compute_mlm_losses,
    mask_tokens,
)
from threadwise.neural.pretrained import load_pretrained
from threadwise.neural.training import Schedule, train

pytestmark = pytest.mark.slow

TEXTS = ["red apples grow slowly", "blue whales swim far"]


@pytest.fixture(scope="module")
def checkpoint_directory(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("bert"), TEXTS)


@pytest.fixture(scope="module")
def tokenizer(checkpoint_directory):
    return AutoTokenizer.from_pretrained(checkpoint_directory)


@pytest.fixture
def model(checkpoint_directory):
    pretrained_model, _ = load_pretrained(checkpoint_directory, AutoModelForMaskedLM)
    return pretrained_model


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("mask_ratio", [0.05, 0.15, 0.35])
def test_masking_selects_requested_ratio_of_non_special_tokens(tokenizer, mask_ratio):
    token_ids = torch.tensor(tokenizer(TEXTS)["input_ids"] * 1000)
    masked_ids, labels = mask_tokens(token_ids, tokenizer, mask_ratio)
    is_selected = labels != IGNORE_INDEX
    assert is_selected[:, 1:-1].float().mean() == pytest.approx(mask_ratio, abs=0.015)
    assert not is_selected[:, [0, -1]].any()
    is_mask_token = masked_ids[is_selected] == tokenizer.mask_token_id
    assert is_mask_token.float().mean() == pytest.approx(0.8, abs=0.05)
    assert torch.equal(masked_ids[~is_selected], token_ids[~is_selected])


def test_mlm_loss_matches_transformers(model, tokenizer):
    token_ids = torch.tensor(tokenizer(TEXTS * 9)["input_ids"])
    masked_ids, labels = mask_tokens(token_ids, tokenizer, 0.3)
    actual = compute_mlm_losses(model, labels, input_ids=masked_ids).mean()
    expected = model(input_ids=masked_ids, labels=labels).loss
    torch.testing.assert_close(actual, expected)


def test_pretraining_reduces_mlm_loss(model, tokenizer):
    sequences = tokenizer(TEXTS * 16)["input_ids"]
    schedule = Schedule(steps=60, rate=0.01)
    losses = train(MaskedLanguageModel(model, tokenizer), lambda step: sequences, schedule).losses
    assert sum(losses[-5:]) < sum(losses[:5]) / 3
