"""The input tensors of the neural baselines: questions, and members with their histories."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from threadwise.routing.arrays import Indices
from threadwise.routing.history_view import HistoryView

MAX_TITLE_TOKEN_COUNT = 20
MAX_BODY_TOKEN_COUNT = 60
MAX_TAG_COUNT = 3
HISTORY_LENGTH = 30  # A member's history is this many of the questions that they last answered.


class QuestionBatch(NamedTuple):
    """The features of some questions, one per row. Token and tag ids are padded with 0."""

    title_ids: Tensor  # (questions, MAX_TITLE_TOKEN_COUNT)
    body_ids: Tensor  # (questions, MAX_BODY_TOKEN_COUNT)
    tag_ids: Tensor  # (questions, MAX_TAG_COUNT)
    asker_rows: Tensor  # (questions,), in the "askers" vocabulary
    timestamps: Tensor  # (questions,), in Unix seconds
    sentence_embeddings: Tensor  # (questions, dimension); the dimension is 0 if they are unused

    def select_rows(self, rows: Tensor | slice) -> QuestionBatch:
        """Return the questions in `rows`."""
        return QuestionBatch(*(column[rows] for column in self))

    def move_to(self, device: torch.device) -> QuestionBatch:
        """Return the same questions on `device`."""
        return QuestionBatch(*(column.to(device) for column in self))


@dataclass(frozen=True)
class MemberBatch:
    """Some members and their histories, newest question first.

    A history has `HISTORY_LENGTH` slots. Empty slots count as zero vectors, so that a network can
    tell a short history from a long one. The tensors omit the slots that are empty for all members.
    """

    member_rows: Tensor  # (members,), in the "members" vocabulary
    history_embeddings: Tensor  # (members, slots, *the shape of a question's embedding)
    history_mask: Tensor  # (members, slots); false for an empty slot

    def compute_attention_weights(self, logits: Tensor) -> Tensor:
        """Apply a softmax over slots to `logits`, with shape (questions, members, slots).

        Each of the empty slots takes part with the logit 0, so the weights can sum to less than 1.
        """
        empty_counts = HISTORY_LENGTH - self.history_mask.sum(dim=1, keepdim=True)
        empty_logits = empty_counts.log().expand(len(logits), -1, -1)
        masked_logits = logits.masked_fill(~self.history_mask, -torch.inf)
        weights = torch.cat([empty_logits, masked_logits], dim=2).softmax(dim=2)
        return weights[..., 1:]

    def average_histories(self) -> Tensor:
        """Return the mean over all `HISTORY_LENGTH` slots, with shape (members, dimension)."""
        slot_weights = self.history_mask / HISTORY_LENGTH
        return torch.einsum("ms,msd->md", slot_weights, self.history_embeddings)


def build_member_batch(
    history: HistoryView,
    answer_count: int,
    members: Indices,
    member_rows: Tensor,
    thread_embeddings: Tensor,
) -> MemberBatch:
    """Gather the histories of `members` from the first `answer_count` answers.

    `member_rows` has one vocabulary row per member, and `thread_embeddings` one row per thread.
    """
    postings = history.answers_by_member
    lengths = np.minimum(postings.count_rows(members, answer_count), HISTORY_LENGTH)
    newest_answer_rows = postings.find_newest_rows(members, lengths, answer_count)
    slots = np.arange(lengths.max())
    history_mask = slots < lengths[:, None]
    # Slot 0 is the newest answer. An empty slot repeats the oldest, and is masked.
    last_indices = lengths.cumsum()[:, None] - 1
    answer_rows = newest_answer_rows[last_indices - np.minimum(slots, lengths[:, None] - 1)]
    thread_rows = history.answers.thread_row[answer_rows]

    device = thread_embeddings.device
    flat_thread_rows = torch.as_tensor(thread_rows.ravel(), device=device)
    flat_embeddings = thread_embeddings.index_select(0, flat_thread_rows)
    return MemberBatch(
        member_rows=member_rows,
        history_embeddings=torch.unflatten(flat_embeddings, 0, thread_rows.shape),
        history_mask=torch.as_tensor(history_mask, device=device),
    )
