"""Route a community's questions to the members who can answer them, and check the answers."""

import os
from typing import TYPE_CHECKING

from threadwise.errors import ThreadwiseError
from threadwise.records import Answer, Member, Thread, Vote

if TYPE_CHECKING:
    from threadwise.forum import Forum

# ONNX Runtime sends telemetry unless this variable is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["Answer", "Forum", "Member", "Thread", "ThreadwiseError", "Vote"]


def __getattr__(name: str) -> object:
    """Import `Forum` on first use, so that `--help` does not load the numerical libraries."""
    if name == "Forum":
        from threadwise.forum import Forum

        return Forum
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
