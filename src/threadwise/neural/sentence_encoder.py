"""Exporting a sentence-transformers model to a directory that `--encoder` accepts."""

import json
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling
from transformers.utils.hub import has_file

from threadwise.atomic import write_atomically
from threadwise.errors import InputError
from threadwise.neural.export import export_onnx
from threadwise.neural.pretrained import resolve_checkpoint
from threadwise.text.encoder import Encoder
from threadwise.text.encoder_config import (
    MODEL_CONFIG_FILE,
    TRANSFORMER_CONFIG_FILE,
    format_pooling_advice,
)
from threadwise.text.encoder_files import TOKENIZER_FILE
from threadwise.text.encoder_name import EncoderName

EXAMPLE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SAMPLE_TEXTS = [
    "Which visa do I need for a short stay?",
    "Zug",
    "Comment fusionner deux couches, et pourquoi ?",
]
EXPORTED_PROMPT_NAME = "default"


class _SentenceEmbedder(torch.nn.Module):
    """Maps token ids to a sentence embedding, including the model's pooling and projections."""

    def __init__(self, model: SentenceTransformer, prompt_length: int) -> None:
        super().__init__()
        self.model = model
        self.prompt_length = prompt_length

    def forward(self, token_ids: torch.Tensor) -> torch.Tensor:
        features: dict[str, Any] = {
            "input_ids": token_ids,
            "attention_mask": torch.ones_like(token_ids),
            "prompt_length": self.prompt_length,
        }
        embedding: torch.Tensor = self.model(features)["sentence_embedding"]
        return embedding


def export_encoder(name: str, output_directory: Path) -> float:
    """Write the model `name`, quantized to int8, to the new `output_directory`.

    `name` takes the options of `EncoderName`. Returns the lowest cosine similarity between the
    exported and the original embeddings of `SAMPLE_TEXTS`.
    """
    if output_directory.exists():
        raise InputError(f"{output_directory} already exists. Name a new directory.")
    parsed_name = EncoderName.parse(name)
    model = _load_model(parsed_name)
    prompt = parsed_name.prompt
    if prompt is None:
        prompt = model.prompts.get(model.default_prompt_name or "") or ""

    features = model.preprocess(SAMPLE_TEXTS[:1], prompt=prompt)
    embedder = _SentenceEmbedder(model, int(features.get("prompt_length", 0)))
    example_inputs = {"input_ids": (features["input_ids"], {1: "tokens"})}
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        _save_preprocessing(model, prompt, temporary_directory)
        export_onnx(embedder, temporary_directory / "model.onnx", example_inputs, int8=True)
        exported = Encoder.load(str(temporary_directory))
        exported_ids = exported.tokenizer.encode(prompt + SAMPLE_TEXTS[0]).ids
        if exported_ids != features["input_ids"][0].tolist():
            raise InputError(
                f"Cannot export {name}: it preprocesses text in a way that {TOKENIZER_FILE} "
                "does not reproduce, such as with a chat template."
            )
        expected = model.encode(SAMPLE_TEXTS, prompt=prompt, normalize_embeddings=True)
        similarities = (exported.encode(SAMPLE_TEXTS) * expected).sum(axis=1)
    return float(similarities.min())


def _load_model(name: EncoderName) -> SentenceTransformer:
    with resolve_checkpoint(name.source, "a sentence encoder", EXAMPLE_MODEL) as (source, revision):
        model = SentenceTransformer(source, revision=revision, device="cpu").float()
        if name.pooling is not None:
            _replace_pooling(model, name.pooling.split("+"))
        elif not has_file(source, "modules.json", revision=revision):
            # Without that file, sentence-transformers guesses the pooling.
            advice = format_pooling_advice(name.source)
            raise InputError(f"{name.source} does not declare its pooling. {advice}.")
    return model


def _replace_pooling(model: SentenceTransformer, modes: list[Any]) -> None:
    for module_name, module in model.named_children():
        if isinstance(module, Pooling):
            pooling = Pooling(module.embedding_dimension, modes, module.include_prompt)
            model.add_module(module_name, pooling)
            return
    raise ValueError("it has no pooling module to replace")


def _save_preprocessing(model: SentenceTransformer, prompt: str, directory: Path) -> None:
    """Write the tokenizer, and the declarations that the ONNX graph does not contain."""
    model.tokenizer.backend_tokenizer.save(str(directory / TOKENIZER_FILE))
    model_config = {
        "prompts": {EXPORTED_PROMPT_NAME: prompt},
        "default_prompt_name": EXPORTED_PROMPT_NAME,
        "truncate_dim": model.truncate_dim,
    }
    (directory / MODEL_CONFIG_FILE).write_text(json.dumps(model_config))
    transformer_config = {"max_seq_length": model.max_seq_length}
    (directory / TRANSFORMER_CONFIG_FILE).write_text(json.dumps(transformer_config))
