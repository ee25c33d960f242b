"""Arrays with spare capacity, so that appending to them needs no copy."""

import numpy as np

from threadwise.routing.arrays import Array
from threadwise.routing.index.tables import Table

SPARE_CAPACITY_DIVISOR = 16
MIN_SPARE_ROW_COUNT = 64


def compute_capacity(row_count: int) -> int:
    """Return the number of rows to allocate for an array of `row_count` rows."""
    return row_count + row_count // SPARE_CAPACITY_DIVISOR + MIN_SPARE_ROW_COUNT


class BufferPool:
    """Tracks the larger buffer behind each array.

    An append writes past the end of the array, so readers of the earlier array see no change.
    """

    def __init__(self) -> None:
        # Maps `id(view)` to (view, buffer). Holding the view prevents the reuse of its id.
        self._buffers: dict[int, tuple[Array, Array]] = {}

    def create_view(self, buffer: Array, row_count: int) -> Array:
        """Return the first `row_count` rows of `buffer`, which can later grow into the rest."""
        view = buffer[:row_count]
        self._buffers[id(view)] = view, buffer
        return view

    def splice_array(self, array: Array, start: int, tail: Array) -> Array:
        """Return `array[:start]` followed by `tail`. Copies if rows change or capacity runs out."""
        row_count = start + len(tail)
        is_append = np.array_equal(array[start:], tail[: len(array) - start])
        if is_append and row_count == len(array):
            return array
        # The entry is removed so that only one successor of `array` writes to its buffer.
        _, buffer = self._buffers.pop(id(array), (array, array))
        if not is_append or row_count > len(buffer):
            buffer = np.zeros((compute_capacity(row_count), *array.shape[1:]), array.dtype)
            buffer[:start] = array[:start]
        buffer[start:row_count] = tail
        return self.create_view(buffer, row_count)

    def splice_table[T: Table](self, table: T, start: int, tail: T) -> T:
        """Apply `splice_array` to each column of `table`."""
        tail_columns = tail.get_columns()

        def splice_column(name: str, column: Array) -> Array:
            return self.splice_array(column, start, tail_columns[name])

        return table.map_columns(splice_column)
