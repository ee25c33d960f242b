"""Converting exceptions to responses: JSON for the API, and HTML for the pages."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from threadwise.errors import ThreadwiseError
from threadwise.forum import Forum
from threadwise.sqlite import BUSY_TIMEOUT_SECONDS, CORRUPTION_SYMPTOMS
from threadwise.web.error_status import get_http_status, is_retryable
from threadwise.web.pages.rendering import make_redirect, render_page

MAX_REPORTED_ERROR_COUNT = 10
JSON_PATH_PREFIXES = ("/api/", "/webhooks/", "/metrics", "/healthz", "/openapi.json")


class ErrorBody(BaseModel):
    """An error message. `fields` lists the request fields that violate the schema."""

    detail: str
    fields: list[str] = []


def register_error_handlers(app: FastAPI) -> None:
    """Install the exception handlers on `app`. Any other exception is logged, and gives 500."""
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(HTTPException)(_handle_http_exception)
    app.exception_handler(ThreadwiseError)(handle_threadwise_error)
    for error_class in CORRUPTION_SYMPTOMS:
        app.exception_handler(error_class)(_handle_possible_corruption)


async def handle_threadwise_error(request: Request, error: ThreadwiseError) -> Response:
    """Return the response for `error`, with its message as the detail."""
    headers = {"Retry-After": str(BUSY_TIMEOUT_SECONDS)} if is_retryable(error) else None
    return _build_response(request, get_http_status(error), ErrorBody(detail=str(error)), headers)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    # The input is never echoed, because it may be very large, or not encodable as UTF-8.
    messages_by_field = {}
    for field_error in error.errors()[:MAX_REPORTED_ERROR_COUNT]:
        is_syntax_error = field_error["type"] == "json_invalid"
        field_path = "body" if is_syntax_error else _format_field_path(field_error["loc"])
        messages_by_field[field_path] = field_error["msg"]
    detail = "; ".join(f"{field}: {message}" for field, message in messages_by_field.items())
    body = ErrorBody(detail=detail, fields=list(messages_by_field))
    return _build_response(request, HTTPStatus.UNPROCESSABLE_CONTENT, body)


async def _handle_http_exception(request: Request, error: HTTPException) -> Response:
    if error.status_code == HTTPStatus.UNAUTHORIZED and _is_page_request(request):
        return make_redirect("/login")
    body = ErrorBody(detail=error.detail)
    return _build_response(request, error.status_code, body, error.headers)


async def _handle_possible_corruption(request: Request, error: Exception) -> Response:
    """Report a corrupt database if verification finds one. Otherwise re-raise `error`."""
    forum: Forum = request.app.state.forum
    try:
        await run_in_threadpool(forum.directory.verify_database)
    except ThreadwiseError as database_error:
        return await handle_threadwise_error(request, database_error)
    raise error


def _format_field_path(location: tuple[int | str, ...]) -> str:
    """Convert a location such as `("body", "answers", 0, "score")` to `"answers.0.score"`."""
    components = location[1:] or location
    field_path = ".".join(map(str, components))
    return field_path.encode(errors="replace").decode()  # An unknown key may hold a surrogate.


def _is_page_request(request: Request) -> bool:
    return not request.scope["path"].startswith(JSON_PATH_PREFIXES)


def _build_response(
    request: Request, status_code: int, body: ErrorBody, headers: Mapping[str, str] | None = None
) -> Response:
    if _is_page_request(request):
        return render_page(request, "error.html", status_code, detail=body.detail)
    return JSONResponse(body.model_dump(), status_code, headers)
