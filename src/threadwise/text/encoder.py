"""Sentence encoders in ONNX format, from the Hugging Face hub or a directory."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers

from threadwise.errors import ThreadwiseError
from threadwise.text.encoder_config import (
    EncoderConfig,
    read_config,
    read_first_position,
    read_legacy_config,
)
from threadwise.text.encoder_files import TOKENIZER_FILE, EncoderFiles
from threadwise.text.encoder_graph import EncoderGraph
from threadwise.text.encoder_name import GRAPH_POOLING, LEGACY_POOLING, EncoderName
from threadwise.text.pooling import pool_tokens

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2@751bff37182d3f1213fa05d7196b954e230abad9"
NO_ENCODER = "none"
MAX_TOKEN_COUNT = 128
# This limit avoids tokenizing text that truncation would discard.
MAX_ENCODED_CHARACTERS = 16 * MAX_TOKEN_COUNT
GPU_BATCH_SIZE = 32
GPU_PADDING_MULTIPLE = 16  # tokens

_DIGEST_LENGTH = 16  # hexadecimal digits
# Digests of the int8 and float32 graphs in the default repository. That repository has no pooling
# file; the model that it mirrors declares mean pooling.
DEFAULT_GRAPH_DIGEST = "afdb6f1a0e45b715"
_MEAN_POOLED_GRAPH_DIGESTS = (DEFAULT_GRAPH_DIGEST, "759c3cd2b7fe7e93")
# Version 0.1.0 hashed only the graph. The default encoder keeps that digest, because the bundled
# classifiers, and those learned from them, record it.
_STABLE_DIGESTS = {"40e59698198dfd12": DEFAULT_GRAPH_DIGEST}

type Embeddings = NDArray[np.float32]


@dataclass(frozen=True)
class Encoder:
    """Maps texts to unit-length embeddings."""

    name: str  # loads exactly this encoder again, and is saved in manifests
    digest: str  # a hash of the graph, weights, tokenizer and config; part of every cache key
    legacy_digest: str | None  # what version 0.1.0 saved, if it computed the same embeddings
    tokenizer: Tokenizer
    graph: EncoderGraph
    config: EncoderConfig
    supports_gpu: bool
    uses_batches: bool
    worker_count: int = os.cpu_count() or 1

    @classmethod
    def load(cls, name: str = DEFAULT_ENCODER) -> Self:
        """Load a directory or `repository[@revision]`, with the options of `EncoderName`."""
        parsed_name = EncoderName.parse(name)
        needs_config = name != DEFAULT_ENCODER and parsed_name.pooling != LEGACY_POOLING
        files = EncoderFiles.locate(parsed_name.source, needs_config=needs_config)
        try:
            return cls._from_files(files, parsed_name)
        except Exception as error:  # onnxruntime and tokenizers have no base class for errors
            raise ThreadwiseError(f"Cannot load the encoder {files.source}: {error}.") from error

    @classmethod
    def _from_files(cls, files: EncoderFiles, name: EncoderName) -> Self:
        file_hashes = files.hash_contents()
        graph_digest = file_hashes[0][:_DIGEST_LENGTH]
        supports_gpu = not files.is_dynamically_quantized()  # CUDA has no kernels for that
        first_position = read_first_position(files.directory)
        graph = EncoderGraph(
            files.graph_path, allow_gpu=supports_gpu, first_position=first_position
        )

        legacy_config = read_legacy_config(files.directory, graph, MAX_TOKEN_COUNT)
        default_pooling = "mean" if graph_digest in _MEAN_POOLED_GRAPH_DIGESTS else None
        if name.pooling == LEGACY_POOLING:
            config = legacy_config
        else:
            config = read_config(files.directory, graph, name, MAX_TOKEN_COUNT, default_pooling)

        # A saved name without options means `legacy_config`: see `resolve_saved_name`.
        is_legacy = config == legacy_config
        resolved_name = replace(name, source=files.source)
        if name.pooling is None and not is_legacy:
            resolved_name = replace(resolved_name, pooling=config.pooling)
        return cls(
            name=str(resolved_name),
            digest=_compute_digest(file_hashes, config, graph),
            legacy_digest=graph_digest if is_legacy else None,
            tokenizer=_load_tokenizer(files, config),
            graph=graph,
            config=config,
            supports_gpu=supports_gpu,
            uses_batches=graph.prefers_batches,
        )

    def matches_digest(self, saved_digest: str) -> bool:
        """Return whether a model that recorded `saved_digest` was trained on these embeddings."""
        if saved_digest == DEFAULT_GRAPH_DIGEST:  # whose pooling and tokenizer are known
            return saved_digest == self.digest
        return saved_digest in (self.digest, self.legacy_digest)

    def encode(self, texts: Sequence[str]) -> Embeddings:
        """Return an array of shape (texts, dimension).

        A text's embedding never depends on the other texts, which may be later posts. So on a CPU
        each text runs separately: an int8 model scales its activations over the whole batch.
        """
        if not texts:
            return np.empty((0, self._dimension), np.float32)
        unique_texts = list(dict.fromkeys(texts))
        if self.uses_batches:
            embeddings = self._encode_batches(unique_texts)
        elif len(unique_texts) == 1 or self.worker_count == 1:
            embeddings = {text: self._encode_text(text) for text in unique_texts}
        else:
            with ThreadPoolExecutor(self.worker_count) as executor:
                results = executor.map(self._encode_text, unique_texts)
                embeddings = dict(zip(unique_texts, results, strict=True))
        return np.stack([embeddings[text] for text in texts])

    @cached_property
    def _dimension(self) -> int:
        return len(self._encode_text(""))

    @cached_property
    def _excluded_token_count(self) -> int:
        """The number of leading tokens that pooling skips: the prompt, without its end token."""
        if self.config.pools_prompt:
            return 0
        encoding = self.tokenizer.encode(self.config.prompt)
        special_token_mask: list[int] = encoding.special_tokens_mask
        return len(special_token_mask) - special_token_mask[-1]

    def _encode_text(self, text: str) -> Embeddings:
        token_ids = np.array([self._tokenize_text(text)], np.int64)
        mask = np.ones_like(token_ids)
        [output] = self.graph.compute_output(self.config.output_name, token_ids, mask)
        return self._pool_output(output, token_ids.size)

    def _encode_batches(self, texts: Sequence[str]) -> dict[str, Embeddings]:
        """Encode `texts` in batches whose shape depends only on each text's own length.

        A GPU selects kernels by shape, so any other batching would let texts affect each other.
        """
        ids_by_text = {text: self._tokenize_text(text) for text in texts}
        texts_by_padded_length = defaultdict(list)
        for text, ids in ids_by_text.items():
            padding_length = -len(ids) % GPU_PADDING_MULTIPLE
            texts_by_padded_length[len(ids) + padding_length].append(text)

        embeddings = {}
        for padded_length, bucket in texts_by_padded_length.items():
            for batch in batched(bucket, GPU_BATCH_SIZE):
                token_ids, mask = _pad_batch([ids_by_text[text] for text in batch], padded_length)
                outputs = self.graph.compute_output(self.config.output_name, token_ids, mask)
                for text, output in zip(batch, outputs, strict=False):
                    embeddings[text] = self._pool_output(output, len(ids_by_text[text]))
        return embeddings

    def _tokenize_text(self, text: str) -> list[int]:
        prompted_text = self.config.prompt + text[:MAX_ENCODED_CHARACTERS]
        ids: list[int] = self.tokenizer.encode(prompted_text).ids
        # A tokenizer without special tokens gives no ids for an empty text, and a graph needs one.
        return ids or [0]

    def _pool_output(self, output: Embeddings, token_count: int) -> Embeddings:
        """Turn the graph's output for one text into a unit-length embedding."""
        if self.config.pooling != GRAPH_POOLING:
            start_index = min(self._excluded_token_count, token_count - 1)
            output = pool_tokens(output[:token_count], self.config.pooling.split("+"), start_index)
        embedding = output[: self.config.max_dimension]
        norm = np.linalg.norm(embedding)
        return embedding / norm if norm else embedding


