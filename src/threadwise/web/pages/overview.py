"""The Overview page: routing quality, member load, topic coverage and the model's state."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from threadwise.community.topics import TopicCoverage
from threadwise.errors import ThreadwiseError
from threadwise.forum import Forum
from threadwise.web.dependencies import ForumDependency, JobManagerDependency
from threadwise.web.job_runner import JobKind
from threadwise.web.pages.rendering import make_redirect, render_page
from threadwise.web.pages.sessions import FORM_ACCESS, PAGE_ACCESS

MAX_CHART_ROW_COUNT = 12

router = APIRouter(dependencies=PAGE_ACCESS)


@dataclass(frozen=True, slots=True)
class TopicRow:
    """A row of a coverage chart. If it has a member, `answered_count` counts only their answers."""

    topic: str
    question_count: int
    answered_count: int
    member_id: str | None = None
    member_name: str | None = None


@router.get("/overview", name="overview_page")
def show_overview_page(
    request: Request, forum: ForumDependency, job_manager: JobManagerDependency
) -> Response:
    """Show the overview. A model that cannot be loaded is reported beside the Retrain button."""
    coverages = forum.analytics.compute_topic_coverage()
    model_metadata = None
    model_error = None
    try:
        model_metadata = forum.models.get_current().metadata
    except ThreadwiseError as error:
        model_error = str(error)
    return render_page(
        request,
        "overview.html",
        counts=forum.status(),
        replay_summary=forum.evaluation.get_saved_summary(),
        replay_job=job_manager.get_job("replay"),
        training_job=job_manager.get_job("train"),
        model_metadata=model_metadata,
        model_error=model_error,
        member_loads=forum.analytics.list_member_loads()[:MAX_CHART_ROW_COUNT],
        topic_count=len(coverages),
        single_member_rows=_build_single_member_rows(forum, coverages),
        uncovered_rows=_build_uncovered_rows(coverages),
    )


@router.post("/jobs/{kind}", name="start_job", dependencies=FORM_ACCESS)
def start_job(job_manager: JobManagerDependency, kind: JobKind) -> Response:
    """Start a background job, and redirect to the page that shows its state."""
    job_manager.start_job(kind)
    return make_redirect("/review" if kind == "review" else "/overview")


def _build_single_member_rows(forum: Forum, coverages: Sequence[TopicCoverage]) -> list[TopicRow]:
    selected = [coverage for coverage in coverages if coverage.rests_on == "one person"]
    selected = selected[:MAX_CHART_ROW_COUNT]
    member_ids = {coverage.mainstay for coverage in selected if coverage.mainstay}
    names_by_id = forum.members.get_names(member_ids)
    return [
        TopicRow(
            topic=coverage.topic,
            question_count=coverage.questions,
            answered_count=coverage.by_mainstay,
            member_id=coverage.mainstay,
            member_name=names_by_id.get(coverage.mainstay or ""),
        )
        for coverage in selected
    ]


def _build_uncovered_rows(coverages: Sequence[TopicCoverage]) -> list[TopicRow]:
    selected = [coverage for coverage in coverages if coverage.rests_on == "nobody"]
    return [
        TopicRow(coverage.topic, coverage.questions, coverage.covered)
        for coverage in selected[:MAX_CHART_ROW_COUNT]
    ]
