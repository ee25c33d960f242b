"""Rendering templates. All values are escaped, and only HTTP and HTTPS URLs become links."""

from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "templates"
MIN_DISPLAYED_FRACTION = 0.005  # A smaller fraction would round to 0%.


def build_member_path(member_id: str) -> str:
    """Return the URL path of a member's page."""
    return f"/members/{quote(member_id, safe='')}"


def _is_http_url(url: str | None) -> bool:
    return url is not None and url.lower().startswith(("http://", "https://"))


def _format_percent(fraction: float) -> str:
    return "<1%" if 0 < fraction < MIN_DISPLAYED_FRACTION else f"{fraction:.0%}"


def _format_integer(value: int) -> str:
    return f"{value:,}"


def _format_count(count: int, singular_noun: str) -> str:
    suffix = "" if count == 1 else "s"
    return f"{count:,} {singular_noun}{suffix}"


def _format_date(iso_timestamp: str | None) -> str:
    date, _, _ = (iso_timestamp or "").partition("T")
    return date


def _format_time(iso_timestamp: str) -> str:
    _, _, time_of_day = iso_timestamp.partition("T")
    return time_of_day[: len("HH:MM")]


_environment = Environment(
    loader=FileSystemLoader(TEMPLATE_DIRECTORY),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.tests["http_url"] = _is_http_url
_environment.filters.update(
    build_member_path=build_member_path,
    format_percent=_format_percent,
    format_integer=_format_integer,
    format_count=_format_count,
    format_date=_format_date,
    format_time=_format_time,
)


def render_page(
    request: Request, template_name: str, status_code: int = HTTPStatus.OK, **context: object
) -> HTMLResponse:
    """Render a template with `context`, `current_path` and `session` (None before a login)."""
    session = getattr(request.state, "session", None)
    template = _environment.get_template(template_name)
    html = template.render(context, session=session, current_path=request.scope["path"])
    return HTMLResponse(html, status_code)


def make_redirect(url: str) -> RedirectResponse:
    """Return a response that makes the browser load `url` with GET."""
    return RedirectResponse(url, HTTPStatus.SEE_OTHER)
