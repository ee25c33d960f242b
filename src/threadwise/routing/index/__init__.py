"""The forum as arrays in time order, so that its state at any time is a prefix of each array."""

from threadwise.routing.index.builder import (
    IndexBuilder,
    build_embedding_text,
    compute_checksum,
    get_tag_terms,
    list_tag_names,
)
from threadwise.routing.index.forum_index import ForumIndex
from threadwise.routing.index.tables import MISSING_MEMBER

__all__ = [
    "MISSING_MEMBER",
    "ForumIndex",
    "IndexBuilder",
    "build_embedding_text",
    "compute_checksum",
    "get_tag_terms",
    "list_tag_names",
]
