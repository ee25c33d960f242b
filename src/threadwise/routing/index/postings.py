"""An inverted index over time-ordered rows, which can be read as of any time.

A key is one int64 that holds a 32-bit term above a 31-bit row. Keys are sorted, so the rows of a
term before any cutoff are one contiguous span of positions.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from threadwise.routing.arrays import Indices, concatenate_ranges
from threadwise.routing.index.row_mapping import DELETED_ROW, RowMapping

ROW_BITS = 31
ROW_MASK = (1 << ROW_BITS) - 1
# The delta list is merged once it exceeds this multiple of the square root of the main list's
# length. That balances the cost of sorting the delta list against the cost of merging.
DELTA_LENGTH_FACTOR = 4


class KeyBlock(NamedTuple):
    """Keys of a batch, whose rows are relative to the batch row `first_row`."""

    first_row: int
    keys: Indices

    @classmethod
    def from_term_sets(cls, first_row: int, terms_by_row: Sequence[Collection[int]]) -> KeyBlock:
        """Build the keys of rows that have any number of terms."""
        terms = np.fromiter(chain.from_iterable(terms_by_row), np.int64)
        term_counts = [len(row_terms) for row_terms in terms_by_row]
        rows: Indices = np.repeat(np.arange(len(terms_by_row)), term_counts)
        return cls(first_row, terms << ROW_BITS | rows)

    @classmethod
    def from_column(cls, terms: Indices) -> KeyBlock:
        """Build the keys of a whole batch with one term per row. A negative term is skipped."""
        rows = np.flatnonzero(terms >= 0)
        return cls(0, terms[rows].astype(np.int64) << ROW_BITS | rows)


@dataclass(frozen=True)
class Postings:
    """Sorted keys in a main list and a short delta list, so that appending copies only the latter.

    A position is an index into the sorted union of both lists.
    """

    main_keys: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    main_row_count: int = 0  # All rows in `main_keys` are below this.
    delta_keys: Indices = field(default_factory=lambda: np.empty(0, np.int64))

    def apply_update(self, mapping: RowMapping, blocks: Sequence[KeyBlock]) -> Postings:
        """Return the postings with rows renumbered by `mapping`, and the keys of `blocks` added."""
        delta_parts = [_remap_keys(self.delta_keys, mapping)]
        for block in blocks:
            batch_rows = block.first_row + (block.keys & ROW_MASK)
            delta_parts.append(_replace_rows(block.keys, mapping.batch_destinations[batch_rows]))
        main_keys = self.main_keys
        first_moved_row = mapping.first_moved_row
        if first_moved_row < self.main_row_count:
            is_moved = (main_keys & ROW_MASK) >= first_moved_row
            delta_parts.append(_remap_keys(main_keys[is_moved], mapping))
            main_keys = main_keys[~is_moved]
        delta_keys = np.concatenate(delta_parts)
        delta_parts.clear()  # Lowers the peak memory of the first build.
        delta_keys.sort()
        if len(delta_keys) <= DELTA_LENGTH_FACTOR * math.sqrt(len(main_keys)):
            return Postings(main_keys, min(self.main_row_count, first_moved_row), delta_keys)
        main_keys = np.concatenate([main_keys, delta_keys]) if len(main_keys) else delta_keys
        main_keys.sort(kind="stable")  # Linear, because the input is two sorted runs.
        return Postings(main_keys, mapping.row_count)

    def merge_keys(self) -> Indices:
        """Return all keys in one sorted array."""
        insert_indices = self.main_keys.searchsorted(self.delta_keys)
        return np.insert(self.main_keys, insert_indices, self.delta_keys)

    def find_spans(self, terms: Indices, before_row: int | Indices) -> tuple[Indices, Indices]:
        """Return the start and stop positions of each term's rows below `before_row`."""
        first_keys = terms.astype(np.int64) << ROW_BITS
        return self._search_keys(first_keys), self._search_keys(first_keys | before_row)

    def get_rows_at(self, positions: Indices) -> Indices:
        """Return the row stored at each of `positions`."""
        if not len(self.delta_keys):
            return self.main_keys.take(positions) & ROW_MASK
        delta_indices = self._delta_positions.searchsorted(positions)
        keys = self.main_keys.take(positions - delta_indices, mode="clip")
        is_in_delta = self._delta_positions.take(delta_indices, mode="clip") == positions
        keys[is_in_delta] = self.delta_keys[delta_indices[is_in_delta]]
        return keys & ROW_MASK

    def find_rows(self, term: int, before_row: int) -> Indices:
        """Return the rows of one term below `before_row`, in ascending order."""
        first_key = int(term) << ROW_BITS
        key_range = np.array([first_key, first_key | before_row])
        start, stop = self.main_keys.searchsorted(key_range)
        keys = self.main_keys[start:stop]
        if len(self.delta_keys):
            # A term's rows in the delta list all follow its rows in the main list.
            start, stop = self.delta_keys.searchsorted(key_range)
            keys = np.concatenate([keys, self.delta_keys[start:stop]])
        return keys & ROW_MASK

    def _search_keys(self, keys: Indices) -> Indices:
        positions = self.main_keys.searchsorted(keys)
        if len(self.delta_keys):
            return positions + self.delta_keys.searchsorted(keys)
        return positions

    @cached_property
    def _delta_positions(self) -> Indices:
        return self._search_keys(self.delta_keys)


class PostingsView:
    """Read access to the first `row_count` rows of `postings`.

    It returns no positions, since those would reveal how many later rows a term has.
    """

    def __init__(self, postings: Postings, row_count: int) -> None:
        self._postings = postings
        self._row_count = row_count

    def find_rows(self, term: int, before_row: int = ROW_MASK) -> Indices:
        """Return the rows of one term below `before_row`, in ascending order."""
        return self._postings.find_rows(term, min(before_row, self._row_count))

    def count_rows(self, terms: Indices, before_row: int | Indices = ROW_MASK) -> Indices:
        """Count each term's rows below `before_row`, which is broadcast against `terms`."""
        starts, stops = self._postings.find_spans(terms, np.minimum(before_row, self._row_count))
        return stops - starts

    def find_newest_rows(
        self, terms: Indices, max_counts: int | Indices, before_row: int = ROW_MASK
    ) -> Indices:
        """Return up to `max_counts` of each term's last rows below `before_row`.

        The result is grouped in the order of `terms`, and ascending within each group.
        """
        starts, stops = self._postings.find_spans(terms, min(before_row, self._row_count))
        counts = np.minimum(stops - starts, max_counts)
        return self._postings.get_rows_at(concatenate_ranges(stops, counts))

    def list_entries(self) -> tuple[Indices, Indices]:
        """Return the terms and the rows of all entries, sorted by term and then by row."""
        keys = self._postings.merge_keys()
        keys = keys[(keys & ROW_MASK) < self._row_count]
        return keys >> ROW_BITS, keys & ROW_MASK


def _remap_keys(keys: Indices, mapping: RowMapping) -> Indices:
    return _replace_rows(keys, mapping.map_table_rows(keys & ROW_MASK))


def _replace_rows(keys: Indices, rows: Indices) -> Indices:
    """Return `keys` with their rows replaced by `rows`, omitting each `DELETED_ROW`."""
    new_keys: Indices = keys & ~ROW_MASK | rows
    return new_keys.compress(rows != DELETED_ROW)
