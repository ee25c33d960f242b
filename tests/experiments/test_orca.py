"""AUTOHOME-ORCA and its comparison systems, with a tiny BERT on synthetic labels."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support.tiny_bert import save_tiny_bert
from threadwise import Answer, Forum, Thread, ThreadwiseError
from threadwise.checking.folds import split_folds
from threadwise.checking.results import ANSWER_LABELS, QUESTION_LABELS
from threadwise.checking.tasks import Post, Task
from threadwise.experiments.orca.answers import (
    apply_class_prior,
    compute_vote_fractions,
    select_checkpoints,
)
from threadwise.experiments.orca.checkpoints import ModelCheckpoint
from threadwise.experiments.orca.comparison import read_pretraining_corpus
from threadwise.experiments.orca.inputs import DEFAULT_FIELDS, build_answer_input
from threadwise.experiments.orca.settings import OrcaSettings, resolve_orca_settings
from threadwise.experiments.orca.trainer import OrcaTrainer
from threadwise.progress import ignore_progress

pytestmark = pytest.mark.slow

# One keyword per label, in the task's label order.
QUESTION_KEYWORDS = ["when", "best", "hello"]
ANSWER_KEYWORDS = ["indeed", "never", "haha"]
TINY_SETTINGS = {
    "preset": "cpu",
    "frozen_layers": 0,
    "pretraining_steps": 3,
    "head_rate": 1e-2,
    "question_epochs": 8,
    "question_batch": 4,
    "question_rate": 3e-3,
    "answer_epochs": 6,
    "answer_batch": 6,
    "answer_rate": 3e-3,
    "answer_folds": 2,
}


def write_labelled_threads(path, thread_ids):
    """Write threads in which a keyword determines the label of each post."""
    with path.open("w") as file:
        for thread_id in thread_ids:
            label_index = thread_id % len(QUESTION_LABELS)
            keyword = QUESTION_KEYWORDS[label_index]
            answers = [
                {
                    "id": f"{thread_id}-{index}",
                    "body": f"{word} {word}",
                    "label": ANSWER_LABELS[index],
                }
                for index, word in enumerate(ANSWER_KEYWORDS)
            ]
            thread = {
                "id": thread_id,
                "title": f"{keyword} {keyword}",
                "body": f"{keyword} {thread_id}",
                "label": QUESTION_LABELS[label_index],
                "answers": answers,
            }
            print(json.dumps(thread), file=file)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Contains `train.jsonl`, `dev.jsonl` and the checkpoint `bert`."""
    path = tmp_path_factory.mktemp("orca")
    write_labelled_threads(path / "train.jsonl", range(24))
    write_labelled_threads(path / "dev.jsonl", range(24, 30))
    save_tiny_bert(path / "bert", QUESTION_KEYWORDS + ANSWER_KEYWORDS)
    return path


def run_orca(directory, task, systems, progress=ignore_progress, **overrides):
    """Train `systems`, and return their scores on the dev split by system name."""
    scores_by_split = Forum(directory / "forum").experiments.run_orca(
        task,
        directory / "train.jsonl",
        {"dev": directory / "dev.jsonl"},
        directory / "out",
        systems=systems,
        settings=TINY_SETTINGS | {"checkpoint": str(directory / "bert")} | overrides,
        progress=progress,
    )
    return scores_by_split["dev"]


@pytest.mark.parametrize("task", Task)
def test_all_systems_learn_labels_and_second_run_reuses_networks(directory, task):
    scores = run_orca(directory, task, ["all"])
    assert scores["constant"].accuracy.value == pytest.approx(1 / 3)
    inaccurate_systems = {name for name in scores if scores[name].accuracy.value < 0.8}
    assert inaccurate_systems == {"constant"}

    predictions_path = directory / "out" / "predictions" / f"{task}-orca-dev.jsonl"
    assert (
        Forum().experiments.score_predictions(predictions_path, directory / "dev.jsonl")
        == scores["orca"]
    )

    stages = set()
    cached_scores = run_orca(directory, task, ["orca"], lambda stage, *_: stages.add(stage))
    assert cached_scores["orca"] == scores["orca"]
    assert stages == {"Predicting dev with orca"}