def is_no_encoder(name: str | None) -> bool:
    """Return whether `name` is `NO_ENCODER`, in any letter case."""
    return name is not None and name.lower() == NO_ENCODER


def resolve_saved_name(saved_name: str, copy_name: str | None = None) -> str:
    """Return the name that loads the embeddings on which a saved model was trained.

    `saved_name` is from the model's manifest. It has no options only if the embeddings are those
    of version 0.1.0, which ignored most of what an encoder declares. `copy_name` is another
    location of the same encoder, and inherits the options unless it has its own.
    """
    name = copy_name or saved_name
    if saved_name in (DEFAULT_ENCODER, NO_ENCODER) or EncoderName.parse(name).pooling:
        return name
    saved = EncoderName.parse(saved_name)
    source = EncoderName.parse(name).source
    return str(EncoderName(source, saved.pooling or LEGACY_POOLING, saved.prompt))


def _compute_digest(file_hashes: list[str], config: EncoderConfig, graph: EncoderGraph) -> str:
    description = json.dumps([file_hashes, astuple(config), graph.first_position])
    digest = hashlib.sha256(description.encode()).hexdigest()[:_DIGEST_LENGTH]
    return _STABLE_DIGESTS.get(digest, digest)


def _load_tokenizer(files: EncoderFiles, config: EncoderConfig) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(files.directory / TOKENIZER_FILE))
    tokenizer.no_padding()
    tokenizer.enable_truncation(config.max_token_count)
    if config.lowercases:
        steps = [normalizers.Lowercase(), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    return tokenizer


def _pad_batch(
    rows: Sequence[list[int]], padded_length: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return token ids and an attention mask, both of shape (GPU_BATCH_SIZE, padded_length)."""
    token_ids = np.zeros((GPU_BATCH_SIZE, padded_length), np.int64)
    mask = np.zeros_like(token_ids)
    for index, row in enumerate(rows):
        token_ids[index, : len(row)] = row
        mask[index, : len(row)] = 1
    return token_ids, mask
