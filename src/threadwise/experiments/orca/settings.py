"""ORCA's hyperparameters and presets. docs/orca.md describes each setting."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from threadwise.neural.hardware import get_accelerator
from threadwise.presets import PositiveFiniteFloat, Presets, resolve_settings

FoldCount = Annotated[int, Field(ge=2)]


class OrcaSettings(BaseModel, frozen=True):
    """The values of `--set`. The defaults are the paper's, wherever it states one.

    A `_rate` is a peak learning rate, and a `_batch` is a batch size.
    """

    checkpoint: str = "google-bert/bert-base-cased"
    max_tokens: Annotated[int, Field(ge=8, le=512)] = 150
    frozen_layers: NonNegativeInt = 0
    head_rate: PositiveFiniteFloat = 1e-3
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    pretraining_steps: NonNegativeInt = 100_000
    pretraining_batch: PositiveInt = 32
    pretraining_rate: PositiveFiniteFloat = 2e-5

    question_epochs: PositiveInt = 9
    question_batch: PositiveInt = 32
    question_rate: PositiveFiniteFloat = 2e-5
    question_folds: FoldCount = 5
    estimators: PositiveInt = 10  # AdaBoost's `n_estimators`
    cnn_epochs: PositiveInt = 80

    answer_epochs: PositiveInt = 10
    answer_batch: PositiveInt = 4
    answer_rate: PositiveFiniteFloat = 3e-5
    answer_folds: FoldCount = 5
    kept: PositiveInt = 5  # checkpoints retained per fold
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.45  # minimum validation accuracy
    field_folds: PositiveInt = 5  # folds used in the ablation of input fields


PRESETS: Presets = {
    "paper": {},
    "gpu": {"pretraining_steps": 5000},
    "cpu": {
        "checkpoint": "sentence-transformers/all-MiniLM-L6-v2",
        "max_tokens": 128,
        "frozen_layers": 2,
        "pretraining_steps": 300,
        "pretraining_batch": 16,
        "pretraining_rate": 5e-5,
        "question_epochs": 3,
        "question_batch": 16,
        "question_rate": 1e-4,
        "question_folds": 2,
        "cnn_epochs": 10,
        "answer_epochs": 3,
        "answer_batch": 16,
        "answer_rate": 1e-4,
        "kept": 2,
        "field_folds": 1,
    },
}


def resolve_orca_settings(overrides: Mapping[str, object]) -> OrcaSettings:
    """Apply `overrides` to a preset. The default preset is "cpu" or "gpu", by training device."""
    default_preset = "cpu" if get_accelerator().device.type == "cpu" else "gpu"
    return resolve_settings("ORCA", OrcaSettings, PRESETS, overrides, default_preset)
