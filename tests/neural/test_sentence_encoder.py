"""ONNX encoders give the same embeddings as sentence-transformers."""

import shutil

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from transformers import AutoModel

from tests.support import synthetic_forum
from tests.support.tiny_bert import save_tiny_bert
from threadwise.errors import InputError
from threadwise.neural.export import export_onnx
from threadwise.neural.sentence_encoder import export_encoder
from threadwise.text.encoder import Encoder
from threadwise.text.pooling import POOLING_MODES

pytestmark = pytest.mark.slow

DIMENSION = 32
TEXTS = ["loaf", " ".join(synthetic_forum.VOCABULARY_BY_EXPERT.values())]
PROMPT_OPTIONS = {"prompts": {"query": "boat sail "}, "default_prompt_name": "query"}
INT8_TOLERANCE = 0.03


class TokenEmbedder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, position_ids):
        mask = torch.ones_like(input_ids)
        return self.model(
            input_ids, attention_mask=mask, position_ids=position_ids
        ).last_hidden_state


@pytest.fixture(scope="module")
def bert_directory(tmp_path_factory):
    return save_tiny_bert(
        tmp_path_factory.mktemp("bert"), synthetic_forum.VOCABULARY_BY_EXPERT.values()
    )


@pytest.fixture(scope="module")
def token_graph_path(bert_directory, tmp_path_factory):
    """The transformer alone in ONNX format, as hub repositories publish it."""
    path = tmp_path_factory.mktemp("graph") / "model.onnx"
    example = (torch.arange(5)[None], {1: "tokens"})
    embedder = TokenEmbedder(AutoModel.from_pretrained(bert_directory))
    export_onnx(
        embedder, path, {"input_ids": example, "position_ids": (example[0].clone(), example[1])}
    )
    return path


def save_model(directory, modules, **options):
    model = SentenceTransformer(modules=modules, device="cpu", **options)
    model.save(str(directory), create_model_card=False)
    return model


def assert_same_embeddings(name, model, tolerance):
    expected = model.encode(TEXTS, normalize_embeddings=True)
    assert Encoder.load(str(name)).encode(TEXTS) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("pooling", [*POOLING_MODES, ("mean_sqrt_len_tokens", "cls")])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_declared_pooling_and_prompt_match_original(
    bert_directory, token_graph_path, tmp_path, pooling, include_prompt
):
    modules = [Transformer(str(bert_directory)), Pooling(DIMENSION, pooling, include_prompt)]
    model = save_model(tmp_path, modules, **PROMPT_OPTIONS)
    shutil.copy(token_graph_path, tmp_path)
    assert_same_embeddings(tmp_path, model, tolerance=1e-5)


def test_declared_limits_match_original(bert_directory, token_graph_path, tmp_path):
    modules = [Transformer(str(bert_directory), max_seq_length=6), Pooling(DIMENSION)]
    model = save_model(tmp_path, modules, truncate_dim=8)
    shutil.copy(token_graph_path, tmp_path)
    assert_same_embeddings(tmp_path, model, tolerance=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "cls", "max"])
def test_export_preserves_pooling_and_projection(bert_directory, tmp_path, pooling):
    modules = [Transformer(str(bert_directory)), Pooling(DIMENSION, pooling), Dense(DIMENSION, 8)]
    model = save_model(tmp_path / "original", modules)
    assert export_encoder(str(tmp_path / "original"), tmp_path / "exported") > 0.99
    assert_same_embeddings(tmp_path / "exported", model, INT8_TOLERANCE)


def test_export_preserves_prompt_and_limits(bert_directory, tmp_path):
    transformer = Transformer(str(bert_directory), max_seq_length=8)
    modules = [transformer, Pooling(DIMENSION, include_prompt=False)]
    model = save_model(tmp_path / "original", modules, truncate_dim=16, **PROMPT_OPTIONS)
    export_encoder(str(tmp_path / "original"), tmp_path / "exported")
    assert_same_embeddings(tmp_path / "exported", model, INT8_TOLERANCE)


def test_export_applies_options_in_name(bert_directory, tmp_path):
    modules = [Transformer(str(bert_directory)), Pooling(DIMENSION, "max")]
    model = SentenceTransformer(modules=modules, device="cpu", **PROMPT_OPTIONS)
    export_encoder(f"{bert_directory}#pooling=max#prompt=boat sail ", tmp_path / "exported")
    assert_same_embeddings(tmp_path / "exported", model, INT8_TOLERANCE)


def test_forum_trains_with_exported_encoder(bert_directory, scored_forum, tmp_path):
    directory = tmp_path / "exported"
    export_encoder(f"{bert_directory}#pooling=mean", directory)
    assert scored_forum.train(encoder=str(directory))["encoder"] == str(directory)
    assert scored_forum.route("boat sail anchor").experts[0].user == "sailor"


def test_failed_export_leaves_no_files(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="Cannot load the checkpoint"):
        export_encoder(str(tmp_path / "empty"), tmp_path / "out")
    with pytest.raises(InputError, match="already exists"):
        export_encoder("any", tmp_path / "empty")
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


def test_export_refuses_model_without_declared_pooling(bert_directory, tmp_path):
    with pytest.raises(InputError, match=r"does not declare its pooling.*#pooling=mean"):
        export_encoder(str(bert_directory), tmp_path / "exported")
    assert not (tmp_path / "exported").exists()
