"""Importing and exporting the thread format."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.synthetic_dumps import (
    BEER_SITE,
    build_answer_item,
    build_thread_item,
    export_threads,
    format_json_lines,
    import_and_export,
    write_dump,
    write_file,
)
from threadwise import Forum
from threadwise.errors import InputError
from threadwise.records import Answer, Thread
from threadwise.store import posts
from threadwise.timestamps import parse_timestamp

ANSWER_ITEM = build_answer_item("2", score=3, accepted=True)
THREAD_ITEM = build_thread_item(tags=["a", "b"], author="7", label="factual", answers=[ANSWER_ITEM])
THREAD_LINE = format_json_lines(THREAD_ITEM)
DATA_FRAME_FIELDS = {"id": 1.0, "author": 7, "tags": "a, b", "body": float("nan"), "category": None}
EQUIVALENT_FILES = {
    "blank lines and CRLF": "\n" + THREAD_LINE.replace("\n", "\r\n") + "  \n",
    "BOM": THREAD_LINE.encode("utf-8-sig"),
    "UTF-16": THREAD_LINE.encode("utf-16"),
    "gzip": gzip.compress(THREAD_LINE.encode()),
    "list": json.dumps([THREAD_ITEM]),
    "indented object": json.dumps(THREAD_ITEM, indent=2),
    "repeated line": THREAD_LINE * 2,
    "data frame values": format_json_lines(THREAD_ITEM | DATA_FRAME_FIELDS),
    "strings": format_json_lines(
        THREAD_ITEM | {"answers": [build_answer_item("2.0", score="3", accepted="TRUE")]}
    ),
}

short_texts = st.text(st.characters(), max_size=20)
nested_keys = st.sampled_from([*THREAD_ITEM, "score"])
top_level_keys = st.sampled_from([*THREAD_ITEM, "members", "votes", "site", "closed", "candidates"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | short_texts,
    lambda children: st.lists(children, max_size=2) | st.dictionaries(nested_keys, children),
    max_leaves=5,
)


def test_json_keys_map_to_record_fields(forum, import_content):
    item = THREAD_ITEM | {
        "body": "x < y",
        "category": "Help",
        "url": "https://example.org/1",
        "unknown": {},
        "votes": 4,
        "answers": [ANSWER_ITEM, build_answer_item("3", label="False")],
    }
    import_content(format_json_lines(item), "threads.jsonl")
    answer_fields = {"thread": "1", "author": "8", "created": parse_timestamp("2020-01-02T10:00Z")}
    assert forum.posts.get_thread("1") == Thread(
        id="1",
        title="Question 1",
        body="x < y",
        tags=["a", "b"],
        category="Help",
        url="https://example.org/1",
        author="7",
        created=parse_timestamp("2020-01-01T10:00Z"),
        label="factual",
        answers=[
            Answer(id="2", score=3, accepted=True, **answer_fields),
            Answer(id="3", label="false", **answer_fields),
        ],
    )


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_import_identically(variant):
    assert import_and_export(EQUIVALENT_FILES[variant]) == import_and_export(THREAD_LINE)


def test_only_unpaired_surrogates_and_nuls_are_removed(forum, import_content):
    import_content(
        format_json_lines(build_thread_item(title="a\ud83d\0b \U0001f37a \\ud83d")), "threads.jsonl"
    )
    assert forum.posts.get_thread("1").title == "ab \U0001f37a \\ud83d"


def test_incomplete_posts_are_counted_by_reason(import_content):
    content = format_json_lines(
        build_thread_item(answers=[build_answer_item(None), build_answer_item("2", created=None)]),
        build_thread_item(None),
        build_thread_item("3", created=None, answers=[build_answer_item("4")]),
        build_thread_item("5", title=" "),
    )
    result = import_content(content, "threads.jsonl")
    assert (result.questions, result.answers) == (1, 0)
    assert result.skipped == {
        "answers without an id": 1,
        "answers without a date between 1970 and 2099": 1,
        "threads without an id": 1,
        "threads without a date between 1970 and 2099": 1,
        "answers to those threads": 1,
        "threads without any text": 1,
    }


@pytest.mark.parametrize(
    ("invalid_line", "expected_message"),
    [
        ('{"id": "2", "title": "cut', "truncated or invalid at column 22"),
        ("[1]", "expected a JSON object"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"title":' * 50_000 + "1" + "}" * 50_000, "is not text|nested too deeply"),
        ('{"id": ' + "9" * 5000 + "}", "too many digits"),
        (
            format_json_lines(build_thread_item(created="yesterday")),
            "in created, 'yesterday' is not a date",
        ),
        (format_json_lines(build_thread_item(answers=3)), "in answers, 3 is not a list"),
        (format_json_lines(build_thread_item(author={"id": 1})), "in author, .* is not text"),
        (
            format_json_lines(
                build_thread_item(answers=[build_answer_item("2", accepted="maybe")])
            ),
            "neither true nor false",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_line_is_rejected_with_its_line_number(
    import_content, invalid_line, expected_message
):
    with pytest.raises(InputError, match=rf"threads\.jsonl, line 2: .*({expected_message})"):
        import_content(THREAD_LINE + invalid_line, "threads.jsonl")


def test_later_duplicate_overrides_earlier_and_is_counted(forum, import_content):
    result = import_content(
        format_json_lines(build_thread_item(body="First"), build_thread_item(title="Corrected")),
        "threads.jsonl",
    )
    stored_thread = forum.posts.get_thread("1")
    assert (stored_thread.title, stored_thread.body) == ("Corrected", "First")
    assert result.skipped == {"repeats of a post, merged into its other copy": 1}


def test_answer_ids_need_to_be_unique_only_within_their_thread(import_content):
    content = format_json_lines(
        build_thread_item("1", answers=[build_answer_item("1")]),
        build_thread_item("2", answers=[build_answer_item("1")]),
    )
    assert import_content(content, "threads.jsonl").answers == 2


def test_read_threads_requires_no_id_or_date(forum, tmp_path):
    item = {"title": "Hops?", "candidates": [3, "4"], "label": "opinion"}
    source = write_file(tmp_path / "new.jsonl", format_json_lines(item))
    expected_thread = Thread(title="Hops?", candidates=["3", "4"], label="opinion", closed=None)
    assert list(forum.read_threads(source)) == [expected_thread]


@pytest.mark.parametrize(
    ("file_name", "expected_prefix"), [("out.jsonl", b'{"id":"1"'), ("out.jsonl.gz", b"\x1f\x8b")]
)
def test_export_round_trips_threads_members_and_votes(forum, tmp_path, file_name, expected_prefix):
    export_path = tmp_path / file_name
    forum.import_(write_dump(tmp_path / BEER_SITE))
    assert forum.export(export_path) == 2
    assert export_path.read_bytes().startswith(expected_prefix)

    with Forum(tmp_path / "copy") as copied_forum:
        copied_forum.import_(export_path)
        store = forum.directory.store
        copied_store = copied_forum.directory.store
        member_ids = ["-1", "7", "8", "9"]
        post_ids = ["1", "2", "3"]
        assert list(posts.iterate_threads(copied_store)) == list(posts.iterate_threads(store))
        assert posts.get_members(copied_store, member_ids) == posts.get_members(store, member_ids)
        assert posts.get_votes(copied_store, post_ids) == posts.get_votes(store, post_ids)
        assert export_threads(copied_forum) == export_threads(forum)
    assert not any(forum.import_(export_path).updated.values())


def test_interrupted_export_keeps_existing_file(forum, tmp_path):
    forum.import_(write_dump(tmp_path / BEER_SITE))
    export_path = write_file(tmp_path / "out" / "threads.jsonl", "old")

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        forum.export(export_path, progress=raise_interrupt)
    assert [path.read_text() for path in export_path.parent.iterdir()] == ["old"]


@settings(max_examples=12)
@given(short_texts, short_texts, st.lists(short_texts, max_size=3))
def test_arbitrary_text_round_trips(title, body, tags):
    item = build_thread_item(
        title=f"a{title}", tags=tags, answers=[build_answer_item("2", body=body)]
    )
    exported_items = import_and_export(format_json_lines(item))
    assert import_and_export(format_json_lines(*exported_items)) == exported_items


@given(st.dictionaries(top_level_keys, json_values))
def test_arbitrary_json_is_imported_or_rejected_with_file_name(overrides):
    try:
        assert len(import_and_export(format_json_lines(THREAD_ITEM | overrides))) == 1
    except InputError as error:
        assert "file0" in str(error)
