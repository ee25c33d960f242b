"""RMRN (Fu et al., 2020): a recurrent memory reasoning network over a member's history."""

import torch
from torch import Tensor, nn

from threadwise.neural.pretrained import apply_mean_pooling
from threadwise.rankers.published.inputs import MemberBatch, QuestionBatch
from threadwise.rankers.published.layers import build_token_mask, create_embedding
from threadwise.rankers.published.losses import RankingBatch
from threadwise.rankers.published.network import (
    InputShape,
    NetworkSettings,
    RankingNetwork,
    TrainingData,
)
from threadwise.rankers.published.neural_ranker import NeuralRanker

CELL_COUNT = 3
NEGATIVE_COUNT = 19
MIN_UNIFORM_SAMPLE = 1e-9  # Keeps the Gumbel noise finite.


class RMRNNetwork(RankingNetwork):
    """A chain of MAC cells, each of which attends to the history for one aspect of the question.

    Attributes:
        words: The token embeddings.
        reader: The bidirectional GRU that encodes a title.
        aspects: One projection of the title's embedding per cell.
        control: The control unit, which attends to the title's tokens.
        read: The read unit, which attends to the history.
        write: The write unit, which computes a new memory state.
        gate: The weight of the new memory state against the previous one.
    """

    uses_histories = True

    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__(shape, settings)
        dimension = settings.width
        self.words = create_embedding(shape.token_count, dimension, has_padding=True)
        self.dropout = nn.Dropout(settings.dropout)
        self.reader = nn.GRU(dimension, dimension // 2, batch_first=True, bidirectional=True)
        self.norm = nn.LayerNorm(dimension)
        self.aspects = nn.ModuleList(nn.Linear(dimension, dimension) for _ in range(CELL_COUNT))
        self.control = nn.Linear(2 * dimension, dimension)
        self.read = nn.Linear(dimension, dimension)
        self.write = nn.Linear(2 * dimension, dimension)
        self.gate = nn.Linear(dimension, 1)
        self.head = nn.Sequential(
            nn.Linear(3 * dimension, dimension), nn.ReLU(), nn.Linear(dimension, 1)
        )

    def prepare_training(self, data: TrainingData) -> None:
        data.initialize_token_embeddings(self.words)

    def encode_history(self, questions: QuestionBatch) -> Tensor:
        _, title_embeddings = self._encode_titles(questions.title_ids)
        return title_embeddings

    def encode_query(self, questions: QuestionBatch) -> Tensor:
        """Return the title's embedding, followed by the control state of each cell.

        The shape is (questions, 1 + `CELL_COUNT`, dimension).
        """
        token_states, title_embeddings = self._encode_titles(questions.title_ids)
        is_padding = ~build_token_mask(questions.title_ids)
        states = [title_embeddings]
        for aspect in self.aspects:
            control_query = self.control(torch.cat([states[-1], aspect(title_embeddings)], dim=1))
            logits = torch.einsum("qd,qtd->qt", control_query, token_states)
            weights = logits.masked_fill(is_padding, -torch.inf).softmax(dim=1)
            states.append(self.norm(torch.einsum("qt,qtd->qd", weights, token_states)))
        return torch.stack(states, dim=1)

    def forward(self, queries: Tensor, members: MemberBatch) -> Tensor:
        title_embeddings, *control_states = queries[:, None].unbind(2)
        memory = members.average_histories().expand(len(queries), -1, -1)
        for control_state in control_states:
            retrieved = self._read_histories(control_state, memory, members)
            new_memory = self.write(torch.cat([retrieved, memory], dim=2))
            memory = memory.lerp(new_memory, self.gate(control_state).sigmoid())
        features = [memory, memory * title_embeddings, title_embeddings.expand_as(memory)]
        scores: Tensor = self.head(torch.cat(features, dim=2))
        return scores[..., 0]

    def compute_ranking_loss(self, batch: RankingBatch) -> Tensor:
        return batch.compute_cross_entropy(NEGATIVE_COUNT)

    def _read_histories(
        self, control_state: Tensor, memory: Tensor, members: MemberBatch
    ) -> Tensor:
        """Attend to each member's history. The shape is (questions, members, dimension)."""
        dimension = memory.shape[2]
        read_query = control_state * (1 + self.read(memory)) / dimension**0.5
        logits = torch.einsum("qmd,msd->qms", read_query, members.history_embeddings)
        if self.training:
            # Gumbel noise makes the selection of a history slot nearly discrete.
            uniform_samples = torch.rand_like(logits).clamp(min=MIN_UNIFORM_SAMPLE)
            logits = logits - (-uniform_samples.log()).log()
        weights = members.compute_attention_weights(logits)
        return torch.einsum("qms,msd->qmd", weights, members.history_embeddings)

    def _encode_titles(self, title_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the GRU's output for each token, and its normalized mean for each title."""
        token_states, _ = self.reader(self.dropout(self.words(title_ids)))
        mean_states = apply_mean_pooling(token_states, build_token_mask(title_ids))
        return token_states, self.norm(mean_states)


class RMRN(NeuralRanker):
    """The `rmrn` ranker."""

    network_class = RMRNNetwork
