"""The fine-tuned network: a question tower, an expert tower and a head that scores their pairs."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from threadwise.neural.hardware import enter_inference_mode, get_accelerator
from threadwise.neural.pretrained import freeze_lower_layers
from threadwise.rankers.expertplm.activity import ACTIVITY_FEATURE_COUNT
from threadwise.rankers.expertplm.inputs import TokenSequence
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.rankers.expertplm.training.encoder import VoteEncoder
from threadwise.rankers.expertplm.training.sampling import FinetuningBatch

HIDDEN_DIMENSION = 100
ACTIVITY_HIDDEN_DIMENSION = 32
DROPOUT_RATE = 0.2
MAX_COSINE_SCALE = 16.0  # A sigmoid gate scales it, and starts at about one half.
STD_EPSILON = 1e-6


class Tower(nn.Module):
    """An encoder, followed by its half of the head's first layer.

    That layer is linear in the concatenated embeddings, so it is the sum of the two projections,
    and the expert's can be cached. The output has `HIDDEN_DIMENSION` projected values, followed by
    the unit-length embedding if the `product` setting is true.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, checkpoint: str | Path, settings: ExpertPLMSettings) -> None:
        super().__init__()
        self.uses_cosine = settings.product
        self.encoder = VoteEncoder(checkpoint, settings)
        dimension = self.encoder.transformer.config.hidden_size
        self.projection = nn.Sequential(
            nn.Dropout(DROPOUT_RATE), nn.Linear(dimension, HIDDEN_DIMENSION)
        )
        self.register_buffer("mean", torch.zeros(dimension))
        self.register_buffer("std", torch.ones(()))
        # The encoder's outputs by input while it is frozen, and None while it is trainable.
        self._embedding_cache: dict[TokenSequence, torch.Tensor] | None = None

    def fit_standardization(self, sequences: Sequence[TokenSequence]) -> None:
        """Estimate `mean` and `std` from `sequences`.

        BERT's embeddings have a large common component, which would dominate the head's input.
        """
        with enter_inference_mode(self):
            embeddings = self.encoder.encode_sequences(sequences)
        self.mean = embeddings.mean(dim=0)
        self.std = (embeddings - self.mean).square().mean().sqrt() + STD_EPSILON

    def freeze_encoder(self) -> None:
        """Stop training the encoder, and cache its outputs."""
        self.encoder.requires_grad_(False)
        self._embedding_cache = {}

    def unfreeze_encoder(self, frozen_block_count: int) -> None:
        """Train all but the lowest `frozen_block_count` blocks. The embeddings are the first."""
        self.encoder.requires_grad_(True)
        self._embedding_cache = None
        if frozen_block_count:
            frozen_layer_count = frozen_block_count - 1
            freeze_lower_layers(self.encoder.transformer, frozen_layer_count)
            # Trainable vote embeddings would extend the backward pass through the frozen layers.
            self.encoder.vote_embeddings.requires_grad_(frozen_layer_count == 0)

    def encode_sequences(self, sequences: Sequence[TokenSequence]) -> torch.Tensor:
        """Return the tower's output, with one row for each of `sequences`."""
        cache = self._embedding_cache
        if cache is None:
            return self._project_embeddings(self.encoder.encode_sequences(sequences))
        new_sequences = [sequence for sequence in dict.fromkeys(sequences) if sequence not in cache]
        if new_sequences:
            with enter_inference_mode(self.encoder):
                new_embeddings = self.encoder.encode_sequences(new_sequences)
            cache.update(zip(new_sequences, new_embeddings, strict=True))
        return self._project_embeddings(torch.stack([cache[sequence] for sequence in sequences]))

    def forward(self, token_ids: torch.Tensor, vote_levels: torch.Tensor) -> torch.Tensor:
        """Return the tower's output for unpadded sequences. This is the exported graph."""
        return self._project_embeddings(self.encoder(token_ids, vote_levels))

    def _project_embeddings(self, embeddings: torch.Tensor) -> torch.Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):
            standardized = (embeddings - self.mean) / self.std
            projected: torch.Tensor = self.projection(standardized)
            if not self.uses_cosine:
                return projected
            return torch.cat([projected, nn.functional.normalize(standardized)], dim=1)


