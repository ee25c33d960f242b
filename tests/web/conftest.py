"""Servers and HTTP clients for the community forum."""

import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import httpx2
import pytest
import uvicorn

from tests.support.community_forum import community_forum_directory, forum  # noqa: F401
from threadwise import Forum
from threadwise.web.app import create_app

REQUEST_TIMEOUT_SECONDS = 60


def create_client(base_url):
    return httpx2.Client(base_url=base_url, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False)


@pytest.fixture
def server_url(forum):  # noqa: F811
    """The URL of a server for `forum`, which runs in a thread of this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(create_app(Forum(forum.path)), log_config=None))
        server_thread = threading.Thread(target=server.run, args=([listener],))
        server_thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        server_thread.join()


@pytest.fixture
def client(server_url):
    with create_client(server_url) as client:
        yield client


@pytest.fixture
def start_server(forum):  # noqa: F811
    """A function that runs `threadwise serve` with options. It returns the process and a client."""

    def start_process(*options):
        command = [sys.executable, "-m", "threadwise", "serve", "--forum", forum.path]
        command += ["--port", "0", *options]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        cleanup.callback(process.communicate)
        cleanup.callback(process.terminate)
        log_line = next(line for line in process.stderr if "http://" in line)
        base_url = re.search(r"http://\S+", log_line)[0]
        return process, cleanup.enter_context(create_client(base_url))

    with ExitStack() as cleanup:
        yield start_process
