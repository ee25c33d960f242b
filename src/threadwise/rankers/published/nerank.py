"""NeRank (Li et al., 2019): a graph embedding of askers, questions and answerers, and a CNN."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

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
from threadwise.rankers.published.random_walks import Graph
from threadwise.rankers.published.vocabulary import UNKNOWN_ROW

WALKS_PER_STEP = 8
WALK_LENGTH = 14
WINDOW_SIZE = 4
NEGATIVE_COUNT = 3
CHANNEL_COUNT = 64  # For each filter height.
MAX_SEED = 2**62


class NeRankNetwork(RankingNetwork):
    """Convolves the stacked embeddings of the asker, the question and a member.

    Graph nodes are numbered with the answerers first, then the askers, then the thread rows.

    Attributes:
        words: The token embeddings.
        reader: The LSTM that encodes a title.
        people: The embeddings of the answerer and asker nodes.
        people_as_context: The skip-gram context embeddings of those nodes.
        question_as_context: Maps a title's embedding to its skip-gram context embedding.
        of_member: The filter rows that cover the member, for heights 1, 2 and 3.
        of_question: The filter rows that cover the question, for heights 2 and 3.
        of_asker: The filter row that covers the asker, for height 3.
    """

    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__(shape, settings)
        dimension = settings.width
        person_count = shape.member_count + shape.asker_count
        self._first_asker_node = shape.member_count
        self._first_question_node = person_count
        self.words = create_embedding(shape.token_count, dimension, has_padding=True)
        self.dropout = nn.Dropout(settings.dropout)
        self.reader = nn.LSTM(dimension, dimension, batch_first=True)
        self.people = create_embedding(person_count, dimension)
        self.people_as_context = create_embedding(person_count, dimension)
        self.question_as_context = nn.Linear(dimension, dimension)
        # A filter that spans whole embeddings is a sum of one linear map per row that it covers.
        self.of_member = nn.Linear(dimension, 3 * CHANNEL_COUNT)
        self.of_question = nn.Linear(dimension, 2 * CHANNEL_COUNT, bias=False)
        self.of_asker = nn.Linear(dimension, CHANNEL_COUNT, bias=False)
        self.output = nn.Linear(3 * CHANNEL_COUNT, 1, bias=False)

    def prepare_training(self, data: TrainingData) -> None:
        data.initialize_token_embeddings(self.words)
        self._title_ids = data.questions.title_ids
        self._graph = self._build_graph(data)

    def encode_query(self, questions: QuestionBatch) -> Tensor:
        """Return the asker's and the title's embeddings, with shape (questions, 2, dimension)."""
        asker_embeddings = self.people(self._first_asker_node + questions.asker_rows)
        title_embeddings = self._encode_titles(questions.title_ids)
        return torch.stack([asker_embeddings, title_embeddings], dim=1)

    def forward(self, queries: Tensor, members: MemberBatch) -> Tensor:
        # Filter positions that do not cover the member are omitted: they add a constant.
        asker_embeddings, title_embeddings = queries.unbind(1)
        height_2_terms, height_3_terms = self.of_question(title_embeddings).chunk(2, dim=1)
        height_1_terms = torch.zeros_like(height_2_terms)
        height_3_terms = height_3_terms + self.of_asker(asker_embeddings)
        query_terms = torch.cat([height_1_terms, height_2_terms, height_3_terms], dim=1)
        member_terms = self.of_member(self.people(members.member_rows))
        scores: Tensor = self.output((query_terms[:, None] + member_terms).relu())
        return scores[..., 0]

    def compute_ranking_loss(self, batch: RankingBatch) -> Tensor:
        # The target member is compared with both the other answerers and random members.
        random_member_loss = batch.compute_pairwise_loss(_compute_sigmoid_loss)
        answerer_loss = batch.compute_answerer_loss(_compute_sigmoid_loss)
        best_answerer_loss = batch.compute_best_answerer_loss(_compute_sigmoid_loss)
        return answerer_loss + (best_answerer_loss + random_member_loss) / 2

    def compute_auxiliary_loss(self, queries: Tensor, positive_rows: Tensor) -> Tensor:
        """Return the skip-gram loss of random walks. Other walks supply the negatives."""
        centers, contexts = self._embed_walks(self._sample_walks(queries.device))
        positions = torch.arange(WALK_LENGTH, device=queries.device)
        is_in_window = (positions[:, None] - positions).abs() <= WINDOW_SIZE
        is_in_window.fill_diagonal_(False)
        positive_logits, *negative_logits = (
            (centers @ contexts.roll(shift, dims=0).mT)[:, is_in_window]
            for shift in range(1 + NEGATIVE_COUNT)
        )
        positive_terms = logsigmoid(positive_logits)
        negative_terms = logsigmoid(-torch.stack(negative_logits)).sum(dim=0)
        return -(positive_terms + negative_terms).mean() / (1 + NEGATIVE_COUNT)

    def _build_graph(self, data: TrainingData) -> Graph:
        """Connect each training question to its answerers and asker, except unknown ones."""
        asker_rows = data.questions.asker_rows.tolist()
        edges = []
        for target in data.training.targets:
            answerer_rows = data.member_rows[list(target.answerers)].tolist()
            person_nodes = [row for row in answerer_rows if row != UNKNOWN_ROW]
            asker_row = asker_rows[target.thread_row]
            if asker_row != UNKNOWN_ROW:
                person_nodes.append(self._first_asker_node + asker_row)
            question_node = self._first_question_node + target.thread_row
            edges += [(person_node, question_node) for person_node in person_nodes]
        return Graph(np.array(edges, np.int64).reshape(-1, 2))

    def _sample_walks(self, device: torch.device) -> Tensor:
        """Return walks that start at a person, so that people are at the even positions."""
        rng = np.random.default_rng(int(torch.randint(MAX_SEED, ())))
        # The graph is bipartite and people have the lower numbers, so they fill the first half.
        source_nodes = self._graph.source_nodes
        start_nodes = rng.choice(source_nodes[: len(source_nodes) // 2], WALKS_PER_STEP)
        walks = self._graph.sample_walks(start_nodes, WALK_LENGTH, rng)
        return torch.as_tensor(walks, device=device)

    def _embed_walks(self, walks: Tensor) -> tuple[Tensor, Tensor]:
        """Return center and context embeddings, each with shape (walks, length, dimension)."""
        person_nodes = walks[:, ::2]
        thread_rows = walks[:, 1::2] - self._first_question_node
        title_embeddings = self._encode_titles(self._title_ids[thread_rows.flatten()])
        title_embeddings = torch.unflatten(title_embeddings, 0, thread_rows.shape)
        centers = _interleave_positions(self.people(person_nodes), title_embeddings)
        contexts = _interleave_positions(
            self.people_as_context(person_nodes), self.question_as_context(title_embeddings)
        )
        return centers, contexts

    def _encode_titles(self, title_ids: Tensor) -> Tensor:
        """Return the LSTM's output at the last token of each title."""
        outputs: Tensor = self.reader(self.dropout(self.words(title_ids)))[0]
        last_positions = build_token_mask(title_ids).sum(dim=1) - 1
        return outputs[torch.arange(len(title_ids)), last_positions]


class NeRank(NeuralRanker):
    """The `nerank` ranker."""

    network_class = NeRankNetwork


def _compute_sigmoid_loss(differences: Tensor) -> Tensor:
    return (-differences).sigmoid()


def _interleave_positions(even_embeddings: Tensor, odd_embeddings: Tensor) -> Tensor:
    return torch.stack([even_embeddings, odd_embeddings], dim=2).flatten(1, 2)
