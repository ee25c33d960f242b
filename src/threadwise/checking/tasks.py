"""The two classification tasks, their labels, and the posts that they classify."""

import unicodedata
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from threadwise.checking.results import ANSWER_LABELS, QUESTION_LABELS
from threadwise.errors import InputError
from threadwise.records import Answer, Thread


class Post(NamedTuple):
    """An answer in `thread`, or the thread's question if `answer` is None."""

    thread: Thread
    answer: Answer | None = None

    @property
    def record(self) -> Thread | Answer:
        """The record that holds the post's id and label."""
        return self.thread if self.answer is None else self.answer

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def label(self) -> str | None:
        return self.record.label

    @property
    def description(self) -> str:
        """A phrase that identifies the post in error messages."""
        thread_description = f"thread {self.thread.id or self.thread.title!r}"
        if self.answer is None:
            return thread_description
        return f"answer {self.id!r} of {thread_description}"

    @property
    def text(self) -> str:
        """The classifier's input: the title and body of a question, or the body of an answer."""
        if self.answer is None:
            return f"{self.thread.title}\n{self.thread.body}"
        return self.answer.body


class Task(StrEnum):
    """A classification task: subtask A (questions) or B (answers) of SemEval-2019 Task 8."""

    QUESTIONS = "questions"
    ANSWERS = "answers"

    @property
    def labels(self) -> tuple[str, ...]:
        """The task's labels, in class index order."""
        return QUESTION_LABELS if self is Task.QUESTIONS else ANSWER_LABELS

    def list_posts(self, threads: Iterable[Thread]) -> list[Post]:
        """Return the posts of `threads` that this task classifies, in input order."""
        if self is Task.QUESTIONS:
            return [Post(thread) for thread in threads]
        return [Post(thread, answer) for thread in threads for answer in thread.answers]

    def list_labelled_posts(self, threads: Iterable[Thread]) -> list[Post]:
        """Return the posts from `list_posts` that have a label."""
        return [post for post in self.list_posts(threads) if post.label]

    def encode_label(self, label: str, location: str) -> int:
        """Return the class index of `label`. `location` starts the error for an unknown label."""
        normalized_label = normalize_label(label)
        if normalized_label not in self.labels:
            raise InputError(
                f"{location} has the unknown label {label!r}. "
                f"Expected one of: {', '.join(self.labels)}."
            )
        return self.labels.index(normalized_label)

    def encode_labels(self, posts: Iterable[Post]) -> list[int]:
        """Return the class index of each post's label."""
        return [self.encode_label(post.label or "", f"The {post.description}") for post in posts]


def normalize_label(label: str) -> str:
    """Normalize case, punctuation and British spelling, as in `Non-Factual` and `Socialising`."""
    lowercase_label = unicodedata.normalize("NFKC", label).lower()
    return remove_non_alphanumeric(lowercase_label).replace("ising", "izing")


def remove_non_alphanumeric(text: str) -> str:
    """Return the letters and digits of `text`."""
    return "".join(filter(str.isalnum, text))


def list_distinct_threads(posts: Iterable[Post]) -> list[Thread]:
    """Return the threads of `posts`, deduplicated by object identity since ids may be empty."""
    threads_by_identity = {id(post.thread): post.thread for post in posts}
    return list(threads_by_identity.values())
