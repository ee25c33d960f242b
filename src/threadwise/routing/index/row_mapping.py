"""Maps the rows of a time-ordered table to their rows after an update.

Rows before the earliest change keep their numbers and are not read.
"""

import math
from dataclasses import dataclass

import numpy as np

from threadwise.routing.arrays import Indices
from threadwise.routing.index.tables import PostTable

DELETED_ROW = -1


@dataclass(frozen=True)
class RowMapping:
    """The effect of replacing the stale rows of a table with a batch of rows.

    The tail is the part of the table from `start_row` on. A batch row whose `content_hash` equals
    that of a stale row is unchanged: the table's row stays, and the batch row is not inserted.
    """

    start_time: float  # The earliest timestamp that the update affects.
    start_row: int  # The first row at or after `start_time`.
    tail_destinations: Indices  # The new row of each tail row, or `DELETED_ROW`.
    batch_destinations: Indices  # The new row of each batch row, or `DELETED_ROW` if unchanged.
    unchanged_table_rows: Indices
    unchanged_batch_rows: Indices  # Parallel to `unchanged_table_rows`.
    merge_order: Indices  # For each new tail row, its index in the old tail followed by the batch.

    @classmethod
    def from_update(
        cls, table: PostTable, stale_rows: Indices, batch: PostTable, start_time: float = math.inf
    ) -> RowMapping:
        """Map the replacement of `stale_rows` by `batch`.

        The tail starts at the earliest changed row, or at `start_time` if that is earlier.
        """
        _, unchanged_stale_indices, unchanged_batch_rows = np.intersect1d(
            table.content_hash[stale_rows], batch.content_hash, return_indices=True
        )
        deleted_rows = np.delete(stale_rows, unchanged_stale_indices)
        inserted_rows = np.delete(np.arange(len(batch)), unchanged_batch_rows)
        changed_times = np.concatenate([table.created[deleted_rows], batch.created[inserted_rows]])
        start_time = float(changed_times.min(initial=start_time))
        start_row = int(table.created.searchsorted(start_time))
        tail_length = len(table) - start_row

        retained_indices = np.delete(np.arange(tail_length), deleted_rows - start_row)
        merge_order = np.concatenate([retained_indices, tail_length + inserted_rows])
        created = np.concatenate([table.created[start_row:], batch.created])
        tie_breakers = np.concatenate([table.tie_breaker[start_row:], batch.tie_breaker])
        # Complex numbers sort by two keys at once. A stable sort is linear on nearly sorted input.
        sort_keys = created[merge_order] + 1j * tie_breakers[merge_order]
        merge_order = merge_order[np.argsort(sort_keys, kind="stable")]

        destinations = np.full(len(created), DELETED_ROW)
        destinations[merge_order] = start_row + np.arange(len(merge_order))
        return cls(
            start_time=start_time,
            start_row=start_row,
            tail_destinations=destinations[:tail_length],
            batch_destinations=destinations[tail_length:],
            unchanged_table_rows=stale_rows[unchanged_stale_indices],
            unchanged_batch_rows=unchanged_batch_rows,
            merge_order=merge_order,
        )

    @property
    def first_moved_row(self) -> int:
        """The first row whose number changes, or the old row count if none does."""
        tail_rows = self.start_row + np.arange(len(self.tail_destinations))
        is_moved = self.tail_destinations != tail_rows
        return self.start_row + int(np.append(is_moved, True).argmax())

    @property
    def row_count(self) -> int:
        """The length of the updated table."""
        return self.start_row + len(self.merge_order)

    def map_table_rows(self, rows: Indices) -> Indices:
        """Return the new row of each of the table's `rows`, or `DELETED_ROW`."""
        new_rows = rows.copy()
        is_in_tail = rows >= self.start_row
        new_rows[is_in_tail] = self.tail_destinations[rows[is_in_tail] - self.start_row]
        return new_rows

    def map_batch_rows(self, rows: Indices) -> Indices:
        """Return the new row of each of the batch's `rows`, whether inserted or unchanged."""
        destinations = self.batch_destinations.copy()
        destinations[self.unchanged_batch_rows] = self.map_table_rows(self.unchanged_table_rows)
        return destinations[rows]

    def select_tail[T: PostTable](self, table: T) -> T:
        """Return the rows of `table` from `start_row` on."""
        return table.select_rows(slice(self.start_row, None))

    def merge_tail[T: PostTable](self, tail: T, batch: T) -> T:
        """Return the updated table from `start_row` on."""
        batch_columns = batch.get_columns()
        # Column by column, so that only one unsorted copy is in memory at a time.
        return tail.map_columns(
            lambda name, column: np.concatenate([column, batch_columns[name]])[self.merge_order]
        )
