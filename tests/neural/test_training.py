"""The training loop, its checkpoints and its memory checks."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.support import linear_model
from tests.support.linear_model import (
    POINTS,
    TRUE_INTERCEPT,
    TRUE_SLOPE,
    LinearModel,
    get_batch,
    train_linear_model,
)
from threadwise.errors import ThreadwiseError
from threadwise.neural.hardware import BucketedLinear, get_available_memory
from threadwise.neural.training import Schedule, train

pytestmark = pytest.mark.slow

# torchrun, with the slow imports done once before it forks the workers.
TORCHRUN_SCRIPT = """
import torch._dynamo
import threadwise.neural.training
from torch.distributed.run import main
main()
"""


def test_train_fits_model_and_reports_progress():
    model = LinearModel()
    progress_calls = []
    result = train(
        model,
        get_batch,
        Schedule(steps=150, rate=0.2),
        progress=lambda *arguments: progress_calls.append(arguments),
    )
    assert model.slope.item() == pytest.approx(TRUE_SLOPE, abs=0.05)
    assert model.intercept.item() == pytest.approx(TRUE_INTERCEPT, abs=0.05)
    assert result.steps == len(result.losses) == 150
    assert progress_calls == [("Training", step, 150) for step in range(151)]


def test_epoch_contains_each_example_once_in_new_order():
    second_epoch_points = [point for step in range(5, 10) for point in get_batch(step)]
    assert sorted(second_epoch_points) == POINTS
    assert get_batch(0) != get_batch(5)


def test_learning_rate_warms_up_and_decays_without_reaching_zero():
    schedule = Schedule(steps=7, rate=1, warmup_fraction=0.4)
    factors = [schedule.compute_rate_factor(step) for step in range(7)]
    assert factors == [0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25]


def test_early_stopping_restores_best_weights():
    model = LinearModel()
    scores = iter([0.1, 0.5, 0.4, 0.5, 0.9])
    slopes_by_step = {}
    result = train(
        model,
        get_batch,
        Schedule(steps=50, rate=0.1, early_stopping_patience=2),
        validate=lambda: next(scores),
        on_evaluation=lambda step, score: slopes_by_step.update({step: model.slope.item()}),
    )
    assert (result.steps, result.best_step, result.stopped) == (20, 10, "no gain on validation")
    assert model.slope.item() == slopes_by_step[10] != slopes_by_step[20]


def test_spent_time_budget_stops_training_after_validation():
    schedule = Schedule(steps=1000, rate=0.1, time_budget_minutes=0)
    result = train(LinearModel(), get_batch, schedule, validate=lambda: 1.0)
    assert (result.steps, result.scores, result.stopped) == (1, [1.0], "time budget")


def test_seed_determines_losses():
    def compute_losses(seed):
        schedule = Schedule(steps=8, rate=0.1, seed=seed)
        return train(LinearModel(dropout_rate=0.5), get_batch, schedule).losses

    assert compute_losses(1) == compute_losses(1) != compute_losses(2)


def test_interrupted_run_resumes_to_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("threadwise.neural.training.SECONDS_BETWEEN_CHECKPOINTS", 0)
    checkpoint_path = tmp_path / "run.safetensors"
    requested_steps = []

    def run_training(batch_function):
        model = LinearModel(dropout_rate=0.3)
        result = train(
            model,
            batch_function,
            Schedule(steps=30, rate=0.1),
            validate=model.compute_validation_score,
            checkpoint_path=checkpoint_path,
        )
        return model.slope.item(), result.losses, result.scores

    def get_batch_until_interrupt(step):
        if step == 17:
            raise KeyboardInterrupt
        return get_batch(step)

    def get_batch_and_record_step(step):
        requested_steps.append(step)
        return get_batch(step)

    expected = run_training(get_batch)
    with pytest.raises(KeyboardInterrupt):
        run_training(get_batch_until_interrupt)
    assert run_training(get_batch_and_record_step) == expected
    assert requested_steps == list(range(17, 30))
    assert list(tmp_path.iterdir()) == []


def test_corrupt_checkpoint_error_names_file(tmp_path):
    checkpoint_path = tmp_path / "run"
    checkpoint_path.write_bytes(b"truncated file")
    with pytest.raises(ThreadwiseError, match="run is corrupt"):
        train(
            LinearModel(), get_batch, Schedule(steps=2, rate=0.1), checkpoint_path=checkpoint_path
        )


def test_two_processes_produce_same_weights_as_one(tmp_path):
    torchrun = [sys.executable, "-c", TORCHRUN_SCRIPT, "--start-method=fork", "--run-path"]
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run([*torchrun, *options, linear_model.__file__, tmp_path], check=True)
    expected_weights = dict(train_linear_model().state_dict())
    for file_name in ("0-of-2", "1-of-2"):
        torch.testing.assert_close(load_file(tmp_path / file_name), expected_weights)


def test_failed_allocation_raises_memory_error_message():
    class OversizedModel(LinearModel):
        def forward(self, points):
            return torch.empty(2**55)

    with pytest.raises(ThreadwiseError, match="Not enough memory"):
        train(OversizedModel(), get_batch, Schedule(steps=1, rate=0.1))


def test_divergence_error_recommends_lower_learning_rate():
    with pytest.raises(ThreadwiseError, match="Lower the learning rate"):
        train(LinearModel(), get_batch, Schedule(steps=9, rate=1e30))


def test_low_available_memory_stops_training_before_allocation(monkeypatch):
    assert get_available_memory() > 2**20
    monkeypatch.setattr("threadwise.neural.hardware.get_available_memory", lambda: 40)
    with pytest.raises(ThreadwiseError, match="Not enough memory"):
        train(LinearModel(), get_batch, Schedule(steps=1, rate=0.1))


@pytest.mark.parametrize("shape", [(1, 5), (3, 37, 5), (700, 5), (1, 0, 5)])
def test_bucketed_linear_matches_linear_outputs_and_gradients(shape):
    linear = torch.nn.Linear(5, 4)
    bucketed = BucketedLinear(5, 4)
    bucketed.load_state_dict(linear.state_dict())
    inputs = torch.randn(shape)
    with torch.autocast("cpu", torch.bfloat16):
        expected = linear(inputs)
        actual = bucketed(inputs)
    expected.sum().backward()
    actual.sum().backward()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(bucketed.weight.grad, linear.weight.grad, atol=0.05, rtol=0.02)
    torch.testing.assert_close(bucketed.bias.grad, linear.bias.grad, atol=0.05, rtol=0.02)
