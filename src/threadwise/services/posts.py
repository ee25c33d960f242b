"""Reading, adding, editing and removing single posts."""

import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from threadwise.errors import InputError, NotFoundError, ThreadwiseError
from threadwise.records import Answer, Thread, list_editable_fields
from threadwise.routing.reference_time import get_future_threshold
from threadwise.services.directory import ForumDirectory
from threadwise.services.members import MemberService
from threadwise.services.purges import PurgeService
from threadwise.store import mutations, posts, redactions, removals, sync_state
from threadwise.store.removals import IncomingPosts, Reason

RESTORE_ADVICE = "Use another id, or import it from a file with --restore."
REFUSAL_MESSAGES = {
    Reason.ERASED: "belongs to a member who was forgotten, and nothing of theirs is stored.",
    Reason.PRIVATE: "was found to be private, and is not stored.",
    Reason.PRIVATE_AND_DELETED: "was found to be private, and is not stored.",
    Reason.DELETED: f"was deleted. {RESTORE_ADVICE}",
    Reason.WITHDRAWN: f"was deleted or hidden at its source. {RESTORE_ADVICE}",
}


class PostService:
    """Reads and writes threads and answers. Each change is on disk when its method returns."""

    def __init__(
        self, directory: ForumDirectory, members: MemberService, purges: PurgeService
    ) -> None:
        self._directory = directory
        self._members = members
        self._purges = purges

    def get_thread(self, thread_id: str) -> Thread:
        """Return a stored thread with its answers. Raises `NotFoundError` if there is none."""
        threads_by_id = posts.get_threads(self._directory.store, [thread_id])
        if thread_id not in threads_by_id:
            raise NotFoundError(f"The forum has no thread {thread_id!r}.")
        return threads_by_id[thread_id]

    def get_answer(self, thread_id: str, answer_id: str) -> Answer:
        """Return a stored answer. Raises `NotFoundError` if there is none."""
        for answer in self.get_thread(thread_id).answers:
            if answer.id == answer_id:
                return answer
        raise NotFoundError(f"Thread {thread_id!r} has no answer {answer_id!r}.")

    def get_counts(self) -> dict[str, int]:
        """Count the questions, answers, members, accepted answers and votes."""
        return posts.get_counts(self._directory.store)

    def add_thread(self, thread: Thread) -> Thread:
        """Add a question with its answers. A missing `id` or `created` is generated."""
        store = self._directory.store
        thread = _prepare_new_post(thread)
        with store.begin_write():
            if posts.get_threads(store, [thread.id], with_answers=False):
                raise ThreadwiseError(f"id: the forum already has a thread {thread.id!r}.")
            self._save_question(thread)
            self._add_answers(thread.id, thread.answers)
            return self.get_thread(thread.id)

    def edit_thread(self, thread_id: str, **changes: Any) -> Thread:
        """Set the `Thread` fields in `changes`, and return the edited thread."""
        with self._directory.store.begin_write():
            thread = self.get_thread(thread_id)
            self._save_question(_strip_null_characters(replace(thread, **changes)))
            edited_thread = self.get_thread(thread_id)
            self._record_edit(thread, edited_thread)
        self._purges.purge_removed_data(is_interactive=True)
        return edited_thread

    def remove_thread(self, thread_id: str) -> None:
        """Delete a thread with its answers. A later import does not restore it."""
        store = self._directory.store
        with store.begin_write():
            thread = self.get_thread(thread_id)
            mutations.remove_thread(store, thread.id, Reason.DELETED)
            author_ids = [thread.author, *(answer.author for answer in thread.answers)]
            mutations.delete_orphaned_members(store, author_ids)
        self._purges.purge_removed_data(is_interactive=True)

    def add_answer(self, thread_id: str, answer: Answer) -> Answer:
        """Add an answer to a thread that is not synced from a live site."""
        answer = _strip_null_characters(answer)
        if not answer.body.strip() and not answer.author:
            raise InputError("body: an answer needs a body or an author.")
        store = self._directory.store
        with store.begin_write():
            if sync_state.get_read_time(store, thread_id):
                raise ThreadwiseError(
                    "The next sync would remove this answer. Post it on the forum's site."
                )
            [new_answer] = self._add_answers(thread_id, [answer])
            return self.get_answer(thread_id, new_answer.id)

    def edit_answer(self, thread_id: str, answer_id: str, **changes: Any) -> Answer:
        """Set the `Answer` fields in `changes`. A `label` is kept for classifier training."""
        with self._directory.store.begin_write():
            answer = self.get_answer(thread_id, answer_id)
            if changes.get("accepted", answer.accepted) != answer.accepted:
                changes.setdefault("accepted_at", time.time() if changes["accepted"] else None)
            self._save_answers(thread_id, [_strip_null_characters(replace(answer, **changes))])
            edited_answer = self.get_answer(thread_id, answer_id)
            self._record_edit(answer, edited_answer)
        self._purges.purge_removed_data(is_interactive=True)
        return edited_answer

    def remove_answer(self, thread_id: str, answer_id: str) -> None:
        """Delete an answer. A later import does not restore it."""
        store = self._directory.store
        with store.begin_write():
            answer = self.get_answer(thread_id, answer_id)
            mutations.remove_answer(store, thread_id, answer.id, Reason.DELETED)
            mutations.delete_orphaned_members(store, [answer.author])
        self._purges.purge_removed_data(is_interactive=True)

    def _save_question(self, thread: Thread) -> None:
        if not (thread.title.strip() or thread.body.strip()):
            raise InputError("title: a question needs a title or a body.")
        self._reject_removed_posts([thread])
        mutations.save_records(self._directory.store, [replace(thread, answers=[])])

    def _add_answers(self, thread_id: str, answers: Sequence[Answer]) -> list[Answer]:
        new_answers = [_prepare_new_post(replace(answer, thread=thread_id)) for answer in answers]
        all_answers = [*self.get_thread(thread_id).answers, *new_answers]
        for answer_id, count in Counter(answer.id for answer in all_answers).items():
            if count > 1:
                raise ThreadwiseError(
                    f"id: thread {thread_id!r} already has an answer {answer_id!r}."
                )
        self._save_answers(thread_id, new_answers)
        for answer in new_answers:
            if answer.accepted:
                self._record_edit(replace(answer, accepted=None), answer)
        return new_answers

    def _save_answers(self, thread_id: str, answers: Sequence[Answer]) -> None:
        """Save `answers`. If one is accepted, any other answer of the thread loses that mark."""
        self._reject_removed_posts(answers)
        accepted_ids = {answer.id for answer in answers if answer.accepted}
        if len(accepted_ids) > 1:
            raise InputError("answers: only one can be accepted.")
        stored_answers = self.get_thread(thread_id).answers
        mutations.save_records(self._directory.store, answers)
        for answer in stored_answers:
            if accepted_ids and answer.accepted and answer.id not in accepted_ids:
                unaccepted_answer = replace(answer, accepted=False, accepted_at=None)
                mutations.save_records(self._directory.store, [unaccepted_answer])
                self._record_edit(answer, unaccepted_answer)

    def _record_edit[Post: (Thread, Answer)](self, post: Post, edited_post: Post) -> None:
        """Protect the fields in which `edited_post` differs from `post` against sources."""
        field_names = [
            name
            for name in list_editable_fields(post)
            if getattr(edited_post, name) != getattr(post, name)
        ]
        redactions.record_edit(
            self._directory.store,
            removals.get_post_key(post),
            field_names,
            created=post.created or 0,
            as_of=time.time(),
            previous_category=post.category if isinstance(post, Thread) else None,
        )

    def _reject_removed_posts(self, new_posts: Sequence[Thread | Answer]) -> None:
        """Raise `ThreadwiseError` if saving any of `new_posts` would undo a removal."""
        for post in new_posts:
            self._members.reject_erased_member(post.author)
        blocked_posts = removals.find_blocked_posts(
            self._directory.store,
            IncomingPosts.from_posts(new_posts),
            removals.BLOCKED_IN_MANUAL_WRITE,
        )
        for (thread_id, answer_id), reason in blocked_posts.items():
            subject = f"thread {thread_id!r}"
            if answer_id:
                subject = f"answer {answer_id!r} of {subject}"
            raise ThreadwiseError(f"id: {subject} {REFUSAL_MESSAGES[reason]}")


def _strip_null_characters[Post: (Thread, Answer)](post: Post) -> Post:
    """Return `post` without NUL characters, which a backup would report as corruption."""
    changes: dict[str, Any] = {}
    for field in fields(post):
        value = getattr(post, field.name)
        if isinstance(value, str):
            changes[field.name] = value.replace("\0", "")
    if isinstance(post, Thread):
        changes["tags"] = [tag.replace("\0", "") for tag in post.tags]
    return replace(post, **changes)


def _prepare_new_post[Post: (Thread, Answer)](post: Post) -> Post:
    """Return `post` with a random id and the current time in place of missing values."""
    post = _strip_null_characters(post)
    if post.created is not None and post.created > get_future_threshold():
        raise InputError("created: the date is in the future.")
    created = time.time() if post.created is None else post.created
    return replace(post, id=post.id or uuid.uuid4().hex, created=created)
