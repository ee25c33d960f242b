"""What an encoder declares is applied or refused, and is part of its identity."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from threadwise import Forum, ThreadwiseError
from threadwise.sample import SAMPLE_PATH
from threadwise.text.encoder import DEFAULT_ENCODER, Encoder, resolve_saved_name
from threadwise.text.encoder_files import download_snapshot

TEXTS = ["Why do my brakes squeak?", "", "Chain wear"]
POOLING_FILE = "1_Pooling/config.json"
MEAN_POOLING = {POOLING_FILE: {"pooling_mode": "mean"}}
DENSE_MODULES = {
    "modules.json": [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]
}
MAX_POOLING_NODE = "sentence_embedding = ReduceMax<axes = [1], keepdims = 0>(hidden)"


def assert_same_embeddings(name, expected_name):
    actual = Encoder.load(name).encode(TEXTS)
    assert actual == pytest.approx(Encoder.load(expected_name).encode(TEXTS), abs=1e-6)


@pytest.mark.parametrize(
    ("pooling_config", "expected_pooling"),
    [
        ({"pooling_mode": "cls"}, "cls"),
        ({"pooling_mode": ["mean", "max"]}, "mean+max"),
        ({"pooling_mode": "max", "pooling_mode_cls_token": True}, "max"),
        ({"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False}, "lasttoken"),
        ({"pooling_mode_weightedmean_tokens": True}, "weightedmean"),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, "cls+mean"),
    ],
)
def test_declared_pooling_is_applied(create_encoder, pooling_config, expected_pooling):
    directory = create_encoder({POOLING_FILE: pooling_config})
    assert_same_embeddings(directory, f"{directory}#pooling={expected_pooling}")
    assert Encoder.load(directory).name == f"{directory}#pooling={expected_pooling}"


def test_pooling_file_is_found_through_module_list(create_encoder):
    modules = [{"type": "sentence_transformers.models.Pooling", "path": "3_Pooling"}]
    configs = {"modules.json": modules, "3_Pooling/config.json": {"pooling_mode": "max"}}
    directory = create_encoder(configs)
    assert_same_embeddings(directory, f"{directory}#pooling=max")


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ({}, "does not declare its pooling.*#pooling=mean"),
        ({POOLING_FILE: {"pooling_mode_new_kind": True}}, "does not declare its pooling"),
        ({POOLING_FILE: {"pooling_mode": "median"}}, "unsupported pooling 'median'"),
        (MEAN_POOLING | DENSE_MODULES, "Dense.*export-encoder"),
        ({"sentence_bert_config.json": {"modality_config": {"message": {}}}}, "chat template"),
        ({"config_sentence_transformers.json": {"default_prompt_name": "query"}}, "'query'"),
    ],
)
def test_unknown_or_unsupported_declaration_is_refused(create_encoder, configs, message):
    with pytest.raises(ThreadwiseError, match=message):
        Encoder.load(create_encoder(configs))


def test_unknown_pooling_in_name_is_refused():
    with pytest.raises(ThreadwiseError, match=r"'average'.*lasttoken"):
        Encoder.load("owner/model#pooling=average")


def test_sentence_output_of_graph_is_preferred(create_encoder):
    outputs = "float[rows, n, 8] hidden, float[rows, 8] sentence_embedding"
    directory = create_encoder(outputs=outputs, nodes=MAX_POOLING_NODE)
    assert_same_embeddings(directory, f"{directory}#pooling=max")


def test_pooling_is_refused_without_token_output(create_encoder):
    outputs = "float[rows, 8] sentence_embedding"
    directory = create_encoder(DENSE_MODULES, outputs=outputs, nodes=MAX_POOLING_NODE)
    assert Encoder.load(directory).encode(TEXTS).shape == (3, 8)
    Path(directory, "modules.json").unlink()
    with pytest.raises(ThreadwiseError, match="one embedding per token"):
        Encoder.load(f"{directory}#pooling=cls")


def test_task_output_is_not_used_as_embedding(create_encoder):
    nodes = "logits = Identity(hidden)"
    directory = create_encoder(MEAN_POOLING, outputs="float[rows, n, 8] logits", nodes=nodes)
    with pytest.raises(ThreadwiseError, match="'logits'"):
        Encoder.load(directory)


@pytest.mark.parametrize(("model_type", "expected"), [("bert", [0, 1, 2]), ("roberta", [2, 3, 4])])
def test_position_ids_follow_architecture(create_encoder, model_type, expected):
    directory = create_encoder(
        {"config.json": {"model_type": model_type, "pad_token_id": 1}},
        inputs=", int32[rows, n] position_ids",
        outputs="float[rows, n] positions",
        nodes="positions = Cast<to = 1>(position_ids)",
    )
    [embedding] = Encoder.load(directory).encode(["chain"])
    assert embedding == pytest.approx(expected / np.linalg.norm(expected))


def test_unknown_input_is_refused_by_name(create_encoder):
    with pytest.raises(ThreadwiseError, match="input 'task_id'"):
        Encoder.load(create_encoder(MEAN_POOLING, inputs=", int64[1] task_id"))


def test_digest_covers_everything_that_determines_embeddings(create_encoder, tmp_path):
    variants = [
        {},
        {POOLING_FILE: {"pooling_mode": "cls"}},
        {"sentence_bert_config.json": {"max_seq_length": 8}},
        {"tokenizer_config.json": {"model_max_length": 9}},
        {"config_sentence_transformers.json": {"truncate_dim": 4}},
    ]
    names = [
        create_encoder(MEAN_POOLING | configs, directory=tmp_path / str(index))
        for index, configs in enumerate(variants)
    ]
    names.append(f"{names[0]}#prompt=query: ")
    other_tokenizer = shutil.copytree(names[0], tmp_path / "other") / "tokenizer.json"
    other_tokenizer.write_bytes(other_tokenizer.read_bytes().replace(b'"chain"', b'"chainx"'))
    names.append(str(other_tokenizer.parent))

    encoders = [Encoder.load(name) for name in names]
    assert len({encoder.digest for encoder in encoders}) == len(names)
    for encoder in encoders:
        assert Encoder.load(resolve_saved_name(encoder.name)).digest == encoder.digest


@pytest.mark.parametrize("weight_file", ["model.onnx_data", "w" * 200])
def test_digest_covers_external_weights(create_encoder, tmp_path, weight_file):
    first, second = (
        create_encoder(
            MEAN_POOLING, directory=tmp_path / str(seed), weight_file=weight_file, seed=seed
        )
        for seed in range(2)
    )
    assert Path(first, "model.onnx").read_bytes() == Path(second, "model.onnx").read_bytes()
    assert Encoder.load(first).digest != Encoder.load(second).digest
    Path(first, weight_file).unlink()
    with pytest.raises(ThreadwiseError, match=weight_file):
        Encoder.load(first)


def test_copy_of_default_encoder_classifies_only_with_mean_pooling(tmp_path):
    directory = shutil.copytree(download_snapshot(DEFAULT_ENCODER), tmp_path / "copy")
    with Forum(tmp_path / "forum") as forum:
        assert forum.classify("Where?", encoder=str(directory)) == forum.classify("Where?")
        with pytest.raises(ThreadwiseError, match="trained with the encoder"):
            forum.classify("Where?", encoder=f"{directory}#pooling=cls")


def downgrade_manifest(model_directory, **changes):
    """Apply `changes` to the first version's manifest, in the format of version 0.1.0."""
    path = model_directory / "1" / "manifest.json"
    manifest = json.loads(path.read_bytes()) | changes
    del manifest["checksums"]
    path.write_text(json.dumps(manifest))


