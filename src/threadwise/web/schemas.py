"""The API's request and response bodies, and their limits. Posts use the thread format's keys."""

from dataclasses import fields
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, create_model

from threadwise.community.policy import MAX_WEEKLY_CAP, Policy
from threadwise.community.results import FeedbackValue
from threadwise.records import Answer, Thread
from threadwise.routing.ranker import DEFAULT_RANKER
from threadwise.routing.suggestions import DEFAULT_TOP
from threadwise.timestamps import parse_timestamp
from threadwise.validation import (
    AnswerLabel,
    QuestionLabel,
    convert_integer_id,
    validate_api_date,
    validate_new_id,
)

MAX_REQUEST_BYTES = 5 * 2**20
MAX_BATCH_SIZE = 100
MAX_ANSWER_COUNT = 1000
MAX_CANDIDATE_COUNT = 1000
MAX_SUGGESTION_COUNT = 100
MAX_MEMBERS_PER_QUESTION = 10
MAX_TAG_COUNT = 50
MAX_TITLE_LENGTH = 1000
MAX_BODY_LENGTH = 100_000
MAX_NAME_LENGTH = 200
MAX_URL_LENGTH = 2000
MAX_ABSOLUTE_SCORE = 10**9
NO_CONTROL_CHARACTERS_PATTERN = r"^[^\x00-\x1f]*$"

Id = Annotated[
    str,
    Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=NO_CONTROL_CHARACTERS_PATTERN),
    BeforeValidator(convert_integer_id),
]
NewId = Annotated[Id, AfterValidator(validate_new_id)]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Title = Annotated[str, Field(max_length=MAX_TITLE_LENGTH)]
BodyText = Annotated[str, Field(max_length=MAX_BODY_LENGTH, description="Plain text.")]
Tags = Annotated[list[Name], Field(max_length=MAX_TAG_COUNT)]
Url = Annotated[str, Field(max_length=MAX_URL_LENGTH, pattern=r"^https?://\S+$")]
Timestamp = Annotated[datetime, AfterValidator(validate_api_date)]
Score = Annotated[int, Field(ge=-MAX_ABSOLUTE_SCORE, le=MAX_ABSOLUTE_SCORE)]
WeeklyCap = Annotated[int, Field(ge=0, le=MAX_WEEKLY_CAP)]


class PartialUpdate(BaseModel, extra="forbid"):
    """A PATCH body. Unknown keys are rejected, because a misspelled one would appear to succeed."""

    def get_changes(self) -> dict[str, Any]:
        """Return only the fields that are present in the request."""
        return self.model_dump(exclude_unset=True)


class AnswerFields(BaseModel):
    """The editable fields of an answer."""

    author: Id | None = None
    body: BodyText = ""
    url: Url | None = None
    score: Score | None = None
    accepted: bool | None = None
    label: AnswerLabel | None = None


class ThreadFields(BaseModel):
    """The editable fields of a question."""

    title: Title = ""
    body: BodyText = ""
    tags: Tags = []
    category: Name | None = None
    url: Url | None = None
    author: Id | None = Field(None, validation_alias=AliasChoices("author", "asker"))
    closed: bool = False
    label: QuestionLabel | None = None


class CreationFields(BaseModel):
    """The fields that are set when a post is added, and cannot be edited."""

    id: NewId | None = None
    created: Timestamp | None = None

    def get_created_seconds(self) -> float | None:
        """Return `created` as Unix seconds."""
        return None if self.created is None else parse_timestamp(self.created)


class AnswerUpdate(AnswerFields, PartialUpdate):
    """The fields of an answer to change."""


class ThreadUpdate(ThreadFields, PartialUpdate):
    """The fields of a question to change."""


class NewAnswer(AnswerFields, CreationFields):
    """An answer to add."""

    def to_record(self) -> Answer:
        answer_fields = self.model_dump(include=set(AnswerFields.model_fields))
        return Answer(id=self.id or "", created=self.get_created_seconds(), **answer_fields)


class NewThread(ThreadFields, CreationFields):
    """A question to add, with its answers."""

    answers: list[NewAnswer] = Field([], max_length=MAX_ANSWER_COUNT)

    def to_record(self) -> Thread:
        return Thread(
            id=self.id or "",
            created=self.get_created_seconds(),
            answers=[answer.to_record() for answer in self.answers],
            **self.model_dump(include=set(ThreadFields.model_fields)),
        )


class Question(NewThread):
    """A complete thread, or only the `id` of a stored one."""


class RoutingQuery(Question):
    """A question to route. With `candidates`, only those members are ranked."""

    candidates: list[Id] | None = Field(None, min_length=1, max_length=MAX_CANDIDATE_COUNT)
    top: int = Field(DEFAULT_TOP, ge=1, le=MAX_SUGGESTION_COUNT)
    ranker: Name = DEFAULT_RANKER


class Batch[T](BaseModel):
    """Several questions in one request."""

    threads: list[T] = Field(max_length=MAX_BATCH_SIZE)


class MemberDetails(BaseModel, extra="forbid"):
    """A member's display name, profile URL and bot flag."""

    name: Name | None = None
    url: Url | None = None
    bot: bool = False


class PreferencesUpdate(PartialUpdate):
    """The preferences of a member to change."""

    opted_out: bool = False
    away_from: date | None = None
    away_until: date | None = None
    weekly_cap: WeeklyCap | None = None


# The fields, defaults and ranges are those of `Policy`. Type checkers cannot follow `create_model`.
_POLICY_FIELDS: dict[str, Any] = {
    field.name: (field.type, Field(field.default, **field.metadata)) for field in fields(Policy)
}
if TYPE_CHECKING:
    PolicyUpdate = PartialUpdate
else:
    PolicyUpdate = create_model("PolicyUpdate", __base__=PartialUpdate, **_POLICY_FIELDS)


class AssignmentQuery(BaseModel, extra="forbid"):
    """The ids of the threads to assign. `top` overrides the policy's `per_question`."""

    threads: list[Id] = Field(max_length=MAX_BATCH_SIZE)
    top: int | None = Field(None, ge=1, le=MAX_MEMBERS_PER_QUESTION)
    only_if_sure: bool = False


class Feedback(BaseModel):
    """A rating of the suggestion of the member `user` for `thread`."""

    thread: Id
    user: Id
    verdict: FeedbackValue


class StoredAnswer(BaseModel, from_attributes=True):
    """An answer as stored."""

    id: str
    author: str | None
    created: datetime
    body: str
    url: str | None
    score: int | None
    accepted: bool | None
    label: str | None


class StoredThread(BaseModel, from_attributes=True):
    """A question as stored, with its answers."""

    id: str
    title: str
    body: str
    tags: list[str]
    category: str | None
    url: str | None
    author: str | None
    created: datetime
    closed: bool
    label: str | None
    answers: list[StoredAnswer]
