"""Receiving webhook events from a connected site."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Request
from starlette.concurrency import run_in_threadpool

from threadwise.connectors.events import InvalidSignatureError
from threadwise.errors import InputError, NotFoundError, ThreadwiseError
from threadwise.web.concurrency import WEBHOOK_SLOT
from threadwise.web.dependencies import ForumDependency

STATUS_BY_ERROR_CLASS: dict[type[ThreadwiseError], HTTPStatus] = {
    InputError: HTTPStatus.BAD_REQUEST,
    InvalidSignatureError: HTTPStatus.UNAUTHORIZED,
    NotFoundError: HTTPStatus.NOT_FOUND,
}

# The sending service defines the body and the signature, so the OpenAPI document omits them.
router = APIRouter(dependencies=WEBHOOK_SLOT, include_in_schema=False)


@router.post("/webhooks/{service}", name="receive", status_code=HTTPStatus.ACCEPTED)
async def receive_event(request: Request, forum: ForumDependency, service: str) -> dict[str, bool]:
    """Verify an event's signature, and queue its thread for the next sync."""
    body = await request.body()
    try:
        is_queued = await run_in_threadpool(
            forum.sync.receive_event, service, request.headers, body
        )
    except ThreadwiseError as error:
        status = STATUS_BY_ERROR_CLASS.get(type(error), HTTPStatus.SERVICE_UNAVAILABLE)
        raise HTTPException(status, str(error)) from error
    return {"queued": is_queued}