# Version 0.1.0 used mean pooling for each of these, and saved the name without options.
LEGACY_MEAN_CONFIGS = [{}, {POOLING_FILE: {"pooling_mode": "max"}}, DENSE_MODULES]


@pytest.mark.parametrize("configs", LEGACY_MEAN_CONFIGS)
def test_released_router_keeps_its_embeddings(create_encoder, tmp_path, configs):
    directory = create_encoder(configs)
    mean_directory = create_encoder(directory=tmp_path / "mean")
    with Forum(tmp_path / "forum") as forum:
        forum.import_(SAMPLE_PATH)
        manifest = forum.train("nearest-questions", encoder=f"{mean_directory}#pooling=mean")
        assert manifest["encoder"] == f"{mean_directory}#pooling=mean"
        expected = forum.route(TEXTS[0], ranker="nearest-questions")
    downgrade_manifest(tmp_path / "forum" / "models" / "nearest-questions", encoder=directory)
    with Forum(tmp_path / "forum") as forum:
        assert forum.route(TEXTS[0], ranker="nearest-questions") == expected


@pytest.mark.parametrize("configs", LEGACY_MEAN_CONFIGS)
def test_released_classifier_keeps_its_embeddings(create_encoder, tmp_path, configs):
    directory = create_encoder(configs)
    mean_directory = create_encoder(directory=tmp_path / "mean")
    rows = [
        f"Where is gate {index}?,factual\nHello friend {index},socializing\n" for index in range(6)
    ]
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("title,label\n" + "".join(rows))
    graph_digest = hashlib.sha256(Path(directory, "model.onnx").read_bytes()).hexdigest()[:16]
    with Forum(tmp_path / "forum") as forum:
        forum.classifier_training.train_classifiers(
            labels_path, encoder=f"{mean_directory}#pooling=mean", force=True
        )
        expected = forum.classify(TEXTS[0])
        assert forum.classify(TEXTS[0], encoder=mean_directory) == expected
    model_directory = tmp_path / "forum" / "models" / "questions"
    downgrade_manifest(model_directory, encoder=directory, digest=graph_digest)
    with Forum(tmp_path / "forum") as forum:
        assert forum.classify(TEXTS[0]) == expected
        with pytest.raises(ThreadwiseError, match="trained with the encoder"):
            forum.classify(TEXTS[0], encoder=f"{mean_directory}#pooling=cls")
