"""The reader of the thread format: JSON Lines with one thread and its answers on each line."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from threadwise.errors import InputError
from threadwise.records import Answer, Member, Record, Thread, Vote
from threadwise.sources import export_state, jsonlines
from threadwise.sources.export_state import STATE_KEY
from threadwise.sources.field_parsers import (
    JsonObject,
    format_value,
    normalize_text,
    parse_boolean,
    parse_date,
    parse_identifier,
    parse_integer,
    read_field,
)
from threadwise.sources.file import File

# An optional file is in this format only if its first object has one of these keys.
IDENTIFYING_KEYS = {"title", "body", "answers", STATE_KEY}
VOTE_KINDS: dict[str, Literal["up", "down", "accept"]] = {
    "up": "up",
    "down": "down",
    "accept": "accept",
}
TAG_SEPARATOR_PATTERN = re.compile(r"[,;|<>]")
# How data frames and forums write a missing author.
NULL_AUTHOR_IDS = {"NaN", "nan", "<NA>", "NULL", "null", "None", "[deleted]"}
# Both Stack Exchange and Discourse give their system accounts negative ids.
SYSTEM_ACCOUNT_ID_PATTERN = re.compile(r"-\d+")


def recognises(file: File) -> bool:
    """Return whether `file` has JSON objects that can be threads."""
    first_object = jsonlines.read_first_object(file)
    if first_object is None:
        return False
    return not file.is_optional or not IDENTIFYING_KEYS.isdisjoint(first_object)


def read(file: File) -> Iterator[Record]:
    """Yield each thread of `file`, followed by the members, votes and export state on its line."""
    for index, (line_number, line) in enumerate(jsonlines.iterate_objects(file)):
        if index == 0:
            file.metadata.is_legacy_export = export_state.is_legacy_export_line(line)
        try:
            _update_site(file, read_field(line, "site", normalize_text))
            records = _parse_line(line)
        except InputError as error:
            if line_number:
                raise file.make_error(error, line_number) from None
            raise file.make_error(f"thread {format_value(line.get('id'))}: {error}") from None
        yield from records


def _update_site(file: File, site: str) -> None:
    """Record a line's `site` as the file's. Raises `InputError` if the file has another."""
    if not site:
        return
    if file.metadata.site and file.metadata.site != site:
        raise InputError(f"this thread is from {site}, but the file is from {file.metadata.site}")
    file.metadata.site = site


def _parse_line(line: JsonObject) -> list[Record]:
    thread = _parse_thread(line)
    if STATE_KEY in line:
        records = _parse_exported_line(line, thread)
    else:
        records = _parse_external_line(line, thread)
    for item, post in _pair_items_with_posts(line, thread):
        if "votes" in item:
            records += _parse_votes(item, post)
    return records


def _pair_items_with_posts(
    line: JsonObject, thread: Thread
) -> list[tuple[JsonObject, Thread | Answer]]:
    """Return the question and each answer with the JSON object that it was parsed from."""
    return [(line, thread), *zip(line.get("answers") or [], thread.answers, strict=True)]


def _parse_external_line(line: JsonObject, thread: Thread) -> list[Record]:
    """Return the records of a line from another program. Names are as new as its latest post."""
    if len({answer.id for answer in thread.answers}) < len(thread.answers):
        # Normalization may have merged the ids of different answers, such as "2" and "2.0".
        for item, answer in zip(line["answers"], thread.answers, strict=True):
            answer.id = read_field(item, "id", _parse_exact_id)
    post_items = _pair_items_with_posts(line, thread)
    members = [_parse_member(item) for item in _get_optional_objects(line, "members")]
    if members:
        latest_post_time = max(post.created or 0 for _, post in post_items)
        for member in members:
            member.as_of = min(latest_post_time, time.time()) if member.name else None
    cleared_values = export_state.list_cleared_values(post_items)
    return [thread, *members, *_list_system_accounts(thread), *cleared_values]


def _parse_exported_line(line: JsonObject, thread: Thread) -> list[Record]:
    """Return the records of a line from `export`. Its ids are stored ones, and stay as is."""
    for item, post in _pair_items_with_posts(line, thread):
        post.id = _get_raw_string(item, "id") or post.id
        post.author = _get_raw_string(item, "author") or post.author
    for answer in thread.answers:
        answer.thread = thread.id
    records = export_state.decode_line_state(line, thread)
    for item in _get_optional_objects(line, "members"):
        member = _parse_member(item)
        member.id = _get_raw_string(item, "id") or member.id
        member.as_of = export_state.decode_member_time(item)
        records.append(member)
    has_thread = not line.keys() <= {STATE_KEY, "site"}
    return [thread, *records] if has_thread else records


def _parse_thread(line: JsonObject) -> Thread:
    thread_id = read_field(line, "id", _parse_exact_id)
    thread = Thread(
        id=thread_id,
        title=read_field(line, "title", normalize_text),
        tags=read_field(line, "tags", _parse_tags),
        category=read_field(line, "category", normalize_text) or None,
        closed=read_field(line, "closed", parse_boolean),
        candidates=read_field(line, "candidates", _parse_candidates),
    )
    _read_common_fields(line, thread)
    answer_items = read_field(line, "answers", _parse_object_list)
    thread.answers = [_parse_answer(item, thread_id) for item in answer_items]
    return thread


def _parse_answer(item: JsonObject, thread_id: str) -> Answer:
    answer = Answer(
        id=read_field(item, "id", parse_identifier) or "",
        thread=thread_id,
        score=read_field(item, "score", parse_integer),
        accepted=read_field(item, "accepted", parse_boolean),
        accepted_at=read_field(item, "accepted_at", parse_date),
    )
    _read_common_fields(item, answer)
    return answer


def _read_common_fields(item: JsonObject, post: Thread | Answer) -> None:
    """Set the fields that questions and answers share on `post`."""
    post.author = read_field(item, "author", _parse_author_id)
    post.created = read_field(item, "created", parse_date)
    post.body = read_field(item, "body", normalize_text)
    post.url = read_field(item, "url", normalize_text) or None
    post.label = read_field(item, "label", normalize_text).lower() or None


def _parse_member(item: JsonObject) -> Member:
    return Member(
        id=read_field(item, "id", parse_identifier) or "",
        name=read_field(item, "name", normalize_text) or None,
        url=read_field(item, "url", normalize_text) or None,
        bot=bool(read_field(item, "bot", parse_boolean)),
        joined=read_field(item, "joined", parse_date),
        last_visit=read_field(item, "last_visit", parse_date),
    )


def _parse_votes(item: JsonObject, post: Thread | Answer) -> Iterator[Vote]:
    """Yield the votes on `post` that have an id, a known kind and a date."""
    thread_id = post.thread if isinstance(post, Answer) else ""
    for vote_item in _get_optional_objects(item, "votes"):
        vote_id = read_field(vote_item, "id", parse_identifier)
        kind = VOTE_KINDS.get(str(vote_item.get("kind")).strip().lower())
        created = read_field(vote_item, "created", parse_date)
        if vote_id and kind and created is not None:
            yield Vote(id=vote_id, post=post.id, kind=kind, created=created, thread=thread_id)


def _list_system_accounts(thread: Thread) -> list[Member]:
    return [
        Member(id=answer.author, bot=True)
        for answer in thread.answers
        if answer.author and SYSTEM_ACCOUNT_ID_PATTERN.fullmatch(answer.author)
    ]


def _get_raw_string(item: JsonObject, key: str) -> str | None:
    value = item.get(key)
    return value if isinstance(value, str) else None


def _get_optional_objects(item: JsonObject, key: str) -> list[JsonObject]:
    """Return the objects listed under `key`, and ignore any other value.

    Another program may use the keys that `export` adds for something else, such as a vote count.
    """
    value = item.get(key)
    if not isinstance(value, list):
        return []
    return [element for element in value if isinstance(element, dict)]


def _parse_exact_id(value: object) -> str:
    """Parse an id, and remove a trailing ".0" only from a JSON number."""
    if isinstance(value, str):
        return normalize_text(value)
    return parse_identifier(value) or ""


def _parse_author_id(value: object) -> str | None:
    author_id = parse_identifier(value)
    return None if author_id in NULL_AUTHOR_IDS else author_id


def _parse_tags(value: object) -> list[str]:
    """Parse a list of tags, or a string of tags with separators."""
    tags = TAG_SEPARATOR_PATTERN.split(value) if isinstance(value, str) else _parse_list(value)
    return _remove_blanks_and_duplicates(map(normalize_text, tags))


def _parse_candidates(value: object) -> list[str] | None:
    if value is None:
        return None
    return _remove_blanks_and_duplicates(map(parse_identifier, _parse_list(value)))


def _remove_blanks_and_duplicates(texts: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def _parse_object_list(value: object) -> list[JsonObject]:
    items = _parse_list(value)
    for item in items:
        if not isinstance(item, dict):
            raise InputError(f"{format_value(item)} is not an object")
    return items


def _parse_list(value: object) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise InputError(f"{format_value(value)} is not a list")
    return value
