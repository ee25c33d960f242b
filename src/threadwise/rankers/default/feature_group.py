"""The definition of a group of named features, and the inputs that all groups share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from threadwise.rankers.default.padded_rows import BLOCK_WIDTH, PaddedRows
from threadwise.routing.arrays import Array, Floats, Indices
from threadwise.routing.case import Case

MAX_MEMBER_ANSWER_COUNT = 192  # A member's newest answers are weighted; older ones only count.
BACKGROUND_ANSWER_COUNT = 12 * MAX_MEMBER_ANSWER_COUNT  # The newest ones give the forum's averages.
# The z-score of the question's embedding; and the lexical similarity in tags, question and answer.
SIMILARITY_NAMES = ("embedding", "tags", "question_words", "answer_words")
MIN_DECAY_EXPONENT = -30  # Avoids subnormal numbers, which processors handle very slowly.

# Maps each column name to one value per member, or to one value for all members.
type Columns = Mapping[str, Array | float]


@dataclass(frozen=True)
class FeatureInputs:
    """The answers of the members to describe, and their similarities to the question."""

    case: Case
    members: Indices
    member_answers: PaddedRows
    # The blocks of `member_answers`, followed by blocks of the forum's newest answers.
    answer_rows: Indices  # Shape (block_count, BLOCK_WIDTH).
    mask: Floats  # Shape (block_count, BLOCK_WIDTH); 0 for padding.
    similarities: Floats  # Shape (len(SIMILARITY_NAMES), block_count, BLOCK_WIDTH).

    @classmethod
    def from_case(cls, case: Case, members: Indices) -> FeatureInputs:
        """Gather the inputs for `members`, each of whom must have a visible answer."""
        postings = case.history.answers_by_member
        member_answers = PaddedRows.from_postings(postings, members, MAX_MEMBER_ANSWER_COUNT)
        offsets = np.arange(BACKGROUND_ANSWER_COUNT).reshape(-1, BLOCK_WIDTH)
        background_rows = case.answer_count - 1 - offsets
        rows = np.vstack([member_answers.rows, np.maximum(background_rows, 0)])
        mask = np.vstack([member_answers.mask, background_rows >= 0])
        similarities = [
            case.compute_z_scores(case.compute_similarities(rows)),
            case.tags.similarity.take(rows),
            case.question_words.similarity.take(rows),
            case.answer_words.similarity.take(rows),
        ]
        return cls(case, members, member_answers, rows, mask, np.array(similarities))


@dataclass(frozen=True)
class FeatureGroup:
    """Related features that one function computes.

    `compute` returns a value for each of `column_names`. A saved model identifies a feature as
    "name.column_name", so rename a column whenever its meaning changes.
    """

    name: str
    column_names: tuple[str, ...]
    compute: Callable[[FeatureInputs], Columns]


def compute_decay_weights(ages: Floats, half_lives: Floats) -> Floats:
    """Return `0.5 ** (age / half_life)`, with shape (len(half_lives), *ages.shape)."""
    exponents: Floats = np.multiply.outer(-math.log(2) / half_lives, ages)
    exponents.clip(MIN_DECAY_EXPONENT, 0, out=exponents)
    return np.exp(exponents, out=exponents)
