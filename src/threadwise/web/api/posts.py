"""Adding, editing and deleting threads and answers. A write is durable before its response."""

from http import HTTPStatus

from fastapi import APIRouter

from threadwise.records import Answer, Thread
from threadwise.web.dependencies import WRITE_ACCESS, ForumDependency
from threadwise.web.parameters import ANSWER_PATH, THREAD_PATH, AnswerIdPath, ThreadIdPath
from threadwise.web.schemas import (
    AnswerUpdate,
    NewAnswer,
    NewThread,
    StoredAnswer,
    StoredThread,
    ThreadUpdate,
)

# An id also matches unencoded slashes, so the routes with longer paths are registered first.
router = APIRouter(tags=["posts"])


@router.post(
    f"{THREAD_PATH}/answers",
    name="add_answer",
    status_code=HTTPStatus.CREATED,
    response_model=StoredAnswer,
    dependencies=WRITE_ACCESS,
)
def add_answer(forum: ForumDependency, thread_id: ThreadIdPath, answer: NewAnswer) -> Answer:
    """Add an answer, which affects the next ranking. With an `id`, a repeated request gets 409."""
    return forum.posts.add_answer(thread_id, answer.to_record())


@router.patch(
    ANSWER_PATH, name="edit_answer", response_model=StoredAnswer, dependencies=WRITE_ACCESS
)
def edit_answer(
    forum: ForumDependency, thread_id: ThreadIdPath, answer_id: AnswerIdPath, update: AnswerUpdate
) -> Answer:
    """Edit an answer. `accepted` replaces any other acceptance, and `label` is training data."""
    return forum.posts.edit_answer(thread_id, answer_id, **update.get_changes())


@router.delete(
    ANSWER_PATH, name="delete_answer", status_code=HTTPStatus.NO_CONTENT, dependencies=WRITE_ACCESS
)
def delete_answer(forum: ForumDependency, thread_id: ThreadIdPath, answer_id: AnswerIdPath) -> None:
    """Delete an answer."""
    forum.posts.remove_answer(thread_id, answer_id)


@router.post(
    "/threads",
    name="add_thread",
    status_code=HTTPStatus.CREATED,
    response_model=StoredThread,
    dependencies=WRITE_ACCESS,
)
def add_thread(forum: ForumDependency, thread: NewThread) -> Thread:
    """Add a thread with its answers. With an `id`, a repeated request gets 409."""
    return forum.posts.add_thread(thread.to_record())


@router.get(THREAD_PATH, name="get_thread", response_model=StoredThread)
def get_thread(forum: ForumDependency, thread_id: ThreadIdPath) -> Thread:
    """Return a thread with its answers."""
    return forum.posts.get_thread(thread_id)


@router.patch(
    THREAD_PATH, name="edit_thread", response_model=StoredThread, dependencies=WRITE_ACCESS
)
def edit_thread(forum: ForumDependency, thread_id: ThreadIdPath, update: ThreadUpdate) -> Thread:
    """Update the fields of a question that are present in the body."""
    return forum.posts.edit_thread(thread_id, **update.get_changes())


@router.delete(
    THREAD_PATH, name="delete_thread", status_code=HTTPStatus.NO_CONTENT, dependencies=WRITE_ACCESS
)
def delete_thread(forum: ForumDependency, thread_id: ThreadIdPath) -> None:
    """Delete a thread with its answers."""
    forum.posts.remove_thread(thread_id)
