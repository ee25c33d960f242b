"""Trains the network of a neural baseline with `threadwise.neural.training`."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from threadwise.neural.hardware import enter_inference_mode, get_accelerator
from threadwise.neural.runs import TrainingResult, build_checkpoint_path
from threadwise.neural.training import Schedule, shuffled_batches, train
from threadwise.rankers.published.base import get_candidate_count, get_validation_stride
from threadwise.rankers.published.inputs import build_member_batch
from threadwise.rankers.published.losses import RankingBatch
from threadwise.rankers.published.network import NetworkSettings, RankingNetwork, TrainingData
from threadwise.rankers.published.sampling import SampledBatch, build_time_windows
from threadwise.rankers.published.vocabulary import UNKNOWN_ROW
from threadwise.routing.history import THREAD_BATCH_SIZE

EVALUATION_COUNT = 8
# Validation MRR fluctuates while the learning rate is high, and often peaks only as it decays.
EARLY_STOPPING_PATIENCE = 5
VALIDATION_NEGATIVE_COUNT = 200
VALIDATION_SEED = 0
# Replacing members with `UNKNOWN_ROW` trains that row for members who join after training.
MEMBER_DROPOUT_RATE = 0.1


class _ScoredBatch(NamedTuple):
    """The result of a forward pass, with the inputs that the auxiliary loss needs."""

    ranking: RankingBatch
    queries: Tensor
    member_rows: Tensor


class BaselineTrainer(nn.Module):
    """Wraps a network as the module that `train` expects: its forward pass returns the loss.

    Encoding every history in each step would multiply the cost by about 30. Histories are instead
    read without gradients from a table of thread embeddings, which each validation recomputes.
    """

    def __init__(
        self, network: RankingNetwork, settings: NetworkSettings, data: TrainingData
    ) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.data = data
        self._thread_embeddings: Tensor | None = None

        training = data.training
        target_count = math.ceil(settings.newest * len(training.targets))
        self.training_windows = build_time_windows(
            training.history, training.targets[-target_count:], settings.batch
        )
        validation_windows = build_time_windows(
            training.history,
            training.validation_targets,
            settings.batch,
            training.evaluation_cutoff_time,
        )
        self.validation_batches = [
            window.sample_batch(VALIDATION_NEGATIVE_COUNT, np.random.default_rng(VALIDATION_SEED))
            for window in validation_windows[:: get_validation_stride(training)]
        ]

    def train_network(self, ranker_name: str) -> TrainingResult:
        """Train `network` in place, with one time window per process in each step."""
        settings = self.settings
        training = self.data.training
        process_count = get_accelerator().num_processes
        get_windows = shuffled_batches(self.training_windows, process_count, training.seed)

        def sample_batches(step: int) -> list[SampledBatch]:
            rng = np.random.default_rng([training.seed, step])
            return [window.sample_batch(settings.rivals, rng) for window in get_windows(step)]

        steps_per_epoch = math.ceil(len(self.training_windows) / process_count)
        schedule = Schedule(
            steps=min(settings.steps, settings.epochs * steps_per_epoch),
            rate=settings.rate,
            evaluation_count=EVALUATION_COUNT,
            early_stopping_patience=EARLY_STOPPING_PATIENCE,
            seed=training.seed,
        )
        return train(
            self,
            sample_batches,
            schedule,
            validate=self.compute_validation_mrr,
            checkpoint_path=self._get_checkpoint_path(process_count),
            progress=training.progress,
            stage=f"Training {ranker_name}",
        )

    def forward(self, batches: Sequence[SampledBatch]) -> Tensor:
        """Return the mean loss of `batches`."""
        with _disable_autocast():
            return torch.stack([self._compute_loss(batch) for batch in batches]).mean()

    def compute_validation_mrr(self) -> float:
        """Recompute the thread embeddings, and estimate the MRR of `validation_batches`."""
        self._thread_embeddings = None
        candidate_count = get_candidate_count(self.data.training)
        with _disable_autocast():
            reciprocal_ranks = [
                self._score_batch(batch).ranking.estimate_reciprocal_ranks(candidate_count)
                for batch in self.validation_batches
            ]
        return float(torch.cat(reciprocal_ranks).mean())

    def _get_checkpoint_path(self, process_count: int) -> Path | None:
        training = self.data.training
        if training.cache_directory is None:
            return None
        cache_key = (
            self.settings,
            training.seed,
            training.until,
            training.history.revision,
            training.is_frozen,
        )
        return build_checkpoint_path(training.cache_directory, cache_key, process_count)

    def _compute_loss(self, batch: SampledBatch) -> Tensor:
        ranking, queries, member_rows = self._score_batch(batch)
        if self.settings.loss == "softmax":
            ranking_loss = ranking.compute_cross_entropy()
        else:
            ranking_loss = self.network.compute_ranking_loss(ranking)
        positive_rows = member_rows[ranking.positive_indices]
        return ranking_loss + self.network.compute_auxiliary_loss(queries, positive_rows)

    def _score_batch(self, batch: SampledBatch) -> _ScoredBatch:
        device = get_accelerator().device
        to_tensor = partial(torch.as_tensor, device=device)
        member_rows = to_tensor(self.data.member_rows[batch.members])
        if self.training:
            is_dropped = torch.rand(member_rows.shape, device=device) < MEMBER_DROPOUT_RATE
            member_rows = member_rows.masked_fill(is_dropped, UNKNOWN_ROW)
        members = build_member_batch(
            self.data.training.history,
            batch.answer_count,
            batch.members,
            member_rows,
            self._get_thread_embeddings(),
        )
        questions = self.data.questions.select_rows(to_tensor(batch.thread_rows))
        queries = self.network.encode_query(questions)
        ranking = RankingBatch(
            scores=self.network(queries, members),
            positive_indices=to_tensor(batch.positive_indices),
            is_answerer=to_tensor(batch.is_answerer),
            negative_weights=to_tensor(batch.negative_weights),
        )
        return _ScoredBatch(ranking, queries, member_rows)

    def _get_thread_embeddings(self) -> Tensor:
        """Return the history embedding of each thread row, computing the table if necessary."""
        if self._thread_embeddings is None:
            questions = self.data.questions
            question_batches = (
                questions.select_rows(slice(start, start + THREAD_BATCH_SIZE))
                for start in range(0, len(questions.title_ids), THREAD_BATCH_SIZE)
            )
            with enter_inference_mode(self.network), _disable_autocast():
                embeddings = [self.network.encode_history(batch) for batch in question_batches]
                self._thread_embeddings = torch.cat(embeddings)
        return self._thread_embeddings


def _disable_autocast() -> torch.autocast:
    """Use float32: half precision is no faster for such small layers, and causes tied scores."""
    return torch.autocast(get_accelerator().device.type, enabled=False)
