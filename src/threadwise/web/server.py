"""Running the application with uvicorn."""

import gc
import logging
import os
import socket

import uvicorn
from threadpoolctl import threadpool_limits

from threadwise.connectors.http import is_loopback_host
from threadwise.errors import InputError
from threadwise.forum import Forum
from threadwise.web.app import create_app

SHUTDOWN_TIMEOUT_SECONDS = 10  # For the requests in progress.
DEFAULT_WORKER_COUNT = 2  # Small, because each worker holds its own index in memory.

logger = logging.getLogger(__name__)


def run_server(
    forum: Forum,
    host: str,
    port: int,
    retrain_interval_hours: float | None = None,
    worker_count: int | None = None,
) -> None:
    """Serve `forum` until interrupted, and create it if it does not exist.

    A `port` of 0 selects a free port. `worker_count` defaults to two, or to 0 on a single core.
    """
    _require_token_for_remote_access(forum, host)
    if worker_count is None:
        has_multiple_cores = (os.process_cpu_count() or 1) > 1
        worker_count = DEFAULT_WORKER_COUNT if has_multiple_cores else 0

    with _create_listener(host, port) as listener:
        if not forum.directory.exists:
            logger.warning("There is no forum in %s. Creating an empty one.", forum.path)
        forum.directory.create_store()
        app = create_app(
            forum, retrain_interval_hours=retrain_interval_hours, worker_count=worker_count
        )
        config = uvicorn.Config(
            app,
            log_config=None,
            # URLs contain member ids and question text, which `forget` could not erase from a log.
            access_log=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        logger.info("Serving %s at %s", forum.path, _format_url(host, listener))
        # Otherwise each full garbage collection delays requests to scan the libraries' objects.
        gc.freeze()
        # Requests already run concurrently, and idle BLAS threads would busy-wait on a core.
        with threadpool_limits(1):
            uvicorn.Server(config).run([listener])


def _require_token_for_remote_access(forum: Forum, host: str) -> None:
    if is_loopback_host(host):
        return
    if not forum.directory.exists or not forum.auth.list_tokens():
        raise InputError(
            f"The host {host} is reachable from other machines, and the forum has no token. "
            "Create one first: threadwise token add NAME --role admin"
        )


def _create_listener(host: str, port: int) -> socket.socket:
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=address_family)
    # Nagle's algorithm would delay each response by 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(host: str, listener: socket.socket) -> str:
    url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
    bound_port = listener.getsockname()[1]
    return f"http://{url_host}:{bound_port}"
