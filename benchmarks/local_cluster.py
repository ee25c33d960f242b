"""A multi-node Ray cluster on this machine that uses only the loopback interface."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this binds Ray to loopback on every platform. Ray reads it on import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def start_local_cluster(node_count: int = 2) -> Iterator[Any]:
    """Start `node_count` nodes with one worker each, and yield the `ray.cluster_utils.Cluster`."""
    # pytest's temporary paths are too long for a Unix socket, so Ray gets its own directory.
    with (
        tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as ray_directory,
        patch.dict(
            os.environ,
            RAY_ENVIRONMENT,
            RAY_TMPDIR=ray_directory,
            RAY_AUTH_TOKEN=secrets.token_hex(),
        ),
    ):
        from ray.cluster_utils import Cluster

        # Ray starts its API server even without a dashboard. With usage statistics disabled, that
        # server still queries the cloud metadata service, and reports that they are disabled.
        with (
            patch("ray._private.node.Node.start_api_server"),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
            cluster = Cluster()
            try:
                for _ in range(node_count):
                    cluster.add_node(
                        node_ip_address="127.0.0.1",
                        include_dashboard=False,
                        include_log_monitor=False,
                        no_monitor=True,
                    )
                yield cluster
            finally:
                cluster.shutdown()
