"""The `threadwise` key of the thread format: an export's removals, dates and preferences."""

import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from typing import Any

import orjson

from threadwise.errors import InputError
from threadwise.records import (
    Answer,
    CategoryAccess,
    ClearedValue,
    ErasureMark,
    ErasureSalt,
    ForumRecord,
    ManualEdit,
    MemberPreferences,
    PostHistory,
    Record,
    ReplacedValue,
    Restoration,
    Thread,
    Withdrawal,
    list_editable_fields,
)
from threadwise.sources.field_parsers import JsonObject, format_value
from threadwise.validation import FILE_TIMESTAMP_LIMIT

STATE_KEY = "threadwise"
MAX_WEEKLY_CAP = 2**63 - 1  # SQLite's largest integer.
DELETED_AUTHOR = "[deleted]"
CHECKSUM_KEYS = (
    "title",
    "body",
    "tags",
    "category",
    "url",
    "author",
    "closed",
    "label",
    "score",
    "accepted",
)
# The keys of a line that release 0.1.0 exported, in the order that it wrote them.
LEGACY_EXPORT_KEYS = (
    "id",
    "title",
    "body",
    "tags",
    "category",
    "url",
    "author",
    "created",
    "closed",
    "label",
    "votes",
    "answers",
    "members",
    "site",
)


def encode_post_history(history: PostHistory) -> JsonObject:
    """Return the state of one post."""
    state: JsonObject = {"as_of": history.as_of}
    if history.edit_times:
        state["edited"] = history.edit_times
    if history.replaced_digests:
        state["replaced"] = {
            field_name: [digest.hex() for digest in digests]
            for field_name, digests in history.replaced_digests.items()
        }
    return state


def encode_forum_records(records: Iterable[ForumRecord]) -> JsonObject:
    """Return the state that holds `records`, with one list for each record type."""
    state: JsonObject = {}
    for record in records:
        match record:
            case ErasureSalt():
                state.setdefault("salts", []).append(asdict(record))
            case ErasureMark():
                state.setdefault("erased", []).append(record.digest.hex())
            case Withdrawal():
                state.setdefault("withdrawn", []).append(asdict(record))
            case Restoration():
                state.setdefault("restored", []).append(asdict(record))
            case CategoryAccess():
                state.setdefault("private_categories", []).append(record.category)
            case MemberPreferences():
                preferences = asdict(record) | {"opted_out": bool(record.opted_out)}
                state.setdefault("preferences", []).append(preferences)
    return state


def compute_line_checksum(line: JsonObject) -> int:
    """Return the CRC-32 of the values in `line`, which shows whether a user has modified it."""
    items = [line, *(line.get("answers") or [])]
    return zlib.crc32(orjson.dumps([list(map(item.get, CHECKSUM_KEYS)) for item in items]))


def decode_line_state(line: JsonObject, thread: Thread) -> list[Record]:
    """Return the records in an exported `line`, and set `as_of` on the posts of its `thread`.

    A modified line gets no `as_of`, so its values take precedence as in any thread file. Invalid
    state raises `InputError`, because ignoring it could undo an erasure or an opt-out.
    """
    with _translate_state_errors():
        state = line[STATE_KEY]
        records = [*_decode_post_state(state, thread), *_decode_forum_records(state)]
        for item, answer in zip(line.get("answers") or [], thread.answers, strict=True):
            answer.as_of = thread.as_of
            if STATE_KEY in item:
                records += _decode_post_state(item[STATE_KEY], answer)
        if "checksum" in state and state["checksum"] != compute_line_checksum(line):
            thread.as_of = None
            for answer in thread.answers:
                answer.as_of = None
    return records


def decode_member_time(item: JsonObject) -> float:
    """Return the time at which an exported member's name was current, or 0 if that is unknown."""
    if STATE_KEY not in item:
        return 0.0
    with _translate_state_errors():
        return _parse_time(item[STATE_KEY]["as_of"])


def is_legacy_export_line(line: JsonObject) -> bool:
    """Return whether `line` has the layout of release 0.1.0's exports, which have no state."""
    has_utc_date = str(line.get("created")).endswith("Z")
    if not has_utc_date or "closed" not in line or "answers" not in line:
        return False
    return list(line) == [key for key in LEGACY_EXPORT_KEYS if key in line]


def list_cleared_values(post_items: Iterable[tuple[JsonObject, Thread | Answer]]) -> list[Record]:
    """Return the fields that a thread file marks as deleted. Each item is paired with its post.

    An author is deleted if it is `DELETED_AUTHOR`, and the post's body too if that is "".
    """
    records: list[Record] = []
    for item, post in post_items:
        if item.get("author") != DELETED_AUTHOR:
            continue
        thread_id, answer_id = _get_post_ids(post)
        records.append(ClearedValue(thread=thread_id, answer=answer_id, field="author"))
        if item.get("body") == "":
            records.append(ClearedValue(thread=thread_id, answer=answer_id, field="body"))
    return records


