"""The pre-training examples and losses: masked words, reputation and, optionally, interest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForMaskedLM

from threadwise.neural.masking import IGNORE_INDEX, compute_mlm_losses, mask_tokens
from threadwise.rankers.expertplm.inputs import TokenSequence
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.rankers.expertplm.training.encoder import (
    REPUTATION_TOKENS,
    PaddedBatch,
    VoteEncoder,
)
from threadwise.rankers.expertplm.votes import (
    MAX_REPUTATION_LEVEL,
    compute_reputations,
    quantize_log_scale,
)
from threadwise.routing.arrays import Indices
from threadwise.routing.ranker import TrainingContext

INTEREST_LOGIT_SCALE = 20  # The inverse temperature of the cosine similarities.
REPUTATION_POSITION = 0


class PretrainingExample(NamedTuple):
    """One chunk of a member's history, or a single title."""

    sequence: TokenSequence
    reputation_level: int | None = None
    # For the interest task: a title that the same member answered outside `sequence`.
    positive_title: TokenSequence | None = None


class PretrainingModel(nn.Module):
    """A `VoteEncoder` with a masked language modelling head."""

    def __init__(self, settings: ExpertPLMSettings) -> None:
        super().__init__()
        self.encoder = VoteEncoder(settings.checkpoint, settings, AutoModelForMaskedLM)
        self.reputation_token_ids = self.encoder.tokenizer.convert_tokens_to_ids(REPUTATION_TOKENS)

    def forward(self, examples: Sequence[PretrainingExample]) -> torch.Tensor:
        """Return the sum of the tasks' mean losses."""
        word_losses = []
        reputation_losses = []
        for batch in self.encoder.iterate_batches([example.sequence for example in examples]):
            token_ids, labels = self._mask_batch(batch, examples)
            losses = compute_mlm_losses(
                self.encoder.transformer,
                labels,
                inputs_embeds=self.encoder.embed_tokens(token_ids, batch.vote_levels),
                attention_mask=batch.attention_mask,
            )
            labelled_positions = (labels != IGNORE_INDEX).nonzero()[:, 1]
            is_reputation = labelled_positions == REPUTATION_POSITION
            word_losses.append(losses[~is_reputation])
            reputation_losses.append(losses[is_reputation])
        # In a joint mean, an example's dozens of masked words would outweigh its one reputation.
        loss = _average_losses(word_losses) + _average_losses(reputation_losses)

        histories = [example.sequence for example in examples if example.positive_title]
        titles = [example.positive_title for example in examples if example.positive_title]
        if titles:
            loss = loss + self._compute_interest_loss(histories, titles)
        return loss

    def _mask_batch(
        self, batch: PaddedBatch, examples: Sequence[PretrainingExample]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Mask random words and the reputation position. Returns the token ids and the labels."""
        tokenizer = self.encoder.tokenizer
        mask_ratio = self.encoder.settings.mask_ratio
        token_ids, labels = mask_tokens(batch.token_ids, tokenizer, mask_ratio)
        for row, example_index in enumerate(batch.indices):
            reputation_level = examples[example_index].reputation_level
            if reputation_level is not None:
                token_ids[row, REPUTATION_POSITION] = tokenizer.mask_token_id
                labels[row, REPUTATION_POSITION] = self.reputation_token_ids[reputation_level]
        return token_ids, labels

    def _compute_interest_loss(
        self, histories: Sequence[TokenSequence], titles: Sequence[TokenSequence]
    ) -> torch.Tensor:
        """Return the in-batch contrastive loss of matching `titles[i]` with `histories[i]`."""
        history_embeddings = nn.functional.normalize(self.encoder.encode_sequences(histories))
        title_embeddings = nn.functional.normalize(self.encoder.encode_sequences(titles))
        logits = INTEREST_LOGIT_SCALE * (title_embeddings @ history_embeddings.T).float()
        return nn.functional.cross_entropy(logits, torch.arange(len(titles), device=logits.device))


def build_examples(training: TrainingContext, encoder: VoteEncoder) -> list[PretrainingExample]:
    """Return the examples of one forum, from its answers before `training.until`."""
    history = training.history
    settings = encoder.settings
    input_builder = encoder.create_input_builder(training)
    answer_count = int(history.answers.created.searchsorted(training.until))
    if settings.lines == "titles":
        thread_rows = np.unique(history.answers.thread_row[:answer_count]).tolist()
        titles = input_builder.build_question_sequences(history, thread_rows)
        return [PretrainingExample(title) for title in titles]

    members = np.setdiff1d(history.answers.member[:answer_count], history.bot_indices)
    levels_by_member = _compute_reputation_levels(training, members) if settings.reputation else {}
    rng = np.random.default_rng(0)
    examples = []
    for member in members.tolist():
        reputation_level = levels_by_member.get(member)
        answer_rows = history.answers_by_member.find_rows(member, answer_count)
        for chunk in input_builder.split_answers(history, answer_rows, training.until):
            positive_title = None
            other_rows = np.setdiff1d(answer_rows, chunk.answer_rows)
            if settings.interest and len(other_rows):
                thread_row = int(history.answers.thread_row[rng.choice(other_rows)])
                (positive_title,) = input_builder.build_question_sequences(history, [thread_row])
            sequence = input_builder.build_chunk_sequence(history, chunk)
            examples.append(PretrainingExample(sequence, reputation_level, positive_title))
    return examples


def _compute_reputation_levels(training: TrainingContext, members: Indices) -> dict[int, int]:
    """Return the level of each of `members`, or no levels if all reputations are equal."""
    reputations = compute_reputations(training.history, training.until)[members]
    if len(np.unique(reputations)) <= 1:
        return {}
    levels = quantize_log_scale(
        reputations, float(reputations.min()), float(reputations.max()), 0, MAX_REPUTATION_LEVEL
    )
    return dict(zip(members.tolist(), levels.tolist(), strict=True))


def _average_losses(losses_by_batch: list[torch.Tensor]) -> torch.Tensor:
    """Return the mean over all batches, or 0 if they are all empty."""
    losses = torch.cat(losses_by_batch)
    return losses.sum() / max(len(losses), 1)
