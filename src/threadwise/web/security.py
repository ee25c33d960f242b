"""Rejecting cross-site and unauthenticated remote requests, and adding security headers."""

from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadwise.connectors.http import is_loopback_host
from threadwise.errors import ThreadwiseError
from threadwise.forum import Forum
from threadwise.web.error_handlers import handle_threadwise_error

WEBHOOK_PATH_PREFIX = "/webhooks/"  # Webhooks come from other hosts, and carry a signature.
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
SECURITY_HEADERS = {
    # The pages use no JavaScript, so the policy allows none.
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityMiddleware:
    """Responds with 403 to forbidden requests, and adds `SECURITY_HEADERS` to every response."""

    def __init__(self, app: ASGIApp, forum: Forum) -> None:
        self._app = app
        self._forum = forum

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        responder = await self._select_responder(scope)
        await responder(scope, receive, send_with_headers)

    async def _select_responder(self, scope: Scope) -> ASGIApp:
        """Return the wrapped application if the request is allowed, else an error response."""
        if scope["type"] != "http":
            return self._app
        try:
            rejection_reason = self._get_rejection_reason(scope)
        except ThreadwiseError as error:  # Middleware runs outside the exception handlers.
            return await handle_threadwise_error(Request(scope), error)
        if rejection_reason:
            return JSONResponse({"detail": rejection_reason}, HTTPStatus.FORBIDDEN)
        return self._app

    def _get_rejection_reason(self, scope: Scope) -> str | None:
        if scope["path"].startswith(WEBHOOK_PATH_PREFIX):
            return None
        headers = Headers(scope=scope)
        if _is_cross_site(headers) and not _is_page_navigation(scope, headers):
            return "Cross-site requests are not allowed."
        if not _is_local_request(headers) and not self._forum.auth.is_required:
            return (
                "The forum has no token, so only requests to localhost are allowed. "
                "Create a token with `threadwise token add`."
            )
        return None


def _is_local_request(headers: Headers) -> bool:
    """Return whether the request names a loopback host, and did not pass through a proxy.

    The client address is not sufficient: a proxy connects from loopback, and so does a browser
    after DNS rebinding.
    """
    if any(name in headers for name in PROXY_HEADERS):
        return False
    try:
        hostname = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return False
    return is_loopback_host(hostname or "")


def _is_cross_site(headers: Headers) -> bool:
    fetch_site = headers.get("sec-fetch-site")
    if fetch_site:
        return fetch_site not in ("same-origin", "none")
    # Browsers omit Sec-Fetch-Site over plain HTTP to a remote host.
    if "origin" not in headers:
        return False
    _, _, origin_host = headers["origin"].partition("://")
    return origin_host != headers.get("host")


def _is_page_navigation(scope: Scope, headers: Headers) -> bool:
    """Return whether a browser is opening a page, which the linking site cannot read."""
    is_page_request = scope["method"] == "GET" and not scope["path"].startswith("/api/")
    return is_page_request and headers.get("sec-fetch-dest") == "document"
