"""Saving and loading classifiers, including damaged files."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from threadwise import ThreadwiseError
from threadwise.artifacts import read_manifest, write_manifest
from threadwise.checking.classifier import BUNDLED_MODEL_DIRECTORY, LinearClassifier
from threadwise.checking.tasks import Task

LOAD_ERROR_PATTERN = "not a readable model"


@pytest.fixture
def model_directory(forum):
    """A copy of the bundled question classifier, saved as the current model of `forum`."""
    directory = forum.path / "models" / "questions" / "1"
    LinearClassifier.load(BUNDLED_MODEL_DIRECTORY / Task.QUESTIONS).save(directory)
    return directory


def replace_tensor(model_directory, name, tensor):
    """Overwrite one saved tensor, or delete it if `tensor` is None."""
    path = model_directory / "head.safetensors"
    tensors = load_file(path)
    if tensor is None:
        del tensors[name]
    else:
        tensors[name] = tensor
    manifest = read_manifest(model_directory)
    save_file(tensors, path)
    write_manifest(model_directory, manifest)  # Valid checksums leave the error to the loader.


def test_load_and_save_preserve_the_tensors_and_the_manifest(model_directory):
    bundled_directory = BUNDLED_MODEL_DIRECTORY / Task.QUESTIONS
    tensors = load_file(model_directory / "head.safetensors")
    assert set(tensors) == {"dense", "wording", "bias", "veracity"}
    np.testing.assert_equal(tensors, load_file(bundled_directory / "head.safetensors"))
    assert read_manifest(model_directory) == read_manifest(bundled_directory)


def test_truncated_weights_file_is_rejected(forum, model_directory):
    (model_directory / "head.safetensors").write_bytes(b"cut")
    with pytest.raises(ThreadwiseError, match=LOAD_ERROR_PATTERN):
        forum.classify("Why?")


@pytest.mark.parametrize(
    ("name", "tensor", "expected_message"),
    [
        ("bias", None, "tensor names are"),
        ("extra", np.zeros(1, np.float32), "tensor names are"),
        ("bias", np.zeros(2, np.float32), "'bias' has shape"),
        ("wording", np.zeros((8, 3), np.float32), "'wording' has shape"),
        ("dense", np.zeros(9, np.float32), "'dense' has shape"),
        ("dense", np.zeros((9, 3), np.float32), "weights for 9 dense features"),
        ("bias", np.zeros(3, np.int32), "'bias' has dtype int32"),
        ("bias", np.full(3, np.nan, np.float32), "'bias' contains NaN"),
    ],
)
def test_invalid_tensor_is_rejected(forum, model_directory, name, tensor, expected_message):
    replace_tensor(model_directory, name, tensor)
    with pytest.raises(ThreadwiseError, match=expected_message):
        forum.classify("Why?")


@pytest.mark.parametrize(
    "overrides",
    [
        {"kind": "default"},
        {"kind": "answers"},
        {"encoder": None},
        {"digest": 7},
        {"english_only": "yes"},
    ],
)
def test_invalid_manifest_is_rejected(forum, model_directory, overrides):
    path = model_directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | overrides))
    with pytest.raises(ThreadwiseError, match=LOAD_ERROR_PATTERN):
        forum.classify("Why?")
