"""Writing the thread format, including votes, members and the export state."""

import gzip
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import orjson

from threadwise.atomic import write_atomically
from threadwise.records import (
    Answer,
    ForumRecord,
    Member,
    MemberPreferences,
    PostHistory,
    Thread,
    Vote,
)
from threadwise.sources.export_state import (
    STATE_KEY,
    compute_line_checksum,
    encode_forum_records,
    encode_post_history,
)
from threadwise.sources.field_parsers import JsonObject
from threadwise.timestamps import format_timestamp

GZIP_COMPRESSION_LEVEL = 6
TIMESTAMP_FIELDS = {"created", "accepted_at", "joined", "last_visit"}
# These fields follow from the nesting of the JSON objects, or are written under `STATE_KEY`.
OMITTED_FIELDS = {"thread", "post", "answers", "as_of"}
KEYS_BY_RECORD_TYPE = {
    record_type: [field.name for field in fields(record_type) if field.name not in OMITTED_FIELDS]
    for record_type in (Thread, Answer, Member, Vote)
}
EMPTY_VALUES: tuple[object, ...] = ("", [])


@dataclass(frozen=True, slots=True)
class PageDetails:
    """The stored data about a page of threads. Posts are keyed by thread id and answer id."""

    members: Mapping[str, Member]
    preferences: Mapping[str, MemberPreferences]
    votes: Mapping[tuple[str, str], list[Vote]]
    histories: Mapping[tuple[str, str], PostHistory]


def build_line(
    thread: Thread, details: PageDetails, site: str | None, forum_records: Iterable[ForumRecord]
) -> JsonObject:
    """Return the line of `thread`, with `forum_records` in its state.

    Each line lists its authors and their preferences, so any subset of the lines can be imported.
    """
    thread_history = details.histories[thread.id, ""]
    line = _encode_post(thread, details.votes.get((thread.id, "")))
    line["answers"] = [
        _encode_answer(answer, details, thread_history.as_of) for answer in thread.answers
    ]

    member_items = []
    state_records = list(forum_records)
    author_ids = dict.fromkeys([thread.author, *(answer.author for answer in thread.answers)])
    for author_id in filter(None, author_ids):
        member = details.members[author_id]
        if member != Member(id=author_id):
            member_items.append(_encode_member(member))
        if author_id in details.preferences:
            state_records.append(details.preferences[author_id])
    if member_items:
        line["members"] = member_items
    if site:
        line["site"] = site

    state = encode_post_history(thread_history) | encode_forum_records(state_records)
    state["checksum"] = compute_line_checksum(line)
    line[STATE_KEY] = state
    return line


def build_state_line(site: str | None, forum_records: Iterable[ForumRecord]) -> JsonObject:
    """Return a line without a thread, for `forum_records` that exceed the thread lines' limit."""
    line: JsonObject = {"site": site} if site else {}
    line[STATE_KEY] = encode_forum_records(forum_records)
    return line


def write_lines(lines: Iterable[JsonObject], path: Path) -> int:
    """Write `lines` atomically, gzipped if `path` ends in .gz, and return the number of threads."""
    thread_count = 0
    is_gzipped = path.suffix.lower() == ".gz"
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        # Without a name and a time in the gzip header, equal exports have equal bytes.
        stream = (
            gzip.GzipFile("", "wb", GZIP_COMPRESSION_LEVEL, file, mtime=0) if is_gzipped else file
        )
        with stream:
            for line in lines:
                stream.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
                if "id" in line:
                    thread_count += 1
    return thread_count


def _encode_answer(answer: Answer, details: PageDetails, thread_as_of: float) -> JsonObject:
    key = (answer.thread, answer.id)
    item = _encode_post(answer, details.votes.get(key))
    history = details.histories[key]
    if history.as_of != thread_as_of or history.edit_times or history.replaced_digests:
        item[STATE_KEY] = encode_post_history(history)
    return item


def _encode_post(post: Thread | Answer, votes: list[Vote] | None) -> JsonObject:
    item = _encode_record(post)
    if votes:
        item["votes"] = list(map(_encode_record, votes))
    return item


def _encode_member(member: Member) -> JsonObject:
    item = _encode_record(member)
    if member.as_of:
        item[STATE_KEY] = {"as_of": member.as_of}
    return item


def _encode_record(record: Thread | Answer | Member | Vote) -> JsonObject:
    item = {}
    for key in KEYS_BY_RECORD_TYPE[type(record)]:
        value = getattr(record, key)
        if value is not None and value not in EMPTY_VALUES:
            item[key] = format_timestamp(value) if key in TIMESTAMP_FIELDS else value
    return item
