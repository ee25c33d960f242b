"""The state of a training run, and the checkpoint file from which an interrupted run resumes."""

import hashlib
import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from threadwise.atomic import write_atomically
from threadwise.errors import ThreadwiseError
from threadwise.neural.hardware import get_accelerator

DIGEST_LENGTH = 16  # hexadecimal digits in a checkpoint's file name

StateDict = dict[str, torch.Tensor]


def build_checkpoint_path(directory: Path, *cache_key: object) -> Path:
    """Return a path in `directory` that is named after a hash of `repr(cache_key)`.

    Pass a run's settings and data as `cache_key`, so that only an identical run resumes from it.
    """
    digest = hashlib.sha256(repr(cache_key).encode()).hexdigest()
    return directory / f"{digest[:DIGEST_LENGTH]}.safetensors"


@dataclass
class TrainingResult:
    """The progress of a training run. The field names are stored in checkpoint files."""

    steps: int = 0  # completed optimizer steps
    seconds: float = 0.0  # training time, summed across interruptions
    losses: list[float] = field(default_factory=list)  # training loss of each step
    scores: list[float] = field(default_factory=list)  # validation score of each evaluation
    best_step: int | None = None  # the step with the highest validation score
    stopped: str | None = None  # the reason for stopping early, if any

    @property
    def evaluations_since_best(self) -> int:
        """The number of evaluations after the first one with the highest score."""
        best_index = self.scores.index(max(self.scores))
        return len(self.scores) - 1 - best_index


class TrainingState:
    """The trainable weights, best weights, optimizer state and result of one run.

    A checkpoint is one safetensors file. Its tensors are named `GROUP/NAME`, where `GROUP` is
    "weights", "best", or the index of a parameter in the optimizer's state.
    """

    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, checkpoint_path: Path | None
    ) -> None:
        self.optimizer = optimizer
        self.checkpoint_path = checkpoint_path
        self.result = TrainingResult()
        frozen_names = {
            name
            for name, parameter in model.named_parameters(remove_duplicate=False)
            if not parameter.requires_grad
        }
        # These tensors share their storage with the model.
        self.weights: StateDict = {
            name: tensor for name, tensor in model.state_dict().items() if name not in frozen_names
        }
        self.best_weights: StateDict = {}

    def record_score(self, score: float) -> None:
        """Append a validation score, and copy the weights if it is the highest so far."""
        self.result.scores.append(score)
        if self.result.evaluations_since_best == 0:
            self.result.best_step = self.result.steps
            self.best_weights = _copy_to_cpu(self.weights)

    def save_checkpoint(self) -> None:
        """Write the checkpoint atomically, from the main process of each machine."""
        if self.checkpoint_path is None or not get_accelerator().is_local_main_process:
            return
        groups = {
            "weights": _copy_to_cpu(self.weights),
            "best": self.best_weights,
            **self.optimizer.state_dict()["state"],
        }
        tensors = {
            f"{group_name}/{name}": tensor
            for group_name, group in groups.items()
            for name, tensor in group.items()
        }
        metadata = {"outcome": json.dumps(asdict(self.result))}
        with write_atomically(self.checkpoint_path) as temporary_path:
            save_file(tensors, temporary_path, metadata)

    def load_checkpoint(self) -> None:
        """Restore the weights, optimizer state and result, if the checkpoint file exists."""
        if self.checkpoint_path is None or not self.checkpoint_path.exists():
            return
        self.result, groups = _read_checkpoint(self.checkpoint_path)
        self._load_weights(groups.pop("weights"))
        self.best_weights = groups.pop("best", {})
        optimizer_state = {int(index): group for index, group in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})

    def finish_training(self) -> None:
        """Load the best weights into the model, and delete the checkpoint."""
        self._load_weights(self.best_weights)
        get_accelerator().wait_for_everyone()
        if self.checkpoint_path:
            self.checkpoint_path.unlink(missing_ok=True)

    def _load_weights(self, weights: StateDict) -> None:
        for name, tensor in weights.items():
            self.weights[name].copy_(tensor)


def _read_checkpoint(path: Path) -> tuple[TrainingResult, dict[str, StateDict]]:
    """Return a checkpoint's training result, and its tensors by group."""
    groups: dict[str, StateDict] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as checkpoint:
            result = TrainingResult(**json.loads(checkpoint.metadata()["outcome"]))
            for key in checkpoint.keys():  # noqa: SIM118 - `checkpoint` is not iterable
                group_name, name = key.split("/", 1)
                groups[group_name][name] = checkpoint.get_tensor(key).clone()
    except SafetensorError as error:
        raise ThreadwiseError(
            f"Checkpoint {path} is corrupt. Delete it to restart training from the first step."
        ) from error
    return result, groups


def _copy_to_cpu(weights: StateDict) -> StateDict:
    return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
