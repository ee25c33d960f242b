"""The training loop that every torch model uses, on a CPU or GPU, in one process or several."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from torch import nn

from threadwise.errors import ThreadwiseError
from threadwise.neural.hardware import (
    enter_inference_mode,
    get_accelerator,
    monitor_memory,
    translate_memory_errors,
)
from threadwise.neural.runs import TrainingResult, TrainingState
from threadwise.progress import ProgressCallback, ignore_progress

SECONDS_BETWEEN_CHECKPOINTS = 120
MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The length, learning rate schedule and stopping criteria of a training run."""

    steps: int  # optimizer steps
    rate: float  # peak learning rate, between a linear warm-up and a linear decay
    warmup_fraction: float = 0.06  # of `steps`
    weight_decay: float = 0.01
    evaluation_count: int = 10  # evenly spaced validations; the last one follows the final step
    # The number of consecutive validations without improvement that stops the run.
    early_stopping_patience: int = 3
    time_budget_minutes: float | None = None  # None for no limit on the training time
    seed: int = 0

    def compute_rate_factor(self, step: int) -> float:
        """Return the fraction of the peak learning rate to use at the 0-based `step`.

        Unlike transformers' linear schedule, the factor is above zero at the first step. It depends
        on `step` alone, so a checkpoint needs no scheduler state.
        """
        warmup_step_count = math.ceil(self.warmup_fraction * self.steps)
        warmup_factor = (step + 1) / (warmup_step_count + 1)
        decay_factor = (self.steps - step) / max(self.steps - warmup_step_count, 1)
        return min(warmup_factor, decay_factor)

    def is_evaluation_due(self, completed_step_count: int) -> bool:
        """Return whether to validate once `completed_step_count` steps are done."""
        due_count = completed_step_count * self.evaluation_count // self.steps
        previous_due_count = (completed_step_count - 1) * self.evaluation_count // self.steps
        return due_count > previous_due_count

    def is_time_budget_spent(self, elapsed_seconds: float) -> bool:
        return (
            self.time_budget_minutes is not None
            and elapsed_seconds >= 60 * self.time_budget_minutes
        )


def shuffled_batches[T](
    examples: Sequence[T], batch_size: int, seed: int = 0
) -> Callable[[int], list[T]]:
    """Return a deterministic function from a step to its batch of `examples`.

    An epoch has `ceil(len(examples) / batch_size)` steps, and a permutation of its own.
    """
    steps_per_epoch = math.ceil(len(examples) / batch_size)

    @lru_cache(1)
    def get_permutation(epoch: int) -> list[int]:
        return list(np.random.default_rng([seed, epoch]).permutation(len(examples)))

    def get_batch(step: int) -> list[T]:
        epoch, batch_index = divmod(step, steps_per_epoch)
        start = batch_index * batch_size
        return [examples[index] for index in get_permutation(epoch)[start : start + batch_size]]

    return get_batch


