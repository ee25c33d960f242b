"""Importing Stack Exchange's XML dumps."""

import codecs
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.synthetic_dumps import (
    BEER_SITE,
    POST_ROWS,
    USER_ROWS,
    VOTE_ROWS,
    build_answer_row,
    build_question_row,
    format_csv,
    format_day,
    format_xml,
    import_and_export,
    write_dump,
    write_file,
)
from threadwise.errors import InputError
from threadwise.records import Answer, Member, Thread
from threadwise.sources.file import BUFFER_BYTES
from threadwise.store import posts
from threadwise.timestamps import parse_timestamp

POSTS_XML = format_xml(POST_ROWS)
EQUIVALENT_DUMPS = {
    "UTF-8 with BOM and CRLF": codecs.BOM_UTF8 + POSTS_XML.replace("\n", "\r\n").encode(),
    "UTF-16": POSTS_XML.replace("utf-8", "utf-16").encode("utf-16"),
    "UTF-16 without BOM": POSTS_XML.replace("utf-8", "utf-16").encode("utf-16-le"),
    "UTF-16 declared as UTF-8": POSTS_XML.encode("utf-16"),
    "Latin-1": POSTS_XML.replace("utf-8", "iso-8859-1").encode("latin-1"),
    "row in a comment": POSTS_XML.replace(
        "<posts>", '<!--\n Terms\n <row Id="9" />\n end --><posts>'
    ),
    "single line with end tags": POSTS_XML.replace("\n", "").replace(" />", "></row>"),
    "hexadecimal references": POSTS_XML.replace("&#10;", "&#x0A;"),
    "pipe-separated tags": POSTS_XML.replace("&lt;stout&gt;&lt;c#&gt;", "|stout|c#|"),
    "gzip": gzip.compress(POSTS_XML.encode()),
}


def build_expected_answer(post_id, **fields):
    return Answer(
        id=str(post_id),
        thread="1",
        created=parse_timestamp(format_day(post_id)),
        body=f"Answer {post_id}",
        url=f"https://{BEER_SITE}/a/{post_id}",
        **fields,
    )


def test_dump_imports_threads_members_votes_and_urls(forum, tmp_path):
    result = forum.import_(write_dump(tmp_path / BEER_SITE))

    assert forum.posts.get_thread("1") == Thread(
        id="1",
        title="Café stout?",
        body='A, "b"\n\nc',
        tags=["stout", "c#"],
        url=f"https://{BEER_SITE}/q/1",
        author="7",
        created=parse_timestamp(format_day(1)),
        answers=[
            build_expected_answer(2, author="8", score=-1, accepted=False),
            build_expected_answer(3, author="9", score=1200, accepted=True),
        ],
    )
    closed_thread = forum.posts.get_thread("14")
    assert closed_thread.closed
    assert [(post.author, post.accepted) for post in closed_thread.answers] == [(None, False)]
    member = posts.get_members(forum.directory.store, ["7"])["7"]
    assert (member.name, member.url) == ("Zoë", f"https://{BEER_SITE}/users/7")
    votes = posts.get_votes(forum.directory.store, ["1"])["1", "3"]
    assert [vote.kind for vote in votes] == ["up", "accept"]
    assert result.read == result.added == {"questions": 2, "answers": 3, "members": 4, "votes": 4}


def test_bots_and_urls_are_derived_without_users_table(forum, import_content):
    rows = [
        build_question_row(1, OwnerUserId=-2),
        build_answer_row(2, 1, OwnerUserId=0),
        build_answer_row(3, 1),
    ]
    import_content(format_xml(rows), site=f"https://{BEER_SITE}/")
    assert posts.list_bot_ids(forum.directory.store) == ["-2", "0"]
    member = posts.get_members(forum.directory.store, ["8"])["8"]
    assert member == Member(id="8", url=f"https://{BEER_SITE}/users/8")

    import_content(format_xml([build_question_row(4)]))
    assert forum.posts.get_thread("4").url == f"https://{BEER_SITE}/q/4"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("reference", ["&#x0E;", "&#14;", "&#x0;", "&#xFFFE;", "&#xD83D;"])
def test_forbidden_reference_across_chunk_boundary_becomes_space(encoding, reference):
    chunk_length = BUFFER_BYTES // len("a".encode(encoding))
    prefix_length = format_xml([build_question_row(1, Body="@")]).index("@") + len(
        "\N{BYTE ORDER MARK}"
    )
    padding = "x" * (chunk_length - prefix_length - 4)  # the chunk ends inside the reference
    template = format_xml(
        [build_question_row(1, Body=f"{padding}@&lt;y"), build_answer_row(2, 1, Body="a@b")]
    )
    text = "\N{BYTE ORDER MARK}" + template.replace("@", reference)

    (line,) = import_and_export(text.encode(encoding))

    assert line["body"] == f"{padding} <y"
    assert line["answers"][0]["body"] == "a b"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_control_characters_become_spaces(encoding):
    text = (
        format_xml([build_question_row(1, Title="a@b#c")]).replace("@", "\0").replace("#", "\x0e")
    )
    (line,) = import_and_export(text.encode(encoding))
    assert line["title"] == "a b c"


