"""The settings and the interface of the five neural baselines."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, PositiveInt
from sklearn.decomposition import PCA
from tokenizers import Tokenizer
from torch import Tensor, nn

from threadwise.presets import PositiveFiniteFloat
from threadwise.rankers.published.base import BaselineSettings
from threadwise.rankers.published.inputs import MemberBatch, QuestionBatch
from threadwise.rankers.published.losses import RankingBatch
from threadwise.routing.arrays import Indices
from threadwise.routing.ranker import TrainingContext

PRETRAINED_EMBEDDING_STD = 0.5


class NetworkSettings(BaselineSettings, frozen=True):
    """The settings of a neural baseline. The field names are stored and used by `--set`."""

    width: Annotated[int, Field(gt=0, multiple_of=4)] = 64  # The hidden dimension.
    steps: PositiveInt = 1000  # Training ends after `steps` or `epochs`, whichever is first.
    batch: PositiveInt = 64  # Questions per batch.
    rivals: PositiveInt = 32  # Negatives sampled per batch, in addition to its answerers.
    rate: PositiveFiniteFloat = 3e-3  # The peak learning rate.
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    newest: Annotated[float, Field(gt=0, le=1)] = 1.0  # The fraction of questions to train on.
    loss: Literal["published", "softmax"] = "published"


class InputShape(NamedTuple):
    """The sizes that depend on the forum. They are stored in this order as the tensor "shape"."""

    token_count: int
    tag_count: int
    member_count: int
    asker_count: int
    sentence_dimension: int
    has_bodies: int  # 1 if any question has both a title and a body, else 0.


@dataclass(frozen=True)
class TrainingData:
    """The data that a network can use in training, in addition to its batches."""

    training: TrainingContext
    tokenizer: Tokenizer
    questions: QuestionBatch  # Indexed by thread row.
    member_rows: Indices  # The row in the "members" vocabulary of each member index.

    def initialize_token_embeddings(self, embedding: nn.Embedding) -> None:
        """Copy a PCA projection of each token's sentence embedding into `embedding`.

        If the forum has no sentence encoder, `embedding` is not changed.
        """
        encoder = self.training.history.encoder
        if encoder is None:
            return
        token_ids = range(1, embedding.num_embeddings)  # Row 0 is padding.
        token_texts = self.tokenizer.decode_batch([[token_id] for token_id in token_ids])
        sentence_embeddings = encoder.encode(token_texts)
        dimension = min(embedding.embedding_dim, *sentence_embeddings.shape)
        projected = PCA(dimension, svd_solver="covariance_eigh").fit_transform(sentence_embeddings)
        scaled = projected / projected.std() * PRETRAINED_EMBEDDING_STD
        embedding.weight.data[1:, :dimension] = torch.from_numpy(scaled)


class RankingNetwork(nn.Module, ABC):
    """Scores members for questions.

    The attribute names of a subclass are the tensor names of saved models, so they cannot change.
    In einsum equations, q indexes questions, m members, s history slots and d dimensions.
    """

    uses_histories: ClassVar[bool] = False
    uses_sentence_embeddings: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__()

    def prepare_training(self, data: TrainingData) -> None:
        """Initialize weights and training-only state from `data`. Called once, before training."""

    def encode_history(self, questions: QuestionBatch) -> Tensor:
        """Return the embeddings of `questions` as history items; of dimension 0 if unused."""
        return questions.sentence_embeddings[:, :0]

    @abstractmethod
    def encode_query(self, questions: QuestionBatch) -> Tensor:
        """Return everything that depends on a question alone, with shape (questions, ...)."""

    @abstractmethod
    def forward(self, queries: Tensor, members: MemberBatch) -> Tensor:
        """Score `members` for the results of `encode_query`. The shape is (questions, members)."""

    @abstractmethod
    def compute_ranking_loss(self, batch: RankingBatch) -> Tensor:
        """Return the ranking loss that the network's paper uses."""

    def compute_auxiliary_loss(self, queries: Tensor, positive_rows: Tensor) -> Tensor | float:
        """Return the paper's other losses. `positive_rows` has each target's vocabulary row."""
        return 0.0