def train(
    model: nn.Module,
    batch: Callable[[int], Sequence[object]],
    schedule: Schedule,
    *,
    validate: Callable[[], float] | None = None,
    on_evaluation: Callable[[int, float], None] | None = None,
    rates_by_module: Mapping[nn.Module, float] | None = None,
    checkpoint_path: Path | None = None,
    progress: ProgressCallback = ignore_progress,
    stage: str = "Training",
) -> TrainingResult:
    """Train `model` in place, and leave it in evaluation mode with its best validated weights.

    Args:
        model: Takes a list of examples and returns their mean loss.
        batch: Returns the examples of a step, and must be deterministic. Each batch is sharded
            across the processes, so their number changes the speed but not the result.
        schedule: The number of steps, the learning rate and the stopping criteria.
        validate: Returns a validation score; higher is better.
        on_evaluation: Receives the step and its score while the model has that step's weights.
        rates_by_module: Peak learning rates for submodules, in place of `schedule.rate`.
        checkpoint_path: A file that is saved periodically. Training resumes from it if it
            exists, and deletes it on completion.
        progress: Receives `stage`, the completed step count and the total step count.
        stage: The label of the progress bar.
    """
    accelerator = get_accelerator()
    with translate_memory_errors():
        model.to(accelerator.device)
        state = TrainingState(
            model, _create_optimizer(model, schedule, rates_by_module or {}), checkpoint_path
        )
        wrapped_model, optimizer = accelerator.prepare(model, state.optimizer)
        state.load_checkpoint()
        result = state.result
        start_time = time.monotonic() - result.seconds
        seconds_at_last_checkpoint = result.seconds
        model.train()
        while result.steps < schedule.steps and not result.stopped:
            progress(stage, result.steps, schedule.steps)
            loss = _run_step(wrapped_model, optimizer, batch(result.steps), schedule, result.steps)
            result.losses.append(loss)
            result.steps += 1
            result.seconds = _broadcast_value(time.monotonic() - start_time)
            if schedule.is_time_budget_spent(result.seconds):
                result.stopped = "time budget"
            if validate and (result.stopped or schedule.is_evaluation_due(result.steps)):
                state.record_score(_evaluate_model(model, validate, on_evaluation, result.steps))
                if result.evaluations_since_best >= schedule.early_stopping_patience:
                    result.stopped = "no gain on validation"
            if result.seconds - seconds_at_last_checkpoint >= SECONDS_BETWEEN_CHECKPOINTS:
                seconds_at_last_checkpoint = result.seconds
                state.save_checkpoint()
        state.finish_training()
    accelerator.unwrap_model(wrapped_model, keep_fp32_wrapper=False).eval()
    accelerator.free_memory()
    progress(stage, schedule.steps, schedule.steps)
    return result


def _run_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    examples: Sequence[object],
    schedule: Schedule,
    step: int,
) -> float:
    """Run one optimizer step, and return the mean loss of `examples` across all processes."""
    accelerator = get_accelerator()
    process_index = accelerator.process_index
    process_count = accelerator.num_processes
    # Seeding every step gives a resumed run the same dropout masks as an uninterrupted one.
    rng = np.random.default_rng([schedule.seed, step, process_index])
    torch.manual_seed(int(rng.integers(2**63)))
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * schedule.compute_rate_factor(step)

    shard = examples[process_index::process_count]
    # Gradients are averaged across processes, so each loss is weighted by the size of its shard.
    shard_weight = len(shard) * process_count / len(examples)
    with monitor_memory(model) if step == 0 else nullcontext():
        # A process with an empty shard must still join the all-reduce; its weight is zero.
        loss = model(shard or examples[:1]) * shard_weight
    accelerator.backward(loss)
    accelerator.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
    optimizer.step()
    optimizer.zero_grad()

    mean_loss = float(accelerator.reduce(loss.detach(), "mean"))
    if not math.isfinite(mean_loss):
        raise ThreadwiseError(
            f"Training diverged at step {step + 1}: the loss is {mean_loss}. "
            "Lower the learning rate with --set."
        )
    return mean_loss


def _evaluate_model(
    model: nn.Module,
    validate: Callable[[], float],
    on_evaluation: Callable[[int, float], None] | None,
    step: int,
) -> float:
    """Return the main process's validation score, and pass it to `on_evaluation`."""
    with enter_inference_mode(model):
        score = _broadcast_value(validate())
        if on_evaluation:
            on_evaluation(step, score)
    return score


def _create_optimizer(
    model: nn.Module, schedule: Schedule, rates_by_module: Mapping[nn.Module, float]
) -> torch.optim.AdamW:
    """Create AdamW with a parameter group for each pair of peak learning rate and weight decay."""
    rates_by_parameter = {
        parameter: rate
        for module, rate in rates_by_module.items()
        for parameter in module.parameters()
    }
    parameters_by_group: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter in model.parameters():
        if parameter.requires_grad:
            peak_rate = rates_by_parameter.get(parameter, schedule.rate)
            # Biases and normalization weights are one-dimensional, and are not decayed.
            weight_decay = schedule.weight_decay if parameter.ndim > 1 else 0.0
            parameters_by_group[peak_rate, weight_decay].append(parameter)
    groups = [
        {"params": parameters, "peak_lr": peak_rate, "weight_decay": weight_decay}
        for (peak_rate, weight_decay), parameters in parameters_by_group.items()
    ]
    return torch.optim.AdamW(groups, fused=True)


def _broadcast_value(value: float) -> float:
    """Return the main process's `value`, so that all processes stop at the same step."""
    return float(broadcast_object_list([value])[0])
