"""Training classifiers on a user's labels."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from tests.support.checking import build_answer, build_thread
from threadwise import ThreadwiseError
from threadwise.checking.classifier import BUNDLED_MODEL_DIRECTORY, LinearClassifier
from threadwise.checking.fitting import fit_classifier, fit_veracity
from threadwise.checking.tasks import Task
from threadwise.text.encoder import DEFAULT_ENCODER

PRODUCTS = [
    f"{adjective} {noun}"
    for adjective, noun in product(
        ("small", "large", "cheap"), ("tent", "stove", "pack", "lamp", "mat")
    )
]
# Field 6 of an ONNX ModelProto (doc_string), which changes the file's digest but not its outputs.
ONNX_DOC_STRING_FIELD = b"\x32\x01x"


@pytest.fixture
def label_path(write_label_table):
    """Labels for a forum where "Which ... is best?" is factual, unlike in the bundled model."""
    factual_rows = [f"Which {name} is best?,factual\n" for name in PRODUCTS]
    socializing_rows = [f"Look at my new {name}!,socializing\n" for name in PRODUCTS]
    return write_label_table("title,label\n" + "".join(factual_rows + socializing_rows))


@pytest.fixture
def encoder_directory(forum, tmp_path):
    """A local copy of the default encoder."""
    forum.encoders.load_encoder()  # downloads it if necessary
    repository, _, revision = DEFAULT_ENCODER.partition("@")
    tokenizer_path = Path(try_to_load_from_cache(repository, "tokenizer.json", revision=revision))
    return shutil.copytree(tokenizer_path.parent, tmp_path / "encoder")


@pytest.mark.slow
def test_learn_improves_on_the_bundled_classifier_and_unlearn_restores_it(forum, label_path):
    result = forum.classifier_training.train_classifiers(label_path)["questions"]
    assert result.saved
    assert result.learned.accuracy.value > 0.9 > result.shipped.accuracy.value
    assert forum.classify("Which warm jacket is best?").label == "factual"
    assert forum.classify("Should I quit my job? Any advice?").label == "opinion"

    forum.classifier_training.delete_classifiers()
    assert forum.classify("Which warm jacket is best?").label == "opinion"


@pytest.mark.slow
def test_worse_classifier_is_saved_only_with_force(forum, label_path, monkeypatch):
    def fit_swapped_targets(prior, features, targets, sample_weights):
        return fit_classifier(prior, features, np.flip(targets, axis=1), sample_weights)

    monkeypatch.setattr("threadwise.checking.training.fit_classifier", fit_swapped_targets)
    bundled_classifier = LinearClassifier.load(BUNDLED_MODEL_DIRECTORY / Task.QUESTIONS)

    assert not forum.classifier_training.train_classifiers(label_path)["questions"].saved
    assert (
        forum.classifiers.load_classifier(Task.QUESTIONS).fingerprint
        == bundled_classifier.fingerprint
    )
    assert forum.classifier_training.train_classifiers(label_path, force=True)["questions"].saved


def test_true_and_false_labels_update_veracity_but_not_claim_detection(forum, write_json_lines):
    threads = [
        build_thread(
            str(index),
            f"What does the {name} weigh?",
            build_answer("ann", f"The {name} weighs 2 kg.", label="true"),
            build_answer("cat", f"The {name} weighs 2 kg.", label="true"),
            build_answer("bob", f"The {name} weighs 9 kg.", label="false"),
        )
        for index, name in enumerate(PRODUCTS[:10])
    ]
    forum.import_(write_json_lines(*threads))
    initial_probabilities = forum.check("0")[0].probabilities

    assert forum.classifier_training.train_classifiers(force=True)["answers"].labels == 30

    trained_probabilities = forum.check("0")[0].probabilities
    assert trained_probabilities["true"] > initial_probabilities["true"] + 0.1
    assert trained_probabilities["nonfactual"] == initial_probabilities["nonfactual"]


def test_veracity_slope_is_never_negative():
    prior = LinearClassifier.load(BUNDLED_MODEL_DIRECTORY / Task.ANSWERS)
    classifier = fit_veracity(prior, conflict_scores=[0.0, 0.9] * 50, is_false=[True, False] * 50)
    _, slope = classifier.veracity_weights
    assert slope == 0


def test_local_copy_of_the_encoder_gives_the_same_result(forum, encoder_directory):
    expected = forum.classify("Where is it?")
    assert forum.classify("Where is it?", encoder=str(encoder_directory)) == expected


def test_classifier_for_another_encoder_supports_other_languages(
    forum, encoder_directory, write_label_table
):
    with (encoder_directory / "onnx" / "model_quantized.onnx").open("ab") as model_file:
        model_file.write(ONNX_DOC_STRING_FIELD)
    pooling_directory = encoder_directory / "1_Pooling"
    pooling_directory.mkdir(exist_ok=True)
    (pooling_directory / "config.json").write_text('{"pooling_mode": "mean"}')
    rows = ["title,label"]
    for number in range(6):
        rows.append(f"Où est la gare numéro {number} ?,factual")
        rows.append(f"Bonjour à tous les {number} amis de la ville,socializing")
    path = write_label_table("\n".join(rows) + "\n")

    assert forum.classifier_training.train_classifiers(path, encoder=str(encoder_directory))[
        "questions"
    ].saved
    assert forum.classify("Où est la gare du nord ?").label == "factual"


def test_learn_requires_two_different_labels(forum, write_label_table):
    path = write_label_table("title,label\n" + "Why?,factual\n" * 20)
    with pytest.raises(ThreadwiseError, match="two different labels"):
        forum.classifier_training.train_classifiers(path)
    assert not forum.path.exists()


@pytest.mark.slow
def test_learn_command_saves_the_classifier_that_classify_uses(run_command, label_path):
    assert json.loads(run_command("learn", label_path, "--json"))["questions"]["saved"]
    assert run_command("classify", "Which warm jacket is best?").startswith("factual")
