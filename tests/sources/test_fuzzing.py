"""A corrupted file is either imported or rejected with an error that names it."""

import gzip
import io
import json
import tempfile
from pathlib import Path

import py7zr
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.synthetic_dumps import (
    POST_ROWS,
    USER_ROWS,
    VOTE_ROWS,
    build_answer_item,
    build_thread_item,
    format_csv,
    format_day,
    format_json_lines,
    format_xml,
    write_file,
)
from threadwise import Forum
from threadwise.errors import InputError


def build_discourse_post(post_number):
    return {
        "id": post_number,
        "post_number": post_number,
        "post_type": 1,
        "created_at": format_day(post_number),
        "user_id": 7,
        "username": "zoe",
        "avatar_template": "/user_avatar/forum.example/zoe/1.png",
        "cooked": "<p>Hops?</p>",
        "accepted_answer": False,
        "actions_summary": [{"id": 2, "count": 1}],
    }


def build_uncompressed_archive(posts_xml):
    stream = io.BytesIO()
    with py7zr.SevenZipFile(stream, "w", filters=[{"id": py7zr.FILTER_COPY}]) as archive:
        archive.writestr(posts_xml, "Posts.xml")
    return stream.getvalue()


def iter_json_slots(value):
    """Yield `(container, key)` for every item of every object and list in the JSON `value`."""
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            yield from iter_json_slots(value[key])


DISCOURSE_TOPIC = {
    "id": 1,
    "title": "Hops?",
    "archetype": "regular",
    "category_id": 1,
    "tags": ["a", {"name": "b"}],
    "accepted_answer": {"post_number": 2},
    "post_stream": {"posts": [build_discourse_post(1), build_discourse_post(2)], "stream": [1]},
}
THREAD_ITEM = build_thread_item(
    tags=["a"],
    site="forum.example",
    members=[{"id": "8", "name": "Ben", "joined": format_day(0)}],
    answers=[
        build_answer_item(
            "2", score=1, accepted=True, votes=[{"id": 1, "kind": "up", "created": format_day(3)}]
        )
    ],
)
SEMEVAL_XML = """<xml><Thread>
<RelQuestion RELQ_ID="Q1" RELQ_DATE="2020-01-01 10:00:00" RELQ_USERID="U1"
 RELQ_FACT_LABEL="Factual">
<RelQSubject>Visa?</RelQSubject><RelQBody>For Doha</RelQBody></RelQuestion>
<RelComment RELC_ID="C1" RELC_DATE="2020-01-02 10:00:00"><RelCText>No</RelCText></RelComment>
</Thread></xml>"""
VALID_FILES = {
    "posts XML": format_xml(POST_ROWS).encode(),
    "posts XML in UTF-16": format_xml(POST_ROWS).encode("utf-16"),
    "users TSV": format_csv(USER_ROWS, delimiter="\t").encode(),
    "votes XML": format_xml(VOTE_ROWS, "votes").encode(),
    "posts CSV": format_csv(POST_ROWS).encode(),
    "thread format": format_json_lines(THREAD_ITEM, build_thread_item("9")).encode(),
    "Discourse": json.dumps(DISCOURSE_TOPIC, indent=1).encode(),
    "SemEval": SEMEVAL_XML.encode(),
    "gzip": gzip.compress(format_csv(POST_ROWS).encode(), mtime=0),
    "7z": build_uncompressed_archive(format_xml(POST_ROWS)),
}
SYNTAX_TOKENS = [
    *(bytes([byte]) for byte in b"\"',;\t\r\n\0<>&{}[]\\:-.e0\xff"),
    b"9" * 20,
    b"&#0;",
    b"\\ud800",
]
JSON_KEYS = sorted({str(key) for _, key in iter_json_slots([DISCOURSE_TOPIC, THREAD_ITEM])})
EXTREME_NUMBERS = [-1, 0.5, 2**63, 10**400]
EXTREME_STRINGS = ["", "x", "\0", "9999-12-31T23:59:59", "0001-01-01T00:00+01:00"]

# A generator of the offset, the number of bytes to remove, and the bytes to insert
byte_edits = st.tuples(
    st.randoms(use_true_random=True), st.integers(0, 8), st.sampled_from([b"", *SYNTAX_TOKENS])
)
unexpected_scalars = st.sampled_from([None, True, *EXTREME_NUMBERS, *EXTREME_STRINGS])
unexpected_containers = st.sampled_from([[], [None], [[1]], [{}], {}, {"name": 1}])


def assert_imported_or_rejected(content):
    with tempfile.TemporaryDirectory() as directory, Forum(Path(directory, "forum")) as forum:
        try:
            result = forum.import_(write_file(Path(directory, "upload"), content))
        except InputError as error:
            assert "upload" in str(error)
            assert not forum.directory.exists
        else:
            assert forum.export(Path(directory, "copy.jsonl")) == result.questions


@pytest.mark.parametrize("file_type", VALID_FILES)
@settings(max_examples=15)
@given(st.lists(byte_edits, min_size=1, max_size=3))
def test_file_with_corrupted_bytes_is_imported_or_rejected(file_type, edits):
    content = bytearray(VALID_FILES[file_type])
    for rng, removed_count, inserted_bytes in edits:
        offset = rng.randrange(len(content))
        content[offset : offset + removed_count] = inserted_bytes
    assert_imported_or_rejected(bytes(content))


@pytest.mark.parametrize("document", [DISCOURSE_TOPIC, THREAD_ITEM], ids=["topic", "thread"])
@given(st.sampled_from(JSON_KEYS), unexpected_scalars | unexpected_containers)
@example("title", None)
@example("title", [])
@example("id", 10**400)
@example("created_at", 2**63)
@example("created_at", "0001-01-01T00:00+01:00")
@example("accepted_answer", 2**63)
def test_json_with_unexpected_value_is_imported_or_rejected(document, target_key, value):
    modified_document = json.loads(json.dumps(document))
    for container, key in list(iter_json_slots(modified_document)):
        if str(key) == target_key:
            container[key] = value
    assert_imported_or_rejected(format_json_lines(modified_document))
