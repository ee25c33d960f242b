"""FastAPI dependencies: the application's shared objects, and token authorization.

Every dependency is async, because FastAPI would run a synchronous one in the thread pool.
"""

from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from threadwise.forum import Forum
from threadwise.services.auth import Role
from threadwise.web.concurrency import WRITE_SLOT
from threadwise.web.jobs import JobManager
from threadwise.web.routing_pool import RoutingPool


async def _get_forum(request: Request) -> Forum:
    forum: Forum = request.app.state.forum
    return forum


async def _get_job_manager(request: Request) -> JobManager:
    job_manager: JobManager = request.app.state.job_manager
    return job_manager


async def _get_routing_pool(request: Request) -> RoutingPool:
    routing_pool: RoutingPool = request.app.state.routing_pool
    return routing_pool


ForumDependency = Annotated[Forum, Depends(_get_forum)]
JobManagerDependency = Annotated[JobManager, Depends(_get_job_manager)]
RoutingPoolDependency = Annotated[RoutingPool, Depends(_get_routing_pool)]
BearerToken = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def authenticate_secret(forum: Forum, secret: str) -> Role:
    """Return the role of a token or session `secret`, or respond with 401.

    If the forum never had a token, every caller is an admin, and `SecurityMiddleware` accepts only
    local requests.
    """
    if not forum.auth.is_required:
        return "admin"
    role = forum.auth.get_role(secret)
    if role is None:
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            "The token is missing or invalid. Send it as `Authorization: Bearer TOKEN`.",
            {"WWW-Authenticate": "Bearer"},
        )
    return role


def require_admin(role: Role) -> None:
    """Respond with 403 unless `role` is `"admin"`."""
    if role != "admin":
        raise HTTPException(
            HTTPStatus.FORBIDDEN, f"This operation requires the admin role, not {role!r}."
        )


async def _authenticate_bearer(forum: ForumDependency, token: BearerToken) -> Role:
    return authenticate_secret(forum, token.credentials if token else "")


async def _authorize_admin(role: Annotated[Role, Depends(_authenticate_bearer)]) -> None:
    require_admin(role)


READ_ACCESS = [Depends(_authenticate_bearer)]
WRITE_ACCESS = [Depends(_authorize_admin), WRITE_SLOT]
