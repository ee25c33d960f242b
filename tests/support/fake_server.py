"""An HTTP server on loopback that records its requests and injects faults."""

import json
import socket
import struct
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

CONNECTION_RESET = "reset"  # The connection is reset before the request is handled.
RESPONSE_LOST = "lost"  # The request is handled, and the connection is reset before the response.
PROXY_DENIAL = (403, "<html><body>Access denied by the firewall</body></html>")
PROXY_LOGIN_PAGE = (200, "<!DOCTYPE html><html><body>Sign in</body></html>")
SHUTDOWN_POLL_SECONDS = 0.01


def format_iso_timestamp(timestamp):
    """Format `timestamp` as ISO 8601 with milliseconds, as Discourse does."""
    iso_text = datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")
    return iso_text.replace("+00:00", "Z")


@dataclass
class Request:
    """A received request. Header names are lowercase, and each query value is a list."""

    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def __str__(self):
        return f"{self.method} {self.path} {self.query} {self.body.decode()}"


class FakeServer:
    """A running server. A `pattern` argument matches each request whose `str` contains it."""

    def __init__(self):
        self.received_requests = []
        self.overrides = {}  # A response by pattern, for every matching request.
        self._pending_faults = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(
            target=self._server.serve_forever, args=[SHUTDOWN_POLL_SECONDS], daemon=True
        ).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def build_response(self, request):
        """Return (status, body) or (status, body, headers). Subclasses override this."""
        return 200, "ok"

    def inject_faults(self, pattern, *faults):
        """Apply one of `faults` to each of the next matching requests.

        A fault is a response, `CONNECTION_RESET`, `RESPONSE_LOST`, None for normal handling, or a
        function that returns one of these.
        """
        self._pending_faults += [(pattern, fault) for fault in faults]

    def find_requests(self, pattern):
        return [request for request in self.received_requests if pattern in str(request)]

    def handle_request(self, request):
        self.received_requests.append(request)
        fault = self._take_fault(request)
        if callable(fault):
            fault = fault()
        if fault == RESPONSE_LOST:
            self.build_response(request)
            return CONNECTION_RESET
        return fault or self.build_response(request)

    def _take_fault(self, request):
        for index, (pattern, fault) in enumerate(self._pending_faults):
            if pattern in str(request):
                del self._pending_faults[index]
                return fault
        for pattern, response in self.overrides.items():
            if pattern in str(request):
                return response
        return None


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve_request(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, url.path, parse_qs(url.query), headers, body)
        response = self.server.fake.handle_request(request)
        if response == CONNECTION_RESET:
            # Closing with a zero linger time sends RST.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        else:
            self._write_response(*response)

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = serve_request

    def _write_response(self, status, body, headers=None):
        payload = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(payload), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
