"""The JSON API. Every route requires a token, and `WRITE_ACCESS` requires the admin role."""

from fastapi import APIRouter

from threadwise.web.api import assignments, members, posts, questions, training
from threadwise.web.dependencies import READ_ACCESS
from threadwise.web.error_handlers import ErrorBody

router = APIRouter(prefix="/api", dependencies=READ_ACCESS, responses={"4XX": {"model": ErrorBody}})
for module in (questions, posts, members, assignments, training):
    router.include_router(module.router)
