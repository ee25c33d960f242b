"""Routing, classifying and checking. These routes change no post, and consume no cap."""

from collections.abc import Sequence
from dataclasses import replace

from fastapi import APIRouter

from threadwise.checking.results import QuestionClassification, Verdict
from threadwise.errors import InputError
from threadwise.forum import Forum
from threadwise.records import Thread
from threadwise.routing.results import Suggestions
from threadwise.web.concurrency import CHECK_SLOT
from threadwise.web.dependencies import ForumDependency, RoutingPoolDependency
from threadwise.web.schemas import Batch, Question, RoutingQuery

router = APIRouter(tags=["questions"])


@router.post("/route", name="route")
async def route_question(
    routing_pool: RoutingPoolDependency, forum: ForumDependency, query: RoutingQuery
) -> Suggestions:
    """Rank the members who could answer. With `created`, only earlier posts are used."""
    thread = replace(_resolve_thread(forum, query), candidates=query.candidates)
    return await routing_pool.route_thread(thread, query.top, query.ranker)


@router.post("/route/batch", name="route_batch")
async def route_batch(
    routing_pool: RoutingPoolDependency, forum: ForumDependency, batch: Batch[RoutingQuery]
) -> list[Suggestions]:
    """Route each of `threads`, and return the results in the same order."""
    _validate_batch(batch.threads)
    return [await route_question(routing_pool, forum, query) for query in batch.threads]


@router.post("/classify", name="classify")
def classify_question(forum: ForumDependency, question: Question) -> QuestionClassification:
    """Classify a question as factual, opinion or socializing."""
    [classification] = forum.classify_threads([_resolve_thread(forum, question)])
    return classification


@router.post("/classify/batch", name="classify_batch")
def classify_batch(forum: ForumDependency, batch: Batch[Question]) -> list[QuestionClassification]:
    """Classify each of `threads`, and return the results in the same order."""
    _validate_batch(batch.threads)
    threads = [_resolve_thread(forum, question) for question in batch.threads]
    return list(forum.classify_threads(threads))


@router.post("/check", name="check", dependencies=[CHECK_SLOT])
def check_answers(forum: ForumDependency, question: Question) -> list[Verdict]:
    """Check each answer of a thread against the rest of the forum."""
    return forum.check(_get_referenced_id(question) or question.to_record())


@router.post("/check/batch", name="check_batch", dependencies=[CHECK_SLOT])
def check_batch(forum: ForumDependency, batch: Batch[Question]) -> list[list[Verdict]]:
    """Check the answers of each of `threads`, and return the results in the same order."""
    _validate_batch(batch.threads)
    return [check_answers(forum, question) for question in batch.threads]


def _validate_batch(questions: Sequence[Question]) -> None:
    """Raise `InputError`, with the question's index, if a question has neither text nor an id."""
    for index, question in enumerate(questions):
        try:
            _get_referenced_id(question)
        except InputError as error:
            raise InputError(f"threads.{index}.{error}") from error


def _resolve_thread(forum: Forum, question: Question) -> Thread:
    thread_id = _get_referenced_id(question)
    return forum.posts.get_thread(thread_id) if thread_id else question.to_record()


def _get_referenced_id(question: Question) -> str | None:
    """Return the id of the stored thread that `question` refers to, or None if it has text."""
    if question.title.strip() or question.body.strip():
        return None
    if question.id is None:
        raise InputError("title: a title, a body or the id of a stored thread is required.")
    return question.id
