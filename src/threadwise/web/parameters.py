"""Path templates, and the path, query and form parameters that several routes share.

An alias is the public name of a parameter.
"""

from typing import Annotated

from fastapi import Form, Path, Query

from threadwise.web.paths import ID_CONVERTOR
from threadwise.web.schemas import Id

MAX_PAGE_SIZE = 100
MAX_OFFSET = 10**9

MEMBER_PATH = f"/members/{{member:{ID_CONVERTOR}}}"
THREAD_PATH = f"/threads/{{thread:{ID_CONVERTOR}}}"
ANSWER_PATH = f"{THREAD_PATH}/answers/{{answer:{ID_CONVERTOR}}}"

MemberIdPath = Annotated[Id, Path(alias="member")]
ThreadIdPath = Annotated[Id, Path(alias="thread")]
AnswerIdPath = Annotated[Id, Path(alias="answer")]
ThreadIdForm = Annotated[Id, Form(alias="thread")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
Offset = Annotated[int, Query(ge=0, le=MAX_OFFSET)]
