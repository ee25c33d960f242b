"""Matching routes against the percent-encoded path, so that an id can contain any character.

ASGI servers decode the path before routing. The thread id `k/answers/1`, sent as
`k%2Fanswers%2F1`, would then match the route for answer `1` of thread `k`.
"""

from urllib.parse import quote, unquote, unquote_to_bytes

from starlette.convertors import Convertor, register_url_convertor
from starlette.types import ASGIApp, Receive, Scope, Send

ID_CONVERTOR = "encoded_id"


class EncodedPathMiddleware:
    """Replaces the decoded path with one in which every segment is canonically encoded."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            segments = [unquote_to_bytes(segment) for segment in scope["raw_path"].split(b"/")]
            scope["path"] = "/".join(quote(segment, safe="") for segment in segments)
        await self.app(scope, receive, send)


class EncodedIdConvertor(Convertor[str]):
    """Decodes an id after its route has matched."""

    regex = ".*"

    def convert(self, value: str) -> str:
        # Invalid UTF-8 becomes surrogates, which validation rejects, instead of another id.
        return unquote(value, errors="surrogateescape")

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor(ID_CONVERTOR, EncodedIdConvertor())
