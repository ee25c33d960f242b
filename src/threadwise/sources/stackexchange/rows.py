"""Conversion of the rows of Stack Exchange's Posts, Users and Votes tables to records."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from threadwise.records import Answer, Member, Record, Thread, Vote, Withdrawal
from threadwise.sources.field_parsers import (
    NULL_MARKERS,
    Row,
    normalize_text,
    parse_integer,
    read_field,
)
from threadwise.sources.file import File
from threadwise.text.html import convert_html_to_text

COLUMN_NAMES = (
    "Id",
    "CreationDate",
    # Posts
    "PostTypeId",
    "ParentId",
    "AcceptedAnswerId",
    "OwnerUserId",
    "Score",
    "Title",
    "Body",
    "Tags",
    "LastActivityDate",
    "ClosedDate",
    "DeletionDate",
    # Users
    "DisplayName",
    "LastAccessDate",
    # Votes
    "PostId",
    "VoteTypeId",
)
QUESTION_POST_TYPE = 1
ANSWER_POST_TYPE = 2
VOTE_KINDS_BY_TYPE: dict[int | None, Literal["up", "down", "accept"]] = {
    1: "accept",
    2: "up",
    3: "down",
}
# Stack Exchange added these fabricated posts to the dumps of June 2025.
WATERMARK_POST_IDS = {"1000000001", "1000000010"}
# How R, pandas and SQL write a missing text cell. Unlike `NULL_MARKERS`, it is case-sensitive.
NULL_TEXT_VALUES = (None, "NA", "NULL", "\\N", "NaN", "nan")
TAG_PATTERN = re.compile(r"[^<>|\s,;\[\]'\"]+")
ALPHANUMERIC_ID_PATTERN = re.compile(r"[A-Za-z][\w-]*")
MAX_SEEN_AUTHOR_COUNT = 200_000  # bounds memory; a repeated `Member` record is harmless


@dataclass
class RowParser:
    """Converts the rows of one table to records with `parse_row`.

    `table_name` is "posts", "users" or "votes". `column_names` are those of `COLUMN_NAMES` that the
    file has: an empty cell is a value, but a missing column leaves the field unknown.
    """

    file: File
    table_name: str
    column_names: set[str]
    parse_date: Callable[[object], float | None]

    def __post_init__(self) -> None:
        self._site = self.file.metadata.site or self.file.default_site
        self._seen_author_ids: set[str] = set()
        parsers = {"posts": self._parse_post, "users": self._parse_user, "votes": self._parse_vote}
        self.parse_row = parsers[self.table_name]

    def _parse_post(self, row: Row) -> Iterator[Record]:
        post_id = read_field(row, "Id", _parse_id) or ""
        parent_id = read_field(row, "ParentId", _parse_id)
        if "PostTypeId" in self.column_names:
            post_type = read_field(row, "PostTypeId", parse_integer)
        else:
            post_type = ANSWER_POST_TYPE if parent_id else QUESTION_POST_TYPE
        author_id = read_field(row, "OwnerUserId", _parse_id)
        created = read_field(row, "CreationDate", self.parse_date)

        if post_id in WATERMARK_POST_IDS:
            self.file.count_skipped("posts that Stack Exchange invented to mark its dump")
            return
        if _parse_text(row.get("DeletionDate")):
            yield self._build_withdrawal(row, post_id, parent_id, created)
            self.file.count_skipped("deleted posts")
            return
        if post_type not in (QUESTION_POST_TYPE, ANSWER_POST_TYPE):
            self.file.count_skipped(
                "posts that are neither questions nor answers, such as tag wikis"
            )
            return

        self.file.update_latest_timestamp(read_field(row, "LastActivityDate", self.parse_date))
        if post_type == QUESTION_POST_TYPE:
            yield self._build_thread(row, post_id, author_id, created)
        else:
            yield Answer(
                id=post_id,
                thread=parent_id or "",
                author=author_id,
                created=created,
                body=_parse_body(row.get("Body")),
                score=read_field(row, "Score", parse_integer),
                url=self._build_url("a", post_id),
            )
        if author_id and author_id not in self._seen_author_ids:
            yield from self._register_author(author_id)

    def _build_withdrawal(
        self, row: Row, post_id: str, parent_id: str | None, created: float | None
    ) -> Withdrawal:
        deletion_time = read_field(row, "DeletionDate", self.parse_date)
        self.file.update_latest_timestamp(deletion_time)
        return Withdrawal(
            thread=parent_id or post_id,
            answer=post_id if parent_id else None,
            created=created,
            as_of=deletion_time,
        )

    def _build_thread(
        self, row: Row, post_id: str, author_id: str | None, created: float | None
    ) -> Thread:
        is_closed = None
        if "ClosedDate" in self.column_names:
            is_closed = bool(_parse_text(row.get("ClosedDate")))
        accepted_answer_id = None
        if "AcceptedAnswerId" in self.column_names:
            accepted_answer_id = read_field(row, "AcceptedAnswerId", _parse_id) or ""
        return Thread(
            id=post_id,
            title=_parse_text(row.get("Title")),
            body=_parse_body(row.get("Body")),
            tags=TAG_PATTERN.findall(_parse_text(row.get("Tags"))),
            url=self._build_url("q", post_id),
            author=author_id,
            created=created,
            closed=is_closed,
            solution=accepted_answer_id,
        )

    def _register_author(self, author_id: str) -> Iterator[Member]:
        """Yield the author's profile URL and bot flag, for imports without a Users table."""
        if len(self._seen_author_ids) == MAX_SEEN_AUTHOR_COUNT:
            self._seen_author_ids.clear()
        self._seen_author_ids.add(author_id)
        is_bot = _is_bot(author_id)
        if self._site or is_bot:
            yield Member(id=author_id, url=self._build_url("users", author_id), bot=is_bot)

    def _parse_user(self, row: Row) -> Iterator[Record]:
        user_id = read_field(row, "Id", _parse_id) or ""
        yield Member(
            id=user_id,
            name=normalize_text(row.get("DisplayName")) or None,
            url=self._build_url("users", user_id),
            bot=_is_bot(user_id),
            joined=read_field(row, "CreationDate", self.parse_date),
            last_visit=read_field(row, "LastAccessDate", self.parse_date),
        )

    def _parse_vote(self, row: Row) -> Iterator[Record]:
        kind = VOTE_KINDS_BY_TYPE.get(read_field(row, "VoteTypeId", parse_integer))
        if not kind:
            self.file.count_skipped("votes other than up, down and accept")
            return
        vote_id = read_field(row, "Id", _parse_id)
        post_id = read_field(row, "PostId", _parse_id)
        created = read_field(row, "CreationDate", self.parse_date)
        if not vote_id or not post_id or created is None:
            self.file.count_skipped("votes without an id, a post or a date")
            return
        yield Vote(id=vote_id, post=post_id, kind=kind, created=created)

    def _build_url(self, path_prefix: str, record_id: str) -> str | None:
        return f"https://{self._site}/{path_prefix}/{record_id}" if self._site else None


def _parse_id(value: str | None) -> str | None:
    """Parse an id that is an integer in any notation, or a word that starts with a letter."""
    if value is None or (value.isascii() and value.isdecimal()):
        return value
    text = normalize_text(value)
    if ALPHANUMERIC_ID_PATTERN.fullmatch(text) and text.lower() not in NULL_MARKERS:
        return text
    number = parse_integer(value)
    return None if number is None else str(number)


def _parse_text(value: str | None) -> str:
    return "" if value in NULL_TEXT_VALUES else normalize_text(value)


def _parse_body(value: str | None) -> str:
    html = _parse_text(value)
    return normalize_text(convert_html_to_text(html)) if html else ""


def _is_bot(user_id: str) -> bool:
    """Return whether `user_id` is 0 or negative, which Stack Exchange reserves for its accounts."""
    return user_id == "0" or user_id.startswith("-")
