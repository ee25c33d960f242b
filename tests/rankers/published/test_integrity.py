"""Corrupt files of a published baseline are rejected, with or without checksums."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support import corruption
from tests.support.published_baselines import fit_baseline
from threadwise.errors import CorruptModelError
from threadwise.evaluation import splits
from threadwise.routing.calibrated_ranker import CalibratedRanker
from threadwise.routing.ranker import PUBLISHED, get_ranker_class

pytestmark = pytest.mark.slow

# These models have no checksums.
RELEASED_MODELS_DIRECTORY = Path(__file__).parents[2] / "fixtures/release_0_1_0/forum/models"
ARRAYS_FILENAME = "arrays.safetensors"


def copy_released_model(ranker_name, tmp_path):
    return shutil.copytree(RELEASED_MODELS_DIRECTORY / ranker_name / "1", tmp_path / "model")


@pytest.fixture(scope="module")
def cntn_model(long_tail_history):
    return CalibratedRanker("cntn", fit_baseline("cntn", long_tail_history))


@pytest.mark.parametrize("filename", ["settings.json", "tokenizer.json", ARRAYS_FILENAME])
@pytest.mark.parametrize("has_checksums", [True, False])
def test_unparsable_file_is_rejected(filename, has_checksums, cntn_model, tmp_path):
    if has_checksums:
        directory = tmp_path
        cntn_model.save(directory)
    else:
        directory = copy_released_model("cntn", tmp_path)
    (directory / filename).write_text("{")
    with pytest.raises(CorruptModelError, match="Train it again"):
        CalibratedRanker.load(directory)


@pytest.mark.parametrize("ranker_name", PUBLISHED)
def test_zeroed_end_of_file_is_rejected(ranker_name, tmp_path):
    directory = copy_released_model(ranker_name, tmp_path)
    corruption.zero_last_quarter(directory / ARRAYS_FILENAME)
    with pytest.raises(CorruptModelError, match="partly zeroed"):
        CalibratedRanker.load(directory)


@pytest.mark.parametrize(
    ("ranker_name", "array_name", "index", "value"),
    [
        ("doc2vec", "weights", np.s_[100:116], 0),
        ("doc2vec", "noise", np.s_[100:116], 0),
        ("doc2vec", "kept", np.s_[100:116], 0),
        ("useremb", "words", np.s_[100, 4:], 0),
        ("useremb", "nodes", np.s_[5:7], 0),
        ("cntn", "network.words.weight", np.s_[100], 0),
        ("tcqr", "network.mix", 0, np.nan),
    ],
)
def test_corrupt_array_is_rejected(ranker_name, array_name, index, value, tmp_path):
    directory = copy_released_model(ranker_name, tmp_path)
    arrays = load_file(directory / ARRAYS_FILENAME)
    arrays[array_name][index] = value
    save_file(arrays, directory / ARRAYS_FILENAME)
    with pytest.raises(CorruptModelError, match=array_name):
        CalibratedRanker.load(directory)


@pytest.mark.parametrize(
    ("ranker_name", "array_name"), [("doc2vec", "weights"), ("useremb", "words")]
)
def test_zero_rows_of_untrained_tokens_are_accepted(
    ranker_name, array_name, long_tail_history, tmp_path
):
    ranker = get_ranker_class(ranker_name)({"epochs": "1"})
    ranker.fit(splits.build_training_context(long_tail_history))
    ranker.save(tmp_path)
    embeddings = type(ranker).load(tmp_path).arrays[array_name]
    assert (embeddings == 0).all(axis=1).sum() > 1
