"""CNTN (Qiu and Huang, 2015): a convolutional text encoder and a neural tensor layer."""

import torch
from torch import Tensor, nn

from threadwise.rankers.published.inputs import MemberBatch, QuestionBatch
from threadwise.rankers.published.layers import create_embedding
from threadwise.rankers.published.losses import RankingBatch, make_hinge_loss
from threadwise.rankers.published.network import (
    InputShape,
    NetworkSettings,
    RankingNetwork,
    TrainingData,
)
from threadwise.rankers.published.neural_ranker import NeuralRanker

KERNEL_SIZE = 3
POOLED_VALUE_COUNT = 5  # The k of k-max pooling.
TENSOR_SLICE_COUNT = 5
HINGE_MARGIN = 1


class CNTNNetwork(RankingNetwork):
    """Matches a title's embedding with the mean embedding of the titles in a member's history.

    Attributes:
        words: The token embeddings.
        tensor: The bilinear term of the tensor layer.
        of_question: Its linear term for the question, and its bias.
        of_member: Its linear term for the member.
    """

    uses_histories = True

    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__(shape, settings)
        dimension = settings.width
        token_dimension = 2 * dimension
        self.words = create_embedding(shape.token_count, token_dimension, has_padding=True)
        self.convolution = nn.Sequential(
            nn.Dropout(settings.dropout),
            nn.Conv1d(token_dimension, dimension, KERNEL_SIZE, padding=KERNEL_SIZE - 1),
            nn.ReLU(),
        )
        self.projection = nn.Sequential(
            nn.Linear(POOLED_VALUE_COUNT * dimension, dimension), nn.LayerNorm(dimension)
        )
        self.tensor = nn.Linear(dimension, TENSOR_SLICE_COUNT * dimension, bias=False)
        self.of_question = nn.Linear(dimension, TENSOR_SLICE_COUNT)
        self.of_member = nn.Linear(dimension, TENSOR_SLICE_COUNT, bias=False)
        self.output = nn.Linear(TENSOR_SLICE_COUNT, 1)

    def prepare_training(self, data: TrainingData) -> None:
        data.initialize_token_embeddings(self.words)

    def encode_history(self, questions: QuestionBatch) -> Tensor:
        feature_maps = self.convolution(self.words(questions.title_ids).transpose(1, 2))
        # k-max pooling retains the largest values of each channel in their original order.
        top_positions = feature_maps.topk(POOLED_VALUE_COUNT).indices.sort().values
        embeddings: Tensor = self.projection(feature_maps.gather(2, top_positions).flatten(1))
        return embeddings

    def encode_query(self, questions: QuestionBatch) -> Tensor:
        return self.encode_history(questions)

    def forward(self, queries: Tensor, members: MemberBatch) -> Tensor:
        dimension = queries.shape[1]
        member_embeddings = members.average_histories()
        slices = self.tensor(queries).unflatten(1, (TENSOR_SLICE_COUNT, -1)) / dimension**0.5
        bilinear_terms = torch.einsum("qkd,md->qmk", slices, member_embeddings)
        question_terms = self.of_question(queries)[:, None]
        hidden = bilinear_terms + question_terms + self.of_member(member_embeddings)
        scores: Tensor = self.output(hidden.tanh())
        return scores[..., 0]

    def compute_ranking_loss(self, batch: RankingBatch) -> Tensor:
        return batch.compute_pairwise_loss(make_hinge_loss(HINGE_MARGIN))


class CNTN(NeuralRanker):
    """The `cntn` ranker."""

    network_class = CNTNNetwork
