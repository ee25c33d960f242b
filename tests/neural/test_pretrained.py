"""Loading BERT-like checkpoints."""

import pytest

from tests.support.tiny_bert import save_tiny_bert
from threadwise.errors import InputError
from threadwise.neural.pretrained import load_pretrained

pytestmark = pytest.mark.slow


def test_directory_without_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Cannot load the checkpoint"):
        load_pretrained(tmp_path)


def test_directory_without_tokenizer_is_rejected(tmp_path):
    for path in save_tiny_bert(tmp_path).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="Cannot load the checkpoint"):
        load_pretrained(tmp_path)