class ScoringHead(nn.Module):
    """Sums an MLP over both towers' outputs, an activity bias and an optional cosine term."""

    def __init__(self, uses_cosine: bool) -> None:
        super().__init__()
        self.uses_cosine = uses_cosine
        self.output_layer = nn.Linear(HIDDEN_DIMENSION, 1, bias=False)
        nn.init.zeros_(self.output_layer.weight)
        self.activity_mlp = nn.Sequential(
            nn.Linear(ACTIVITY_FEATURE_COUNT, ACTIVITY_HIDDEN_DIMENSION),
            nn.ReLU(),
            nn.Linear(ACTIVITY_HIDDEN_DIMENSION, 2),
        )

    def forward(
        self, questions: torch.Tensor, experts: torch.Tensor, activity_features: torch.Tensor
    ) -> torch.Tensor:
        """Return scores of shape (questions, experts).

        `activity_features` has shape (questions, experts, ACTIVITY_FEATURE_COUNT).
        """
        question_projections = questions[:, None, :HIDDEN_DIMENSION]
        expert_projections = experts[None, :, :HIDDEN_DIMENSION]
        hidden_states = torch.relu(question_projections + expert_projections)
        mlp_scores = self.output_layer(hidden_states)[..., 0]
        activity_biases, gate_logits = self.activity_mlp(activity_features).unbind(-1)
        scores: torch.Tensor = mlp_scores + activity_biases
        if self.uses_cosine:
            # Zeroing the questions' projections avoids slicing the larger `experts` matrix.
            unit_questions = questions[:, HIDDEN_DIMENSION:]
            cosines = nn.functional.pad(unit_questions, (HIDDEN_DIMENSION, 0)) @ experts.T
            # The gate can learn that an embedding of more answers is more reliable.
            scores = scores + MAX_COSINE_SCALE * torch.sigmoid(gate_logits) * cosines
        return scores


class TwoTowerModel(nn.Module):
    """Two towers that start from the same checkpoint and share no weights, and their head."""

    def __init__(self, checkpoint: str | Path, settings: ExpertPLMSettings) -> None:
        super().__init__()
        self.question_tower = Tower(checkpoint, settings)
        self.expert_tower = Tower(checkpoint, settings)
        self.towers = (self.question_tower, self.expert_tower)
        self.head = ScoringHead(settings.product)

    def forward(self, batches: Sequence[FinetuningBatch]) -> torch.Tensor:
        """Return the mean softmax cross-entropy of the target members in `batches`."""
        return torch.stack([self._compute_loss(batch) for batch in batches]).mean()

    def compute_scores(self, batch: FinetuningBatch) -> torch.Tensor:
        """Return the scores of `batch` without offsets, with shape (questions, members)."""
        device = get_accelerator().device
        questions = self.question_tower.encode_sequences(batch.questions)
        chunks = self.expert_tower.encode_sequences(batch.chunks)
        pooling_weights = torch.as_tensor(batch.pooling_weights, device=device)
        activity_features = torch.as_tensor(batch.activity_features, device=device)
        with torch.autocast(device.type, enabled=False):
            scores: torch.Tensor = self.head(questions, pooling_weights @ chunks, activity_features)
        return scores

    def _compute_loss(self, batch: FinetuningBatch) -> torch.Tensor:
        scores = self.compute_scores(batch)
        logits = scores + torch.as_tensor(batch.logit_offsets, device=scores.device)
        target_columns = torch.as_tensor(batch.target_columns, device=scores.device)
        total_loss = nn.functional.cross_entropy(logits, target_columns, reduction="sum")
        return total_loss / batch.expected_question_count
