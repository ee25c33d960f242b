"""The member list, and each member's page."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from threadwise.web.dependencies import ForumDependency
from threadwise.web.pages.rendering import build_member_path, make_redirect, render_page
from threadwise.web.pages.sessions import FORM_ACCESS, PAGE_ACCESS
from threadwise.web.parameters import MEMBER_PATH, MemberIdPath
from threadwise.web.schemas import Name, WeeklyCap

MAX_REQUEST_COUNT = 12

router = APIRouter(dependencies=PAGE_ACCESS)


@router.get("/members", name="members_page")
def show_members_page(
    request: Request,
    forum: ForumDependency,
    search_text: Annotated[Name, Query(alias="search")] = "",
) -> Response:
    """Show the members whose name or id matches `search_text`."""
    members = forum.members.search_members(search_text)
    return render_page(
        request,
        "members.html",
        search_text=search_text,
        members=members,
        availability_by_id=forum.members.get_availability([member.user for member in members]),
    )


@router.get(MEMBER_PATH, name="member_page")
def show_member_page(
    request: Request,
    forum: ForumDependency,
    member_id: MemberIdPath,
    is_saved: Annotated[bool, Query(alias="saved")] = False,
) -> Response:
    """Show a member's activity, preferences and latest requests."""
    return render_page(
        request,
        "member.html",
        profile=forum.analytics.get_profile(member_id),
        requests=forum.assignments.list_requests(member_id=member_id, limit=MAX_REQUEST_COUNT),
        policy=forum.members.get_policy(),
        is_saved=is_saved,
    )


@router.post(MEMBER_PATH, name="save_preferences", dependencies=FORM_ACCESS)
def save_preferences(
    forum: ForumDependency,
    member_id: MemberIdPath,
    opted_out: Annotated[bool, Form()] = False,
    away_from: Annotated[date | None, Form()] = None,
    away_until: Annotated[date | None, Form()] = None,
    weekly_cap: Annotated[WeeklyCap | None, Form()] = None,
) -> Response:
    """Replace all of a member's preferences. An empty form field clears its preference."""
    forum.members.update_preferences(
        member_id,
        opted_out=opted_out,
        away_from=away_from,
        away_until=away_until,
        weekly_cap=weekly_cap,
    )
    return make_redirect(f"{build_member_path(member_id)}?saved=true#settings")
