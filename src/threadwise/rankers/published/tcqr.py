"""TCQR (Zhang et al., 2020): several skill embeddings per member, with temporal attention."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from threadwise.rankers.published.inputs import MemberBatch, QuestionBatch
from threadwise.rankers.published.layers import create_embedding
from threadwise.rankers.published.losses import RankingBatch, make_hinge_loss
from threadwise.rankers.published.network import InputShape, NetworkSettings, RankingNetwork
from threadwise.rankers.published.neural_ranker import NeuralRanker
from threadwise.timestamps import DAY_SECONDS

MONTH_SECONDS = round(365.25 / 12 * DAY_SECONDS)
RESOLUTION_MONTHS = (1, 2, 3)  # The length of a time bucket at each resolution.
SHIFTS = (0, 1, 2)  # The number of neighbouring buckets that are averaged on each side.
TIME_ENCODING_BASE = 10_000  # As in the Transformer's sinusoidal position encoding.
SKILL_COUNT = 20
HEAD_DIMENSION = 4  # The cost of a `TemporalAttentionBlock` is proportional to it.
ANSWERER_MARGIN = 10
BEST_ANSWERER_MARGIN = 1
SHIFT_MARGIN = 1
SHIFT_LOSS_WEIGHT = 0.3


class TemporalAttentionBlock(nn.Module):
    """Residual attention among the dimensions of each head, from a question to a member state."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.query = nn.Linear(dimension, dimension)
        self.key_and_value = nn.Conv1d(dimension, 2 * dimension, kernel_size=1)
        self.output = nn.Conv1d(dimension, dimension, kernel_size=1)

    def forward(self, temporal_queries: Tensor, states: Tensor) -> Tensor:
        """Update `states`, with shape (questions, dimension, members).

        Members are the last axis so that the softmax is vectorized over them.
        """
        queries = self.query(temporal_queries).unflatten(1, (-1, HEAD_DIMENSION, 1, 1))
        queries = queries / HEAD_DIMENSION**0.5
        keys_and_values = torch.unflatten(self.key_and_value(states), 1, (2, -1, 1, HEAD_DIMENSION))
        keys, values = keys_and_values.unbind(1)
        weights = (queries * keys).softmax(dim=3)
        head_outputs = (weights * values).sum(dim=3)
        residuals: Tensor = self.output(head_outputs.flatten(1, 2))
        return states + residuals


class TCQRNetwork(RankingNetwork):
    """Attends to a member's skills, and refines the result with one block per time shift.

    Attributes:
        question: The projection of a question's sentence embedding.
        skills: The `SKILL_COUNT` concatenated skill embeddings of each member.
        query: The projection of the attention query over skills.
        mix: The weight of each time resolution in the final score.
    """

    uses_sentence_embeddings = True

    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__(shape, settings)
        dimension = settings.width
        resolution_count = len(RESOLUTION_MONTHS)
        self._dimension = dimension
        self.question = nn.Sequential(
            nn.Dropout(settings.dropout),
            nn.Linear(shape.sentence_dimension, dimension),
            nn.LayerNorm(dimension),
        )
        self.skills = create_embedding(shape.member_count, SKILL_COUNT * dimension)
        self.query = nn.Linear(dimension, dimension)
        self.blocks = nn.ModuleList(TemporalAttentionBlock(dimension) for _ in SHIFTS)
        self.mix = nn.Parameter(torch.full([resolution_count], 1 / resolution_count))

    def encode_query(self, questions: QuestionBatch) -> Tensor:
        """Return the question's embedding, followed by its sum with each time encoding.

        The shape is (questions, 1 + resolutions * shifts, dimension).
        """
        embeddings = self.question(questions.sentence_embeddings)
        months = questions.timestamps // MONTH_SECONDS
        temporal_queries = [
            embeddings + self._encode_time(months // resolution, shift)
            for resolution in RESOLUTION_MONTHS
            for shift in SHIFTS
        ]
        return torch.stack([embeddings, *temporal_queries], dim=1)

    def forward(self, queries: Tensor, members: MemberBatch) -> Tensor:
        scores_by_shift = self._compute_scores_by_shift(queries, members.member_rows[None])
        return torch.einsum("r,qrm->qm", self.mix, scores_by_shift[-1])

    def compute_ranking_loss(self, batch: RankingBatch) -> Tensor:
        answerer_loss = batch.compute_answerer_loss(make_hinge_loss(ANSWERER_MARGIN))
        best_answerer_loss = batch.compute_best_answerer_loss(make_hinge_loss(BEST_ANSWERER_MARGIN))
        return answerer_loss + best_answerer_loss

    def compute_auxiliary_loss(self, queries: Tensor, positive_rows: Tensor) -> Tensor:
        """Train the target member to score higher for a narrow time window than for a wide one."""
        *_, narrow_scores, wide_scores = self._compute_scores_by_shift(
            queries, positive_rows[:, None]
        )
        hinge_loss = make_hinge_loss(SHIFT_MARGIN)
        return SHIFT_LOSS_WEIGHT * hinge_loss(narrow_scores - wide_scores).mean()

    def _compute_scores_by_shift(self, queries: Tensor, member_rows: Tensor) -> list[Tensor]:
        """Return the scores after each block, with shape (questions, resolutions, members).

        `member_rows` has shape (1, members) or (questions, members).
        """
        resolution_count = len(RESOLUTION_MONTHS)
        embeddings = queries[:, 0]
        temporal_queries = torch.unflatten(queries[:, 1:], 1, (resolution_count, len(SHIFTS)))
        states = self._attend_to_skills(temporal_queries[:, 0, 0], member_rows)
        states = states.repeat_interleave(resolution_count, dim=0)
        queries_by_shift = temporal_queries.flatten(0, 1).unbind(1)
        scores_by_shift = []
        for block, shift_queries in zip(self.blocks, queries_by_shift, strict=True):
            normalized_states = layer_norm(states.mT, [self._dimension]).mT.contiguous()
            states = block(shift_queries, normalized_states)
            states_by_resolution = torch.unflatten(states, 0, (-1, resolution_count))
            scores_by_shift.append(torch.einsum("qd,qrdm->qrm", embeddings, states_by_resolution))
        return scores_by_shift

    def _attend_to_skills(self, temporal_queries: Tensor, member_rows: Tensor) -> Tensor:
        """Apply multi-head attention over skills. The shape is (questions, dimension, members)."""
        skills = self.skills(member_rows).unflatten(2, (SKILL_COUNT, -1, HEAD_DIMENSION))
        head_queries = self.query(temporal_queries).unflatten(1, (-1, HEAD_DIMENSION))
        head_queries = head_queries / HEAD_DIMENSION**0.5
        # h indexes heads, and k skills.
        weights = torch.einsum("qhd,qmkhd->qhkm", head_queries, skills).softmax(dim=2)
        return torch.einsum("qhkm,qmkhd->qhdm", weights, skills).flatten(1, 2)

    def _encode_time(self, buckets: Tensor, shift: int) -> Tensor:
        """Average the sinusoidal encodings of the buckets within `shift` of each of `buckets`."""
        offsets = torch.arange(-shift, shift + 1, device=buckets.device)
        neighbour_buckets = buckets[:, None, None] + offsets[:, None]
        exponents = torch.arange(0, self._dimension, 2, device=buckets.device) / self._dimension
        angles = neighbour_buckets / TIME_ENCODING_BASE**exponents
        return torch.cat([angles.sin(), angles.cos()], dim=2).mean(dim=1)


class TCQR(NeuralRanker):
    """The `tcqr` ranker."""

    network_class = TCQRNetwork
    default_settings: ClassVar = {"width": 32}
