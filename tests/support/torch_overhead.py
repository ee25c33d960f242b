"""An autouse fixture for tests that train with torch. Import it into a conftest.py or a module."""

import gc
from contextlib import contextmanager

import pytest
import torch


@contextmanager
def use_one_torch_thread():
    """Disable intra-op threads, which spin between the operations of a tiny model."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@pytest.fixture(autouse=True, scope="module")
def reduce_training_overhead():
    """Remove two fixed costs that dominate the training of a tiny model: threads and collection.

    Accelerate runs a full garbage collection after each run, which would traverse every object that
    torch and transformers have imported. A session-scoped fixture runs before this one, and must
    call `use_one_torch_thread` itself.
    """
    gc.freeze()
    with use_one_torch_thread():
        yield
    gc.unfreeze()