@pytest.mark.parametrize("head_type", ["cls", "avg", "lstm", "cnn"])
def test_logits_ignore_padding_and_only_cls_and_avg_finetune_encoder(directory, head_type):
    settings = OrcaSettings(checkpoint=str(directory / "bert"))
    trainer = OrcaTrainer(directory, settings, corpus=[], usernames_by_id={})
    config = trainer.create_config(
        head_type, epoch_count=1, batch_size=1, learning_rate=1, domain_pretraining=False
    )
    network, tokenizer = config.build_network()
    network.eval()
    long_example = config.tokenize_example(tokenizer, ("when best hello " * 9,))
    short_example = config.tokenize_example(tokenizer, ("when",))
    padded_logits = network.compute_logits([long_example, short_example])[1]
    unpadded_logits = network.compute_logits([short_example])[0]
    assert torch.allclose(padded_logits, unpadded_logits, atol=1e-5)

    trainable = {parameter for parameter in network.parameters() if parameter.requires_grad}
    trainable_encoder_parameters = trainable - set(network.head.parameters())
    assert bool(trainable_encoder_parameters) == (head_type in ("cls", "avg"))


def test_answer_input_joins_fields_and_removes_urls():
    thread = Thread(
        title="Visa", category="Permits", body="See http://x.example/a  how?", author="1"
    )
    post = Post(thread, Answer(body="Online."))
    assert build_answer_input(post, DEFAULT_FIELDS, {}) == ("Visa ~ Permits ~ See how?", "Online.")
    question_text, _ = build_answer_input(post, ["username"], {"1": "ann"})
    assert question_text == "ann ~ anonymous ~ See how?"


def test_class_prior_applies_only_without_majority():
    predicted_labels = [[0, 0], [0, 0], [0, 1], [2, 2], [2, 2]]  # (checkpoints, posts)
    vote_fractions = compute_vote_fractions(np.eye(3)[predicted_labels])
    assert vote_fractions.argmax(axis=1).tolist() == [0, 0]
    weighted_fractions = apply_class_prior(vote_fractions, train_labels=[0, 1, 2, 2, 2])
    assert weighted_fractions.argmax(axis=1).tolist() == [0, 2]


def test_select_checkpoints_applies_threshold_and_keeps_at_least_one():
    low, medium, high = (ModelCheckpoint(None, Path(), accuracy) for accuracy in (0.3, 0.5, 0.6))
    assert select_checkpoints([low, medium, high], min_accuracy=0.5) == [medium, high]
    assert select_checkpoints([low, medium], min_accuracy=0.9) == [medium]


def test_folds_do_not_split_threads():
    threads = [Thread(id=str(index), answers=[Answer(), Answer()]) for index in range(10)]
    posts = Task.ANSWERS.list_posts(threads)
    for train_indices, validation_indices in split_folds(posts, 5):
        train_thread_ids = {posts[index].thread.id for index in train_indices}
        validation_thread_ids = {posts[index].thread.id for index in validation_indices}
        assert train_thread_ids.isdisjoint(validation_thread_ids)


def test_pretraining_corpus_excludes_evaluation_threads(directory):
    evaluation_thread = Thread(id="copy", title="When, when", body="when 0!")
    texts = read_pretraining_corpus(directory / "train.jsonl", [evaluation_thread])
    assert "when when when 0" not in texts
    assert "when when when 3" in texts


def test_paper_preset_has_published_hyperparameters():
    settings = resolve_orca_settings({"preset": "paper"})
    assert settings.checkpoint == "google-bert/bert-base-cased"
    assert settings.pretraining_steps == 100_000
    assert settings.estimators == 10
    assert settings.max_tokens == 150
    assert settings.answer_batch == 4
    assert settings.answer_rate == 3e-5
    assert settings.head_rate == 1e-3


@pytest.mark.parametrize(
    ("systems", "overrides", "expected_message"),
    [
        (["lstm"], {}, "no system 'lstm'"),
        (["orca"], {"kept": "0"}, "kept"),
        (["orca"], {"epochs": 1}, "no setting"),
    ],
)
def test_invalid_system_or_setting_is_rejected(directory, systems, overrides, expected_message):
    with pytest.raises(ThreadwiseError, match=expected_message):
        run_orca(directory, "questions", systems, **overrides)
