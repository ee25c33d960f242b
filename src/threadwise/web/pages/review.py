"""The Review page: answers that conflict with other answers, for a moderator to label."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from threadwise.validation import AnswerLabel
from threadwise.web.dependencies import ForumDependency, JobManagerDependency
from threadwise.web.pages.rendering import make_redirect, render_page
from threadwise.web.pages.sessions import FORM_ACCESS, PAGE_ACCESS
from threadwise.web.parameters import ThreadIdForm
from threadwise.web.schemas import Id

MAX_VERDICT_COUNT = 15
# With more unreviewed threads than this, the review job runs in a subprocess.
MAX_IN_PROCESS_THREAD_COUNT = 50
JOB_WAIT_TIMEOUT_SECONDS = 5

router = APIRouter(dependencies=PAGE_ACCESS)


@router.get("/review", name="review_page")
def show_review_page(
    request: Request, forum: ForumDependency, job_manager: JobManagerDependency
) -> Response:
    """Show the saved review queue, after a short wait for a job to update it.

    Only the job writes, so the page is served while another process holds the write lock.
    """
    job = job_manager.get_job("review")
    if job.state in ("idle", "done"):
        # The first job may have to review the whole forum, which takes minutes.
        use_subprocess = (
            job.state == "idle"
            or forum.checking.count_unreviewed_threads() > MAX_IN_PROCESS_THREAD_COUNT
        )
        job_manager.start_job("review", use_subprocess=use_subprocess)
        job = job_manager.wait_for_job("review", JOB_WAIT_TIMEOUT_SECONDS)
    return render_page(
        request,
        "review.html",
        job=job,
        verdicts=forum.checking.list_saved_verdicts(MAX_VERDICT_COUNT),
        unreviewed_count=forum.checking.count_unreviewed_threads(),
    )


@router.post("/review", name="decide", dependencies=FORM_ACCESS)
def label_answer(
    forum: ForumDependency,
    thread_id: ThreadIdForm,
    answer_id: Annotated[Id, Form(alias="answer")],
    label: Annotated[AnswerLabel, Form()],
) -> Response:
    """Store a moderator's `label`, which removes the answer from the queue."""
    forum.posts.edit_answer(thread_id, answer_id, label=label)
    return make_redirect("/review")
