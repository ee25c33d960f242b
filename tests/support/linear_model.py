"""A linear regression model. Run as a script, it trains one and saves each process's weights."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from threadwise.neural.hardware import get_accelerator
from threadwise.neural.training import Schedule, shuffled_batches, train

TRUE_SLOPE = 3
TRUE_INTERCEPT = -1
POINTS = [(x / 10, TRUE_SLOPE * x / 10 + TRUE_INTERCEPT) for x in range(-10, 11)]
# The last batch of each epoch has one point, which leaves a second process with an empty shard.
get_batch = shuffled_batches(POINTS, 5)


class LinearModel(torch.nn.Module):
    """Takes (x, y) points, and returns the mean squared error of `slope * x + intercept`."""

    def __init__(self, dropout_rate=0.0):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(1))
        self.intercept = torch.nn.Parameter(torch.zeros(1))
        self.dropout = torch.nn.Dropout(dropout_rate)

    def forward(self, points):
        x, y = torch.tensor(points).T
        return ((self.dropout(x) * self.slope + self.intercept - y) ** 2).mean()

    def compute_validation_score(self):
        return -float(self(POINTS))


def train_linear_model():
    """Return a model that was trained for 20 steps, with validation."""
    model = LinearModel()
    train(model, get_batch, Schedule(steps=20, rate=0.1), validate=model.compute_validation_score)
    return model


if __name__ == "__main__":
    weights = train_linear_model().state_dict()
    file_name = f"{get_accelerator().process_index}-of-{get_accelerator().num_processes}"
    save_file(weights, Path(sys.argv[1], file_name))
