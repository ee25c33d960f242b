"""Reading threads, answers, members and votes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import orjson

from threadwise.records import Answer, Member, Thread, Vote
from threadwise.store.database import Store, translate_sqlite_errors
from threadwise.store.rows import Row, encode_json_array, fetch_column, fetch_value
from threadwise.store.schema import ANSWERS, MEMBERS, THREADS, Table

THREADS_PER_PAGE = 1000  # Threads per page of `iterate_thread_pages`.
CITATION_EXCERPT_LENGTH = 100  # Characters of the body that replace an empty title.
# A SQL expression for the `votes.thread` value of the vote `new`, or NULL if its post is not
# stored. A dump's vote has only a post id. If a question and an answer both have that id, an
# `accept` vote refers to the answer, and any other vote to the question.
VOTE_THREAD_EXPRESSION = """(CASE
    WHEN new.thread = '' THEN (SELECT '' FROM main.threads p WHERE p.id = new.post)
    WHEN new.thread NOT NULL
        THEN (SELECT p.thread FROM main.answers p WHERE p.thread = new.thread AND p.id = new.post)
    ELSE coalesce(
        (SELECT '' FROM main.threads p WHERE p.id = new.post AND new.kind != 'accept'),
        (SELECT p.thread FROM main.answers p WHERE p.id = new.post),
        (SELECT '' FROM main.threads p WHERE p.id = new.post))
    END)"""


class Citation(NamedTuple):
    """The URL of an answer, with the title, tags and category of its thread."""

    title: str
    url: str | None
    tags: list[str]
    category: str | None


def get_threads(
    store: Store, thread_ids: Collection[str], *, with_answers: bool = True
) -> dict[str, Thread]:
    """Return the threads by id, with their answers oldest first. Unknown ids are omitted."""
    threads_by_id = {}
    with store.begin_read():
        for row in _select_rows(store, THREADS, "id", thread_ids):
            row["tags"] = orjson.loads(row["tags"])
            row["closed"] = bool(row["closed"])
            threads_by_id[row["id"]] = Thread(**row)
        if with_answers:
            for row in _select_rows(store, ANSWERS, "thread", threads_by_id, "created, id"):
                if row["accepted"] is not None:
                    row["accepted"] = bool(row["accepted"])
                threads_by_id[row["thread"]].answers.append(Answer(**row))
    return threads_by_id


def get_citations(store: Store, answer_keys: Sequence[tuple[str, str]]) -> list[Citation]:
    """Return a citation for each (thread id, answer id) pair. That of a removed thread is empty."""
    query = f"""
        SELECT coalesce(nullif(title, ''), substr(t.body, 1, {CITATION_EXCERPT_LENGTH}), ''),
            coalesce(a.url, t.url), tags, category
        FROM json_each(?) LEFT JOIN threads AS t ON t.id = value ->> 0
            LEFT JOIN answers AS a ON a.thread = t.id AND a.id = value ->> 1"""
    with translate_sqlite_errors(store.path):
        rows = store.connection.execute(query, [encode_json_array(answer_keys)]).fetchall()
    return [
        Citation(title, url, orjson.loads(tags or "[]"), category)
        for title, url, tags, category in rows
    ]


def iterate_threads(store: Store) -> Iterator[Thread]:
    """Yield all threads, oldest first."""
    return chain.from_iterable(iterate_thread_pages(store))


def iterate_thread_pages(store: Store) -> Iterator[list[Thread]]:
    """Yield all threads, oldest first, in lists of up to `THREADS_PER_PAGE`."""
    query = """
        SELECT created, id FROM threads WHERE (created, id) > (?, ?)
        ORDER BY created, id LIMIT ?"""
    last_key = (-math.inf, "")
    while keys := store.connection.execute(query, [*last_key, THREADS_PER_PAGE]).fetchall():
        thread_ids = [thread_id for _, thread_id in keys]
        threads_by_id = get_threads(store, thread_ids)
        # Another process can remove a thread between the two queries.
        yield [threads_by_id[thread_id] for thread_id in thread_ids if thread_id in threads_by_id]
        last_key = keys[-1]


def get_members(store: Store, member_ids: Collection[str]) -> dict[str, Member]:
    """Return a `Member` for each of `member_ids`. One without a stored record has only an id."""
    members_by_id = {member_id: Member(id=member_id) for member_id in member_ids}
    for row in _select_rows(store, MEMBERS, "id", member_ids):
        row["bot"] = bool(row["bot"])
        members_by_id[row["id"]] = Member(**row)
    return members_by_id


def list_bot_ids(store: Store) -> list[str]:
    """Return the ids of the members who are bots, in ascending order."""
    return fetch_column(store, "SELECT id FROM members WHERE bot ORDER BY id")


def get_votes(store: Store, thread_ids: Collection[str]) -> dict[tuple[str, str], list[Vote]]:
    """Return the votes in `thread_ids`, oldest first, by (thread id, answer id).

    The answer id of a question is "".
    """
    query = """
        SELECT v.id, post, kind, v.created, v.thread FROM (
            SELECT value AS id, '' AS thread FROM json_each(?1)
            UNION SELECT id, thread FROM answers WHERE thread IN (SELECT value FROM json_each(?1))
        ) p CROSS JOIN votes v ON v.post = p.id AND v.thread = p.thread ORDER BY v.created, v.id"""
    votes_by_post = defaultdict(list)
    rows = store.connection.execute(query, [encode_json_array(thread_ids)])
    for vote_id, post_id, kind, created, thread_id in rows:
        post_key = (thread_id, post_id) if thread_id else (post_id, "")
        vote = Vote(id=vote_id, post=post_id, kind=kind, created=created, thread=thread_id)
        votes_by_post[post_key].append(vote)
    return dict(votes_by_post)


def find_thread_with_post_after(store: Store, timestamp: float) -> str | None:
    """Return the id of any thread with a post after `timestamp`, or None if there is none."""
    query = """
        SELECT id FROM threads WHERE created > ?1
        UNION ALL SELECT thread FROM answers WHERE created > ?1 LIMIT 1"""
    thread_id: str | None = fetch_value(store, query, [timestamp])
    return thread_id


def count_threads(store: Store) -> int:
    """Return the number of stored threads."""
    return int(fetch_value(store, "SELECT count(*) FROM threads"))


def get_counts(store: Store) -> dict[str, int]:
    """Return the counts that `status` reports. `members` counts the authors of posts."""
    queries = {
        "questions": "SELECT count(*) FROM threads",
        "answers": "SELECT count(*) FROM answers",
        "members": """SELECT count(author) FROM (
            SELECT DISTINCT author FROM threads UNION SELECT DISTINCT author FROM answers)""",
        "accepted": "SELECT count(*) FROM answers WHERE accepted",
        "votes": "SELECT count(*) FROM votes",
    }
    with store.begin_read():
        return {name: fetch_value(store, query) for name, query in queries.items()}


def _select_rows(
    store: Store, table: Table, key_column: str, keys: Collection[str], order_by: str = "NULL"
) -> Iterator[Row]:
    """Return the rows of `table` whose `key_column` is in `keys`."""
    query = f"""
        SELECT {", ".join(table.columns)} FROM {table.name}
        WHERE {key_column} IN (SELECT value FROM json_each(?)) ORDER BY {order_by}"""
    rows = store.connection.execute(query, [encode_json_array(keys)])
    return (dict(zip(table.columns, row, strict=True)) for row in rows)
