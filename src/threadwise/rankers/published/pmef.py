"""PMEF (Peng et al., 2022): personalized attention over three views: title, body and tags."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from threadwise.neural.pretrained import apply_mean_pooling
from threadwise.rankers.published.inputs import MemberBatch, QuestionBatch
from threadwise.rankers.published.layers import build_token_mask, create_embedding
from threadwise.rankers.published.losses import RankingBatch
from threadwise.rankers.published.network import InputShape, NetworkSettings, RankingNetwork
from threadwise.rankers.published.neural_ranker import NeuralRanker

TITLE_TOKEN_COUNT = 15
NEGATIVE_COUNT = 19
ENCODER_LAYER_COUNT = 2
ATTENTION_HEAD_COUNT = 2


class PMEFNetwork(RankingNetwork):
    """Matches a question with a member's history in each view. Absent views are omitted.

    Attributes:
        words: The token embeddings.
        tags: The tag embeddings.
        members: The member embeddings.
        texts: The encoders of the title and of the body.
        as_target: One projection per view, applied to the question that is being routed.
        for_target: Maps a member's embedding to an attention query over that question's views.
        for_history: Maps a member's embedding to an attention query over the history's views.
    """

    uses_histories = True

    def __init__(self, shape: InputShape, settings: NetworkSettings) -> None:
        super().__init__(shape, settings)
        dimension = settings.width
        text_view_count = 2 if shape.has_bodies else 1
        has_tags = shape.tag_count > 1  # Row 0 is padding.
        view_count = text_view_count + has_tags
        self.words = create_embedding(shape.token_count, dimension, has_padding=True)
        self.tags = create_embedding(shape.tag_count, dimension, has_padding=True)
        self.members = create_embedding(shape.member_count, dimension)
        self.texts = nn.ModuleList(_create_text_encoder(settings) for _ in range(text_view_count))
        self.as_target = nn.ModuleList(nn.Linear(dimension, dimension) for _ in range(view_count))
        self.for_target = nn.Linear(dimension, dimension)
        self.for_history = nn.Linear(dimension, dimension)
        self.dropout = nn.Dropout(settings.dropout)
        output_layer = nn.Linear(dimension, 1)
        # Start at the prior log-odds, which the first steps would otherwise have to learn.
        nn.init.constant_(output_layer.bias, -math.log(NEGATIVE_COUNT))
        self.head = nn.Sequential(nn.Linear(2 * dimension, dimension), nn.ReLU(), output_layer)

    def encode_history(self, questions: QuestionBatch) -> Tensor:
        """Return the view embeddings, with shape (questions, views, dimension)."""
        text_ids = (questions.title_ids[:, :TITLE_TOKEN_COUNT], questions.body_ids)
        views = [
            apply_mean_pooling(encoder(self.words(token_ids)), build_token_mask(token_ids))
            for encoder, token_ids in zip(self.texts, text_ids, strict=False)
        ]
        tag_ids = questions.tag_ids
        views.append(apply_mean_pooling(self.tags(tag_ids), build_token_mask(tag_ids)))
        view_count = len(self.as_target)
        return torch.stack(views[:view_count], dim=1)

    def encode_query(self, questions: QuestionBatch) -> Tensor:
        views = self.encode_history(questions).unbind(1)
        projected_views = [
            projection(view) for projection, view in zip(self.as_target, views, strict=True)
        ]
        return torch.stack(projected_views, dim=1)

    def forward(self, queries: Tensor, members: MemberBatch) -> Tensor:
        history_views = []
        for query_view, slot_embeddings in zip(
            queries.unbind(1), members.history_embeddings.unbind(2), strict=True
        ):
            logits = torch.einsum("qd,msd->qms", query_view, slot_embeddings)
            weights = members.compute_attention_weights(logits)
            history_views.append(torch.einsum("qms,msd->qmd", weights, slot_embeddings))
        member_embeddings = self.members(members.member_rows)
        query_views = [view[:, None] for view in queries.unbind(1)]
        fused_queries = _fuse_views(self.for_target(member_embeddings), query_views)
        fused_histories = _fuse_views(self.for_history(member_embeddings), history_views)
        features = torch.cat([fused_queries, fused_histories], dim=2)
        scores: Tensor = self.head(self.dropout(features))
        return scores[..., 0]

    def compute_ranking_loss(self, batch: RankingBatch) -> Tensor:
        """Return the binary cross-entropy of one positive and `NEGATIVE_COUNT` negatives."""
        positive_loss = softplus(-batch.positive_scores).mean()
        negative_loss = batch.compute_negative_mean(softplus(batch.scores))
        return positive_loss + NEGATIVE_COUNT * negative_loss


class PMEF(NeuralRanker):
    """The `pmef` ranker."""

    network_class = PMEFNetwork


def _create_text_encoder(settings: NetworkSettings) -> nn.Module:
    dimension = settings.width
    layers = [
        nn.TransformerEncoderLayer(
            dimension, ATTENTION_HEAD_COUNT, dimension, dropout=0.0, batch_first=True
        )
        for _ in range(ENCODER_LAYER_COUNT)
    ]
    return nn.Sequential(
        *layers, nn.Dropout(settings.dropout), nn.Linear(dimension, dimension), nn.ReLU()
    )


def _fuse_views(attention_queries: Tensor, views: list[Tensor]) -> Tensor:
    """Average `views` with each member's attention weights, to (questions, members, dimension)."""
    stacked_views = torch.stack(views)
    weights = (stacked_views * attention_queries).sum(dim=3, keepdim=True).softmax(dim=0)
    return (weights * stacked_views).sum(dim=0)
