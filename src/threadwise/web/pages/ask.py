"""The Ask page: suggested members, the question type and similar threads for a typed question."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from threadwise.records import Thread
from threadwise.web.dependencies import ForumDependency
from threadwise.web.pages.rendering import render_page
from threadwise.web.pages.sessions import PAGE_ACCESS
from threadwise.web.schemas import BodyText, Title

router = APIRouter(dependencies=PAGE_ACCESS)


@router.get("/", name="ask_page")
def show_ask_page(
    request: Request,
    forum: ForumDependency,
    title: Title = "",
    body: BodyText = "",
    comma_separated_tags: Annotated[Title, Query(alias="tags")] = "",
) -> Response:
    """Show the question form, with the results if `title` or `body` has text."""
    tags = [tag.strip() for tag in comma_separated_tags.split(",") if tag.strip()]
    question = Thread(title=title.strip(), body=body.strip(), tags=tags)
    if not question.title and not question.body:
        return render_page(
            request, "ask.html", question=question, suggestions=None, counts=forum.status()
        )

    suggestions = forum.routing.route_thread(question)
    _, history = forum.routing.load_routing_state()
    [classification] = forum.classifiers.classify_if_compatible([question], history.encoder)
    member_ids = [expert.user for expert in suggestions.experts]
    return render_page(
        request,
        "ask.html",
        question=question,
        suggestions=suggestions,
        classification=classification,
        availability_by_id=forum.members.get_availability(member_ids),
        similar_threads=forum.routing.find_similar_threads(question, solved_only=True),
    )