@contextmanager
def _translate_state_errors() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"the key {STATE_KEY!r} is not as `export` writes it ({error!r})"
        ) from None


def _get_post_ids(post: Thread | Answer) -> tuple[str, str]:
    return (post.id, "") if isinstance(post, Thread) else (post.thread, post.id)


def _get_column_value(post: Thread | Answer, field_name: str) -> Any:
    """Return the field `field_name` of `post` as the store holds it."""
    if field_name not in list_editable_fields(post):
        raise ValueError(f"{format_value(field_name)} is not an editable field")
    value = getattr(post, field_name)
    if field_name == "tags":
        return orjson.dumps(value).decode()
    return bool(value) if field_name == "closed" else value


def _decode_post_state(state: JsonObject, post: Thread | Answer) -> Iterator[Record]:
    if "as_of" in state:
        # A future date would make the post newer than every later source.
        post.as_of = min(_parse_time(state["as_of"]), time.time())
    if post.created is None:
        return
    thread_id, answer_id = _get_post_ids(post)
    for field_name, edit_time in state.get("edited", {}).items():
        yield ManualEdit(
            thread=thread_id,
            answer=answer_id,
            field=field_name,
            value=_get_column_value(post, field_name),
            created=post.created,
            author=post.author,
            as_of=_parse_time(edit_time),
        )
    for field_name, digests in state.get("replaced", {}).items():
        for digest in digests:
            yield ReplacedValue(
                thread=thread_id,
                answer=answer_id,
                field=field_name,
                digest=bytes.fromhex(digest),
                current_value=_get_column_value(post, field_name),
            )


def _decode_forum_records(state: JsonObject) -> Iterator[ForumRecord]:
    for item in state.get("salts", []):
        yield ErasureSalt(
            value=_check_type(item["value"], str), is_legacy=_check_type(item["is_legacy"], bool)
        )
    for digest in state.get("erased", []):
        yield ErasureMark(digest=bytes.fromhex(digest))
    for item in state.get("withdrawn", []):
        yield _decode_withdrawal(item)
    for item in state.get("restored", []):
        yield Restoration(
            thread=_check_type(item["thread"], str),
            answer=_check_type(item["answer"], str),
            as_of=_parse_time(item["as_of"]),
        )
    for category in state.get("private_categories", []):
        yield CategoryAccess(category=_check_type(category, str), is_private=True)
    for item in state.get("preferences", []):
        yield _decode_preferences(item)


def _decode_withdrawal(item: JsonObject) -> Withdrawal:
    return Withdrawal(
        thread=_check_type(item["thread"], str),
        answer=None if item["answer"] is None else _check_type(item["answer"], str),
        created=None if item["created"] is None else _parse_time(item["created"]),
        as_of=_parse_time(item["as_of"]),
        private=_check_type(item["private"], bool),
        is_manual=_check_type(item["is_manual"], bool),
        is_from_dump=_check_type(item["is_from_dump"], bool),
    )


def _decode_preferences(item: JsonObject) -> MemberPreferences:
    weekly_cap = item["weekly_cap"]
    if weekly_cap is not None and not 0 <= _check_type(weekly_cap, int) <= MAX_WEEKLY_CAP:
        raise ValueError(f"weekly_cap is {format_value(weekly_cap)}")
    away_from = _parse_day(item["away_from"])
    away_until = _parse_day(item["away_until"])
    if away_from and away_until and away_from > away_until:
        raise ValueError(f"away_from {away_from} is after away_until {away_until}")
    return MemberPreferences(
        member=_check_type(item["member"], str),
        opted_out=_check_type(item["opted_out"], bool),
        away_from=away_from,
        away_until=away_until,
        weekly_cap=weekly_cap,
        opt_out_as_of=_parse_time(item["opt_out_as_of"]),
        as_of=_parse_time(item["as_of"]),
    )


def _check_type[T](value: object, expected_type: type[T]) -> T:
    if not isinstance(value, expected_type):
        raise TypeError(f"{format_value(value)} is not of type {expected_type.__name__}")
    return value


def _parse_time(value: Any) -> float:
    seconds = float(value)
    if not 0 <= seconds < FILE_TIMESTAMP_LIMIT:
        raise ValueError(f"{format_value(value)} is not a Unix time in seconds")
    return seconds


def _parse_day(value: Any) -> str | None:
    return None if value is None else date.fromisoformat(value).isoformat()
