"""Batching, devices and caching."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from threadwise import Forum, Thread, ThreadwiseError
from threadwise.sample import SAMPLE_PATH
from threadwise.text.encoder import GPU_BATCH_SIZE, Encoder
from threadwise.text.encoder_graph import CPU_PROVIDER, GPU_PROVIDER
from threadwise.text.pooling import POOLING_MODES

TEXTS = ["Why do my brakes squeak?", "", "chain " * 14, "chain " * 15, "A long story. " * 90]


@pytest.fixture
def encoded_texts(monkeypatch):
    """Record every text that the model encodes."""
    texts = []
    encode_text = Encoder._encode_text

    def record_text(encoder, text):
        texts.append(text)
        return encode_text(encoder, text)

    monkeypatch.setattr(Encoder, "_encode_text", record_text)
    return texts


def encode_separately(encoder, texts):
    return np.vstack([encoder.encode([text]) for text in texts])


def test_embedding_does_not_depend_on_batch(default_encoder: Encoder):
    expected = encode_separately(default_encoder, TEXTS)
    assert np.array_equal(default_encoder.encode(TEXTS * 2), np.vstack([expected, expected]))
    assert np.array_equal(replace(default_encoder, worker_count=1).encode(TEXTS), expected)
    assert default_encoder.encode([]).shape == (0, 384)


@pytest.mark.parametrize("pooling", POOLING_MODES)
def test_gpu_batches_give_same_embeddings_as_single_texts(create_encoder, pooling):
    encoder = Encoder.load(f"{create_encoder()}#pooling={pooling}")
    batching_encoder = replace(encoder, uses_batches=True)
    texts = [*TEXTS, *(f"question {index}" for index in range(GPU_BATCH_SIZE))]
    embeddings = batching_encoder.encode(texts)
    assert np.allclose(embeddings, encoder.encode(texts), atol=1e-5)
    assert np.array_equal(embeddings, encode_separately(batching_encoder, texts))


def test_only_float_model_requests_gpu_and_runs_without_one(create_encoder, monkeypatch):
    requested_providers = []
    session_class = onnxruntime.InferenceSession

    def create_cpu_session(path, options, providers):
        requested_providers.append(providers)
        return session_class(path, options, providers=[CPU_PROVIDER])

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [GPU_PROVIDER, CPU_PROVIDER]
    )
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_cpu_session)
    assert not Encoder.load(f"{create_encoder()}#pooling=mean").uses_batches
    Encoder.load()
    assert requested_providers == [[(GPU_PROVIDER, {"use_tf32": 0}), CPU_PROVIDER], [CPU_PROVIDER]]


def test_each_text_is_encoded_once(tmp_path, encoded_texts, monkeypatch):
    monkeypatch.setattr("threadwise.services.embeddings.BATCH_SIZE", 5)
    with Forum(tmp_path) as forum:
        forum.directory.create_store()
        threads = list(forum.read_threads(SAMPLE_PATH))[:12]
        duplicate = replace(threads[0], id="copy", answers=[], created=threads[-1].created + 1)
        for thread in [*threads, duplicate]:
            forum.posts.add_thread(thread)
        assert forum.encode() == len(threads)
        forum.indexes.get_current()
        assert forum.encode() == 0
        forum.review()
        assert len(encoded_texts) == len(set(encoded_texts))

        encoded_texts.clear()
        forum.check(Thread(title="How often should I oil a chain?", answers=threads[0].answers))
        assert encoded_texts
        assert len(encoded_texts) == len(set(encoded_texts))
        with pytest.raises(ThreadwiseError, match="words only"):
            forum.encode("none")


def test_telemetry_is_disabled_before_onnxruntime_is_imported():
    code = """
import os, sys, threadwise
print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)
"""
    environment = os.environ.copy()
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert output.split() == [b"1", b"False"]
