"""The records that sources yield and the store saves.

Text is plain, not HTML, and timestamps are Unix seconds.
"""

from dataclasses import dataclass, field
from typing import Literal

# A manual edit protects exactly the fields that it changed. These stay protected from all sources.
CONTENT_FIELDS = ("title", "body", "tags", "url", "author", "label")
# These stay protected until a source is dated after the edit.
STATUS_FIELDS = ("closed", "category", "created", "score", "accepted", "accepted_at")


@dataclass(slots=True, kw_only=True)
class Answer:
    """An answer in the thread with the id `thread`.

    Attributes:
        accepted: None if the source does not specify it.
        as_of: As `Thread.as_of`.
    """

    id: str = ""
    thread: str = ""
    author: str | None = None
    created: float | None = None
    body: str = ""
    url: str | None = None
    score: int | None = None
    accepted: bool | None = None
    accepted_at: float | None = None
    label: str | None = None
    as_of: float | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True, kw_only=True)
class Thread:
    """A question with its answers. A source may also yield the answers as separate records.

    Attributes:
        closed: None if the source does not specify it.
        candidates: If not None, exactly these members are ranked.
        solution: In a source with separate answers, the accepted answer's id, or "" for none.
        as_of: When this state was current, if the source dates each post separately.
    """

    id: str = ""
    title: str = ""
    body: str = ""
    tags: list[str] = field(default_factory=list)
    category: str | None = None
    url: str | None = None
    author: str | None = None
    created: float | None = None
    closed: bool | None = False
    label: str | None = None
    answers: list[Answer] = field(default_factory=list)
    candidates: list[str] | None = None
    solution: str | None = None
    as_of: float | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True, kw_only=True)
class Member:
    """A user of the forum.

    Attributes:
        last_visit: Current at the dump's date, so it must never be used as a feature.
        as_of: When `name` was current.
    """

    id: str
    name: str | None = None
    url: str | None = None
    bot: bool = False
    joined: float | None = None
    last_visit: float | None = None
    as_of: float | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True, kw_only=True)
class Vote:
    """A vote on the post with the id `post`.

    Attributes:
        created: Accurate to the day only, because dumps truncate it to midnight.
        thread: The thread id if `post` is an answer, "" if it is a question, None if unknown.
    """

    id: str
    post: str
    kind: Literal["up", "down", "accept"]
    created: float
    thread: str | None = None


@dataclass(slots=True, kw_only=True)
class Withdrawal:
    """A file's statement that a thread, or one answer in it, is deleted or not public.

    Attributes:
        created: If set, a post with this id and another creation date is not affected.
        private: The post is not public, so it is removed whatever its date.
        is_manual: The post was deleted manually in the forum that wrote the export.
        is_from_dump: An export relays a dump's deletion, which a newer dump can revert.
        as_of: If set, a copy of the post from a newer file is not affected.
    """

    thread: str
    answer: str | None = None
    created: float | None = None
    private: bool = False
    is_manual: bool = False
    is_from_dump: bool = False
    as_of: float | None = None


@dataclass(slots=True, kw_only=True)
class Restoration:
    """A removed post that was restored at `as_of`. `answer` is "" for the question."""

    thread: str
    answer: str
    as_of: float


@dataclass(slots=True, kw_only=True)
class CategoryAccess:
    """Whether a Discourse site file showed the category with the id `category` to be private."""

    category: str
    is_private: bool


@dataclass(slots=True, kw_only=True)
class ManualEdit:
    """An exported field that was manually set to `value` at `as_of`.

    `answer` is "" for the question. `created` and `author` identify the post if it has moved.
    """

    thread: str
    answer: str
    field: str
    value: str | float | None
    created: float
    author: str | None
    as_of: float


@dataclass(slots=True, kw_only=True)
class ReplacedValue:
    """The truncated digest of a value that an exported field had before `current_value`."""

    thread: str
    answer: str
    field: str
    digest: bytes
    current_value: str | None


@dataclass(slots=True, kw_only=True)
class ClearedValue:
    """A field that a thread file explicitly marks as deleted, as opposed to omitting it."""

    thread: str
    answer: str
    field: Literal["author", "body"]


@dataclass(slots=True, kw_only=True)
class ErasureSalt:
    """A salt of erasure marks. With `is_legacy`, an answer's mark may depend on its thread id."""

    value: str
    is_legacy: bool


@dataclass(slots=True, kw_only=True)
class ErasureMark:
    """The salted hash of an erased member's id, or of the id of one of their posts."""

    digest: bytes


@dataclass(slots=True)
class MemberPreferences:
    """A member's preferences. `opt_out_as_of` dates `opted_out`, and `as_of` the other fields."""

    member: str
    opted_out: bool
    away_from: str | None
    away_until: str | None
    weekly_cap: int | None
    opt_out_as_of: float
    as_of: float


@dataclass(slots=True, kw_only=True)
class PostHistory:
    """When a stored post was current, and its manual edits and replaced values by field."""

    as_of: float
    edit_times: dict[str, float] = field(default_factory=dict)
    replaced_digests: dict[str, list[bytes]] = field(default_factory=dict)


ForumRecord = (
    Withdrawal | Restoration | CategoryAccess | ErasureSalt | ErasureMark | MemberPreferences
)
Record = Thread | Answer | Member | Vote | ManualEdit | ReplacedValue | ClearedValue | ForumRecord


@dataclass(slots=True, kw_only=True)
class SourceMetadata:
    """The properties of one input file. Its reader completes them by the last record.

    Attributes:
        site: A host name, or "github.com/owner/repository".
        as_of: The latest timestamp in the file.
        is_snapshot: The file shows the site at `as_of`, so newer sources take precedence.
        is_legacy_export: Release 0.1.0 wrote the file, so newer sources take precedence.
        has_author_column: A post without an author means that the account was deleted.
        directory: Tables in one directory are assumed to be from one site.
    """

    name: str
    site: str | None = None
    as_of: float = 0.0
    is_snapshot: bool = False
    is_legacy_export: bool = False
    has_author_column: bool = False
    directory: str = ""


def list_editable_fields(post: Thread | Answer) -> list[str]:
    """Return the fields of `post` that a manual edit can protect."""
    return [name for name in (*CONTENT_FIELDS, *STATUS_FIELDS) if hasattr(post, name)]
