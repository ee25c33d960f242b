"""Dependencies for the pages: authentication by session cookie, and CSRF protection."""

import hmac
import secrets
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, Form, HTTPException, Request

from threadwise.services.auth import Role
from threadwise.web.concurrency import WRITE_SLOT
from threadwise.web.dependencies import ForumDependency, authenticate_secret, require_admin
from threadwise.web.schemas import Name

_CSRF_KEY = secrets.token_bytes()


@dataclass(frozen=True, slots=True)
class Session:
    """An authenticated browser. `secret` is empty if the forum requires no token."""

    role: Role
    secret: str
    csrf_token: str


def get_cookie_name(request: Request) -> str:
    """Return the session cookie's name. It has the port, since all ports share a host's cookies."""
    _, port = request.scope["server"]
    return f"threadwise-{port}"


async def _authenticate_session(request: Request, forum: ForumDependency) -> Session:
    secret = request.cookies.get(get_cookie_name(request), "") if forum.auth.is_required else ""
    role = authenticate_secret(forum, secret)
    csrf_token = hmac.new(_CSRF_KEY, secret.encode(), "sha256").hexdigest()
    session = Session(role, secret, csrf_token)
    request.state.session = session  # For `render_page`.
    return session


async def _verify_csrf_token(
    session: Annotated[Session, Depends(_authenticate_session)],
    csrf_token: Annotated[Name, Form(alias="csrf")] = "",
) -> Session:
    if not hmac.compare_digest(csrf_token.encode(), session.csrf_token.encode()):
        raise HTTPException(
            HTTPStatus.FORBIDDEN, "The form has expired. Go back, reload the page and try again."
        )
    return session


CsrfVerifiedSession = Annotated[Session, Depends(_verify_csrf_token)]


async def _authorize_admin(session: CsrfVerifiedSession) -> None:
    require_admin(session.role)


PAGE_ACCESS = [Depends(_authenticate_session)]
FORM_ACCESS = [Depends(_authorize_admin), WRITE_SLOT]
