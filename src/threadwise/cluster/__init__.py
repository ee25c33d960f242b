"""Bulk jobs on a Ray cluster. Only this package imports Ray."""

from threadwise.extras import require_extra

require_extra("cluster", ["ray", "pyarrow", "pandas"])

from threadwise.cluster.connection import Cluster  # noqa: E402

__all__ = ["Cluster"]
