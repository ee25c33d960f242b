"""Queries on posting activity: who asked and answered what, and when."""

from typing import NamedTuple, TypedDict

import orjson

from threadwise.store.database import Store
from threadwise.store.rows import fetch_column, fetch_value


class PostCounts(TypedDict):
    """The counts of one member's posts. The keys are JSON keys."""

    questions: int
    answers: int


class AnswerRow(NamedTuple):
    """An answer with the title and tags of its question."""

    thread_id: str
    title: str
    tags: list[str]
    url: str | None
    created: float
    is_accepted: bool


class QuestionRow(NamedTuple):
    """A question with the members who answered it, excluding the asker and bots."""

    title: str
    tags: list[str]
    answerer_ids: list[str]


def list_newest_answer_times(store: Store, until: float, limit: int) -> list[float]:
    """Return the timestamps of the newest `limit` answers before `until`, in ascending order."""
    query = "SELECT created FROM answers WHERE created < ? ORDER BY created DESC LIMIT ?"
    return sorted(fetch_column(store, query, [until, limit]))


def count_answers_by_member(store: Store, since: float, until: float) -> dict[str, int]:
    """Count the answers of each member, bots excluded, with `since <= created < until`."""
    query = """
        SELECT author, count(*) FROM answers INDEXED BY answers_by_time
        WHERE created >= ? AND created < ? AND author IS NOT NULL
            AND author NOT IN (SELECT id FROM members WHERE bot)
        GROUP BY author"""
    return dict(store.connection.execute(query, [since, until]))


def count_posts(store: Store, member_id: str) -> PostCounts:
    """Count the questions and answers that `member_id` wrote."""
    return PostCounts(
        questions=fetch_value(store, "SELECT count(*) FROM threads WHERE author = ?", [member_id]),
        answers=fetch_value(store, "SELECT count(*) FROM answers WHERE author = ?", [member_id]),
    )


def list_answers(store: Store, member_id: str) -> list[AnswerRow]:
    """List the answers that `member_id` wrote, newest first."""
    query = """
        SELECT thread, title, tags, coalesce(a.url, t.url), a.created, accepted
        FROM answers AS a JOIN threads AS t ON t.id = thread
        WHERE a.author = ? ORDER BY a.created DESC"""
    rows = store.connection.execute(query, [member_id])
    return [
        AnswerRow(thread_id, title, orjson.loads(tags), url, created, bool(accepted))
        for thread_id, title, tags, url, created, accepted in rows
    ]


def list_questions(store: Store, since: float, until: float, limit: int) -> list[QuestionRow]:
    """List the newest `limit` questions with `since <= created < until`, newest first."""
    query = """
        SELECT title, tags, (
            SELECT json_group_array(DISTINCT author) FROM answers
            WHERE thread = t.id AND author IS NOT NULL AND author IS NOT t.author
                AND author NOT IN (SELECT id FROM members WHERE bot)
        )
        FROM threads AS t WHERE created >= ? AND created < ? ORDER BY created DESC LIMIT ?"""
    rows = store.connection.execute(query, [since, until, limit])
    return [
        QuestionRow(title, orjson.loads(tags), orjson.loads(answerer_ids))
        for title, tags, answerer_ids in rows
    ]
