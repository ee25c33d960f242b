"""Logging in with a token, and logging out."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from threadwise.services.auth import SESSION_LIFETIME_SECONDS
from threadwise.web.concurrency import WRITE_SLOT
from threadwise.web.dependencies import ForumDependency
from threadwise.web.pages.rendering import make_redirect, render_page
from threadwise.web.pages.sessions import CsrfVerifiedSession, get_cookie_name
from threadwise.web.schemas import Name

router = APIRouter()


@router.get("/login", name="login_page")
def show_login_page(request: Request, forum: ForumDependency) -> Response:
    """Show the login form, unless the forum requires no token."""
    if not forum.auth.is_required:
        return make_redirect("/")
    return render_page(request, "login.html", is_token_invalid=False)


@router.post("/login", name="log_in", dependencies=[WRITE_SLOT])
def create_session(
    request: Request, forum: ForumDependency, token: Annotated[Name, Form()] = ""
) -> Response:
    """Exchange `token` for a session cookie."""
    session_secret = forum.auth.create_session(token.strip())
    if session_secret is None:
        return render_page(request, "login.html", HTTPStatus.UNAUTHORIZED, is_token_invalid=True)
    response = make_redirect("/")
    response.set_cookie(
        get_cookie_name(request),
        session_secret,
        max_age=int(SESSION_LIFETIME_SECONDS),
        httponly=True,
        secure=request.scope["scheme"] == "https",
    )
    return response


@router.post("/logout", name="log_out", dependencies=[WRITE_SLOT])
def delete_session(
    request: Request, forum: ForumDependency, session: CsrfVerifiedSession
) -> Response:
    """End the session, and delete its cookie."""
    forum.auth.delete_session(session.secret)
    response = make_redirect("/login")
    response.delete_cookie(get_cookie_name(request))
    return response
