"""Exports a fine-tuned network to the files that `OnnxModel` loads."""

import tempfile
from pathlib import Path

import torch

from threadwise.neural.export import export_onnx
from threadwise.rankers.expertplm.activity import ACTIVITY_FEATURE_COUNT
from threadwise.rankers.expertplm.inputs import InputBuilder
from threadwise.rankers.expertplm.onnx_model import (
    EXPERT_ENCODER_FILENAME,
    HEAD_FILENAME,
    NETWORK_FILENAMES,
    QUESTION_ENCODER_FILENAME,
    ModelFiles,
    serialize_input_builder,
)
from threadwise.rankers.expertplm.training.network import TwoTowerModel

EXAMPLE_MEMBER_COUNT = 2


def export_model(model: TwoTowerModel, input_builder: InputBuilder) -> ModelFiles:
    """Export the towers in int8 and the head in float32. This moves `model` to the CPU."""
    layout = input_builder.layout
    token_ids = torch.tensor([[layout.start, layout.between, layout.end]])
    vote_levels = torch.zeros_like(token_ids)
    tower_inputs = {"ids": (token_ids, {1: "tokens"}), "levels": (vote_levels, {1: "tokens"})}
    with tempfile.TemporaryDirectory() as temporary_directory, torch.no_grad():
        directory = Path(temporary_directory)
        filenames = (QUESTION_ENCODER_FILENAME, EXPERT_ENCODER_FILENAME)
        for tower, filename in zip(model.towers, filenames, strict=True):
            export_onnx(tower, directory / filename, tower_inputs, int8=True)

        embedding = model.expert_tower(token_ids, vote_levels)
        activity_features = torch.zeros(1, EXAMPLE_MEMBER_COUNT, ACTIVITY_FEATURE_COUNT)
        head_inputs = {
            "questions": (embedding, {}),
            "experts": (embedding.repeat(EXAMPLE_MEMBER_COUNT, 1), {0: "members"}),
            "activity": (activity_features, {1: "members"}),
        }
        export_onnx(model.head, directory / HEAD_FILENAME, head_inputs)
        files = {filename: (directory / filename).read_bytes() for filename in NETWORK_FILENAMES}
    return files | serialize_input_builder(input_builder)
