"""Members and their preferences."""

from typing import Annotated

from fastapi import APIRouter, Query

from threadwise.community.policy import Preferences
from threadwise.community.results import ErasureResult, MemberSummary, Profile
from threadwise.records import Member
from threadwise.web.dependencies import WRITE_ACCESS, ForumDependency
from threadwise.web.parameters import MEMBER_PATH, Limit, MemberIdPath, Offset
from threadwise.web.schemas import MemberDetails, Name, PreferencesUpdate

router = APIRouter(tags=["community"])


@router.get("/members", name="list_members")
def list_members(
    forum: ForumDependency,
    search_text: Annotated[Name, Query(alias="search")] = "",
    limit: Limit = 50,
    offset: Offset = 0,
) -> list[MemberSummary]:
    """List the members whose name or id matches `search`."""
    return forum.members.search_members(search_text, limit=limit, offset=offset)


@router.patch(f"{MEMBER_PATH}/preferences", name="set_preferences", dependencies=WRITE_ACCESS)
def update_preferences(
    forum: ForumDependency, member_id: MemberIdPath, update: PreferencesUpdate
) -> Preferences:
    """Update a member's opt-out, away dates or weekly cap. `null` clears a date or the cap."""
    return forum.members.update_preferences(member_id, **update.get_changes())


@router.get(MEMBER_PATH, name="get_member")
def get_member(forum: ForumDependency, member_id: MemberIdPath) -> Profile:
    """Return a member's activity, topics and preferences."""
    return forum.analytics.get_profile(member_id)


@router.put(MEMBER_PATH, name="save_member", dependencies=WRITE_ACCESS)
def save_member(forum: ForumDependency, member_id: MemberIdPath, details: MemberDetails) -> Profile:
    """Add a member, or replace their name, URL and bot flag."""
    forum.members.save_member(Member(id=member_id, **details.model_dump()))
    return forum.analytics.get_profile(member_id)


@router.delete(MEMBER_PATH, name="forget_member", dependencies=WRITE_ACCESS)
def erase_member(forum: ForumDependency, member_id: MemberIdPath) -> ErasureResult:
    """Permanently erase a member and all of their posts."""
    return forum.erasure.erase_member(member_id)
