"""Row lists of unequal length in fixed-width blocks, for vectorized work with little padding."""

from dataclasses import dataclass

import numpy as np

from threadwise.routing.arrays import Floats, Indices, concatenate_ranges
from threadwise.routing.index.postings import PostingsView

BLOCK_WIDTH = 32


@dataclass(frozen=True)
class PaddedRows:
    """Each member's newest table rows, newest first, in as many consecutive blocks as they need."""

    rows: Indices  # Shape (block_count, width); 0 for padding.
    mask: Floats  # Shape (block_count, width); 1 for a row and 0 for padding.
    first_blocks: Indices  # The index of each member's first block.
    total_counts: Indices  # Each member's number of rows, including those beyond `max_count`.

    @classmethod
    def from_postings(cls, postings: PostingsView, members: Indices, max_count: int) -> PaddedRows:
        """Gather up to `max_count` rows per member. It is below or a multiple of `BLOCK_WIDTH`.

        A member with fewer than `max_count` rows has at least one cell of padding.
        """
        width = min(max_count, BLOCK_WIDTH)
        total_counts = postings.count_rows(members)
        counts = np.minimum(total_counts, max_count)
        block_counts = np.minimum(counts // width + 1, max_count // width)
        first_blocks = block_counts.cumsum() - block_counts

        # Reversing both the members and the result yields each member's rows newest first.
        newest_rows = postings.find_newest_rows(members[::-1], max_count)[::-1]
        cells = concatenate_ranges(first_blocks * width + counts, counts)
        rows = np.zeros((block_counts.sum(), width), np.int64)
        rows.reshape(-1)[cells] = newest_rows
        mask = np.zeros(rows.shape, np.float32)
        mask.reshape(-1)[cells] = 1
        return cls(rows, mask, first_blocks, total_counts)

    def reduce_by_member(self, operation: np.ufunc, values: Floats) -> Floats:
        """Reduce `values` of shape (..., block_count, width) to shape (..., member_count)."""
        width = values.shape[-1]
        flat_values = values.reshape(*values.shape[:-2], -1)
        reduced_values: Floats = operation.reduceat(flat_values, self.first_blocks * width, axis=-1)
        return reduced_values
