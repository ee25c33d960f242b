"""The Waiting page: unanswered questions, with the members to ask."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Form, Query, Request, Response

from threadwise.errors import ThreadwiseError
from threadwise.web.dependencies import ForumDependency
from threadwise.web.pages.rendering import make_redirect, render_page
from threadwise.web.pages.sessions import FORM_ACCESS, PAGE_ACCESS
from threadwise.web.parameters import ThreadIdForm
from threadwise.web.schemas import MAX_MEMBERS_PER_QUESTION, Id

PAGE_SIZE = 15
MAX_PAGE_NUMBER = 10**6

PageNumber = Annotated[int, Query(alias="page", ge=1, le=MAX_PAGE_NUMBER)]

router = APIRouter(dependencies=PAGE_ACCESS)


@router.get("/waiting", name="waiting_page")
def show_waiting_page(
    request: Request, forum: ForumDependency, page_number: PageNumber = 1
) -> Response:
    """Show one page of unanswered questions, newest first. No cap is consumed."""
    offset = (page_number - 1) * PAGE_SIZE
    # The extra row indicates whether there is a next page.
    thread_ids = forum.assignments.list_unanswered_ids(limit=PAGE_SIZE + 1, offset=offset)
    assignments = forum.assignments.preview_assignments(thread_ids[:PAGE_SIZE])
    requests_by_thread_id = {
        assignment.thread: forum.assignments.list_requests(thread_id=assignment.thread)
        for assignment in assignments
    }
    return render_page(
        request,
        "waiting.html",
        assignments=assignments,
        requests_by_thread_id=requests_by_thread_id,
        page_number=page_number,
        has_next_page=len(thread_ids) > PAGE_SIZE,
    )


@router.post("/waiting/ask", name="mark_as_asked", dependencies=FORM_ACCESS)
def create_requests(
    forum: ForumDependency,
    thread_id: ThreadIdForm,
    member_ids: Annotated[list[Id], Form(alias="member", max_length=MAX_MEMBERS_PER_QUESTION)],
    page_number: PageNumber = 1,
) -> Response:
    """Log a request to each of the displayed `member_ids` who is still eligible."""
    [assignment] = forum.assignments.create_requests(
        [thread_id], top=len(member_ids), allowed_member_ids=member_ids, via="page"
    )
    if not assignment.experts:
        raise ThreadwiseError(f"No member was marked as asked. {assignment.note}")
    return _redirect_to_question(thread_id, page_number)


@router.post("/waiting/pass", name="pass_over", dependencies=FORM_ACCESS)
def reject_suggestion(
    forum: ForumDependency,
    thread_id: ThreadIdForm,
    member_id: Annotated[Id, Form(alias="unfit")],
    page_number: PageNumber = 1,
) -> Response:
    """Record that `member_id` must not be asked for this question."""
    forum.assignments.record_feedback(thread_id, member_id, "bad")
    return _redirect_to_question(thread_id, page_number)


def _redirect_to_question(thread_id: str, page_number: int) -> Response:
    return make_redirect(f"/waiting?page={page_number}#q-{quote(thread_id)}")