@pytest.mark.parametrize("variant", EQUIVALENT_DUMPS)
def test_equivalent_dumps_import_identically(variant):
    assert import_and_export(EQUIVALENT_DUMPS[variant]) == import_and_export(POSTS_XML)


@pytest.mark.parametrize(
    ("raw_tags", "expected_tags"), [("|a|", ["a"]), ("<a>", ["a"]), ("", []), ("|", []), (None, [])]
)
def test_single_and_empty_tags_are_parsed(forum, import_content, raw_tags, expected_tags):
    import_content(format_xml([build_question_row(1, Tags=raw_tags)]))
    assert forum.posts.get_thread("1").tags == expected_tags


def test_skipped_rows_are_counted_by_reason(import_content):
    rows = [
        build_question_row(1),
        build_question_row(2, DeletionDate=format_day(3)),
        build_answer_row(3, 2),
        build_question_row(9, Id=1000000001, OwnerUserId=-1),
        build_answer_row(9, None, Id=1000000010, OwnerUserId=-1),
        build_answer_row(4, None),
        build_question_row(5, PostTypeId=5),
        build_question_row(6, CreationDate="0001-01-01T00:00:00"),
        build_answer_row(7, 1, CreationDate="9999-12-31T23:59:59"),
        build_question_row(8, Title=None, Body=None),
    ]
    result = import_content(format_xml(rows))
    assert (result.questions, result.answers) == (1, 0)
    assert result.skipped == {
        "deleted posts": 1,
        "posts that this import marks as deleted, or that answer such a post": 1,
        "posts that Stack Exchange invented to mark its dump": 2,
        "answers that name no question": 1,
        "posts that are neither questions nor answers, such as tag wikis": 1,
        "threads without a date between 1970 and 2099": 1,
        "answers without a date between 1970 and 2099": 1,
        "threads without any text": 1,
    }


@pytest.fixture(scope="module")
def expected_threads():
    return import_and_export(
        [POSTS_XML, format_xml(USER_ROWS, "users"), format_xml(VOTE_ROWS, "votes")]
    )


@settings(max_examples=15)
@given(generator=st.data())
def test_import_is_independent_of_row_order_and_file_split(expected_threads, generator):
    vote_rows = generator.draw(st.permutations(VOTE_ROWS))
    post_rows = generator.draw(st.permutations(POST_ROWS))
    split_index = generator.draw(st.integers(1, len(POST_ROWS) - 1))
    tables = [
        format_xml(USER_ROWS, "users"),
        format_xml(vote_rows, "votes"),
        format_xml(post_rows[:split_index]),
        format_xml(post_rows[split_index:]),
    ]
    tables = generator.draw(st.permutations(tables))
    is_one_import_per_table = generator.draw(st.booleans())
    imports = tables if is_one_import_per_table else [tables]
    assert import_and_export(*imports) == expected_threads


def test_truncation_at_any_offset_is_rejected(forum, import_content):
    for end_offset in range(POSTS_XML.index("<row"), len(POSTS_XML), 37):
        with pytest.raises(InputError, match=r"Posts\.xml, line \d+: the XML is truncated"):
            import_content(POSTS_XML[:end_offset])
    assert not forum.path.exists()


def test_truncation_inside_utf16_character_is_rejected(import_content):
    with pytest.raises(InputError, match=r"Posts\.xml: the XML is truncated"):
        import_content(POSTS_XML.encode("utf-16")[:-1])


def test_truncation_is_detected_after_many_forbidden_references(import_content):
    rows = [build_question_row(post_id, Title="a@") for post_id in range(1, 300)]
    text = format_xml(rows).replace("@", "&#x0E;")
    with pytest.raises(InputError, match="truncated"):
        import_content(text.removesuffix("</posts>"))


def test_exponential_and_external_entities_are_rejected(import_content, tmp_path):
    exponential_entities = '<!ENTITY e0 "ha">'
    for level in range(10):
        references = f"&e{level};" * 10
        exponential_entities += f'<!ENTITY e{level + 1} "{references}">'
    external_entity = f'<!ENTITY e10 SYSTEM "{(tmp_path / "own").as_uri()}">'
    text = format_xml([build_question_row(1, Title="@")]).replace("@", "&e10;")
    for entities in (exponential_entities, external_entity):
        with pytest.raises(InputError, match="invalid"):
            import_content(text.replace("<posts>", f"<!DOCTYPE posts [{entities}]><posts>"))


def test_read_threads_attaches_answers_to_questions(forum, tmp_path):
    source = write_file(tmp_path / "posts.csv", format_csv(POST_ROWS[::-1]))
    threads_by_id = {record.id: record for record in forum.read_threads(source)}
    answers = threads_by_id["1"].answers
    assert [(post.id, post.accepted) for post in answers] == [("2", False), ("3", True)]
    assert not forum.path.exists()
