"""Device and precision selection, and memory checks, for one training process or several."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from threadwise.errors import ThreadwiseError

CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
# Copies of each trainable parameter: its gradient, Adam's two moments and the best weights.
TRAINING_COPIES_PER_PARAMETER = 4
MIN_BUCKET_ROW_COUNT = 64
BUCKETS_PER_POWER_OF_TWO = 8

# On a CPU, torch caches a compiled kernel for each of the last 1,024 input shapes, which can
# take gigabytes.
os.environ.setdefault("LRU_CACHE_CAPACITY", "400")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "400")
# On a GPU, cuDNN builds a new attention plan for each input shape, which makes training up to
# three times slower.
torch.backends.cuda.enable_cudnn_sdp(False)


@cache
def get_accelerator() -> Accelerator:
    """Return this process's `Accelerator`.

    `accelerate launch` and `torchrun` configure it through environment variables.
    """
    return Accelerator(
        cpu=not torch.accelerator.is_available(),
        mixed_precision=os.environ.get("ACCELERATE_MIXED_PRECISION") or _select_precision(),
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def _select_precision() -> str:
    """Return the fastest `mixed_precision` mode that the device supports natively."""
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Without these instructions, bfloat16 is emulated and slower than float32.
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "no"


class BucketedLinear(torch.nn.Linear):
    """A linear layer that pads its input to one of a few row counts under CPU autocast.

    torch compiles a bfloat16 CPU kernel for each new row count, which can take longer than
    running it, and batches of text rarely repeat a row count.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        rows = input.flatten(0, -2).to(torch.get_autocast_dtype("cpu"))
        row_count = len(rows)
        next_power_of_two = 2 ** row_count.bit_length()
        bucket_size = max(next_power_of_two // BUCKETS_PER_POWER_OF_TWO, MIN_BUCKET_ROW_COUNT)
        padding_row_count = -row_count % bucket_size
        padded_rows = torch.nn.functional.pad(rows, (0, 0, 0, padding_row_count))
        output_rows = super().forward(padded_rows)[:row_count]
        return output_rows.view(*input.shape[:-1], self.out_features)


@contextmanager
def enter_inference_mode(model: torch.nn.Module) -> Iterator[None]:
    """Run `model` in evaluation mode, without gradients, under the accelerator's autocast."""
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad(), get_accelerator().autocast():
            yield
    finally:
        model.train(was_training)


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert a failed allocation to a `ThreadwiseError` that says which settings to reduce."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator raises a plain RuntimeError.
        is_cpu_allocation_error = "allocate memory" in str(error)
        if not (is_cpu_allocation_error or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise ThreadwiseError(
            "Not enough memory to train this model. Use --set to choose a smaller batch size, "
            "fewer tokens or a smaller checkpoint. Any previously saved model is still in use."
        ) from error


def monitor_memory(model: torch.nn.Module) -> AbstractContextManager[None]:
    """Raise `MemoryError` in a forward pass whose activations leave no memory for training.

    Linux overcommits memory: it kills the process instead of failing an allocation.
    """
    parameter_bytes = sum(
        parameter.nbytes for parameter in model.parameters() if parameter.requires_grad
    )
    reserved_bytes = TRAINING_COPIES_PER_PARAMETER * parameter_bytes

    def check_activation(activation: torch.Tensor) -> torch.Tensor:
        if activation.is_cpu and get_available_memory() < reserved_bytes + activation.nbytes:
            raise MemoryError
        return activation.detach()

    return torch.autograd.graph.saved_tensors_hooks(check_activation, lambda tensor: tensor)


def get_available_memory() -> int:
    """Return the bytes of RAM that this process can still use, within any container limit."""
    available_bytes = int(psutil.virtual_memory().available)
    # The file is absent outside a container, and contains "max" if there is no limit.
    with suppress(OSError, ValueError):
        limit_bytes = int(CGROUP_MEMORY_LIMIT_PATH.read_text())
        available_bytes = min(available_bytes, limit_bytes - psutil.Process().memory_info().rss)
    return available_bytes
