"""ExpertPLM's settings and presets. docs/expertplm.md describes each setting in full."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from threadwise.presets import PositiveFiniteFloat, Presets, resolve_settings

MINILM_CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
BERT_TINY_CHECKPOINT = "google/bert_uncased_L-2_H-128_A-2"


class ExpertPLMSettings(BaseModel, frozen=True, extra="forbid"):
    """The defaults are the `cpu` preset. Field names are `--set` names, and are stored."""

    checkpoint: str = MINILM_CHECKPOINT

    # Encoder inputs
    history: Literal["oldest", "newest", "pooled"] = "pooled"  # Which answers represent a member.
    tokens: Annotated[int, Field(ge=16)] = 512  # The maximum sequence length.
    titles: PositiveInt = 4  # Per chunk.
    chunks: PositiveInt = 16  # The maximum per member.
    half_life: PositiveFiniteFloat = 360  # Of a chunk's weight, in days.
    tags: bool = True  # Whether tags are appended to titles.
    votes: Literal["site", "member", "none"] = "site"  # The score range of the vote levels.

    # Pre-training
    pretrain_steps: NonNegativeInt = 0
    pretrain_tokens: PositiveInt = 2048  # Per step.
    pretrain_rate: PositiveFiniteFloat = 5e-5
    lines: Literal["experts", "titles"] = "experts"  # Examples: members' chunks or single titles.
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.15
    reputation: bool = True  # Adds the reputation prediction task.
    interest: bool = False  # Adds the contrastive task between titles and histories.

    # Network
    pooling: Literal["first", "mean"] = "mean"
    product: bool = True  # Adds the cosine similarity of the two embeddings to the score.
    activity: bool = True  # Gives the head the activity features.
    frozen: NonNegativeInt = 4  # The lowest blocks, of which the embeddings are the first.
    encoder_dropout: bool = False

    # Fine-tuning
    head_steps: NonNegativeInt = 0  # With frozen encoders, before `steps`.
    steps: NonNegativeInt = 200
    rate: PositiveFiniteFloat = 5e-5  # The encoders' peak learning rate.
    head_rate: PositiveFiniteFloat = 3e-3
    winners: PositiveInt = 32  # Question groups per batch, each with one target member.
    questions: PositiveInt = 4  # The maximum per group.
    negatives: PositiveInt = 19  # Uniformly sampled members per batch.
    in_batch: bool = True  # Whether the batch's other target members are negatives too.
    draws: PositiveInt = 2  # Chunks sampled per member and batch.
    point_in_time: bool = True  # Whether histories end before their training questions.
    accepted_only: bool = False
    share: Annotated[float, Field(gt=0, le=1)] = 1  # The fraction of training questions used.
    rounds: PositiveInt | None = None  # Batches per step. None means one per process.
    evaluations: PositiveInt = 4  # Validations per stage.
    minutes: PositiveFiniteFloat | None = 25  # The time budget.

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.activity and not self.point_in_time:
            raise ValueError(
                "activity needs point_in_time, or the features would count the target answer"
            )
        if self.steps == 0 and self.head_steps == 0:
            raise ValueError("steps and head_steps cannot both be 0")
        return self


PAPER_PRESET = {
    "checkpoint": "google-bert/bert-base-uncased",
    "history": "oldest",
    "tags": False,
    "pretrain_steps": 5000,
    "pretrain_tokens": 4096,
    "pooling": "first",
    "product": False,
    "activity": False,
    "frozen": 0,
    "encoder_dropout": True,
    "head_steps": 0,
    "steps": 10_000,
    "rate": 2e-5,
    "head_rate": 1e-3,
    "winners": 16,
    "questions": 8,
    "in_batch": False,
    "point_in_time": False,
    "accepted_only": True,
    "evaluations": 20,
    "minutes": None,
}
# The paper's method at two sizes for a CPU: mini for a single run, and tiny for studies.
PAPER_MINI_PRESET = PAPER_PRESET | {
    "checkpoint": MINILM_CHECKPOINT,
    "encoder_dropout": False,
    "pretrain_steps": 90,
    "head_steps": 1500,
    "steps": 60,
    "head_rate": 3e-3,
    "evaluations": 3,
}
PAPER_TINY_PRESET = PAPER_MINI_PRESET | {
    "checkpoint": BERT_TINY_CHECKPOINT,
    "tokens": 128,
    "pretrain_steps": 100,
    "pretrain_tokens": 2048,
    "pretrain_rate": 5e-4,
    "head_steps": 0,
    "steps": 100,
    "rate": 3e-4,
}
PRESETS: Presets = {
    "cpu": {},
    "gpu": {"frozen": 0, "encoder_dropout": True, "steps": 3000, "draws": 8, "evaluations": 20},
    "paper": PAPER_PRESET,
    "paper-mini": PAPER_MINI_PRESET,
    "paper-tiny": PAPER_TINY_PRESET,
}


def resolve_expertplm_settings(
    overrides: Mapping[str, object], default_preset: str = "cpu"
) -> ExpertPLMSettings:
    """Apply `overrides` to a preset, as in `--set preset=paper --set mask_ratio=0.2`."""
    return resolve_settings("ExpertPLM", ExpertPLMSettings, PRESETS, overrides, default_preset)
