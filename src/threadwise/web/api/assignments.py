"""The assignment policy, assigning questions to members, and the request log."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query

from threadwise.community.policy import Policy
from threadwise.community.results import Assignment, Request
from threadwise.web.dependencies import WRITE_ACCESS, ForumDependency
from threadwise.web.parameters import Limit, Offset
from threadwise.web.schemas import AssignmentQuery, Feedback, Id, PolicyUpdate

router = APIRouter(tags=["community"])


@router.get("/policy", name="get_policy")
def get_policy(forum: ForumDependency) -> Policy:
    """Return the community's assignment policy."""
    return forum.members.get_policy()


@router.patch("/policy", name="set_policy", dependencies=WRITE_ACCESS)
def update_policy(forum: ForumDependency, update: PolicyUpdate) -> Policy:
    """Update the policy settings that are present in the body."""
    return forum.members.update_policy(**update.get_changes())


@router.get("/waiting", name="waiting")
def list_waiting_questions(
    forum: ForumDependency, limit: Limit = 20, offset: Offset = 0
) -> list[Assignment]:
    """List unanswered questions, newest first, with the members to ask. No cap is consumed."""
    thread_ids = forum.assignments.list_unanswered_ids(limit=limit, offset=offset)
    return forum.assignments.preview_assignments(thread_ids)


@router.post("/requests/preview", name="preview_requests")
def preview_requests(forum: ForumDependency, query: AssignmentQuery) -> list[Assignment]:
    """Return the members who would be asked for `threads`. No cap is consumed."""
    return forum.assignments.preview_assignments(
        query.threads, top=query.top, only_if_sure=query.only_if_sure
    )


@router.post("/requests", name="ask", dependencies=WRITE_ACCESS)
def create_requests(forum: ForumDependency, query: AssignmentQuery) -> list[Assignment]:
    """Select members for `threads`, and log them as asked. The caller notifies the members."""
    return forum.assignments.create_requests(
        query.threads, top=query.top, only_if_sure=query.only_if_sure, via="api"
    )


@router.get("/requests", name="list_requests")
def list_requests(
    forum: ForumDependency,
    thread_id: Annotated[Id | None, Query(alias="thread")] = None,
    member_id: Annotated[Id | None, Query(alias="member")] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> list[Request]:
    """List the logged requests with their outcomes, optionally for one `thread` or `member`."""
    return forum.assignments.list_requests(
        thread_id=thread_id, member_id=member_id, limit=limit, offset=offset
    )


@router.delete(
    "/requests",
    name="cancel_requests",
    status_code=HTTPStatus.NO_CONTENT,
    dependencies=WRITE_ACCESS,
)
def cancel_requests(
    forum: ForumDependency,
    thread_id: Annotated[Id, Query(alias="thread")],
    member_id: Annotated[Id | None, Query(alias="member")] = None,
) -> None:
    """Delete the logged requests for `thread` that could not be delivered."""
    forum.assignments.cancel_requests(thread_id, member_id)


@router.post(
    "/feedback", name="give_feedback", status_code=HTTPStatus.NO_CONTENT, dependencies=WRITE_ACCESS
)
def record_feedback(forum: ForumDependency, feedback: Feedback) -> None:
    """Rate a suggestion. After `bad` or `declined`, the member is not asked for that question."""
    forum.assignments.record_feedback(feedback.thread, feedback.user, feedback.verdict)
