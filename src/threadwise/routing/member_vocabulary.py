"""The mapping between member ids and the integer indices that arrays use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from threadwise.routing.arrays import Indices


@dataclass(frozen=True, eq=False)
class MemberVocabulary:
    """Indices are assigned in the order of import, so they are valid within one history only."""

    indices_by_id: Mapping[str, int]  # In index order.
    bot_ids: Sequence[str] = ()

    @cached_property
    def ids(self) -> list[str]:
        """The member ids, by index."""
        return list(self.indices_by_id)

    @cached_property
    def bot_indices(self) -> Indices:
        """The indices of the bots that have posted."""
        indexed_ids = [bot_id for bot_id in self.bot_ids if bot_id in self.indices_by_id]
        return np.array([self.indices_by_id[bot_id] for bot_id in indexed_ids], np.int64)
