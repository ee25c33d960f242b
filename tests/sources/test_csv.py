"""Importing CSV and TSV exports of Stack Exchange tables."""

import csv
import gzip
import unicodedata
from datetime import datetime

import pytest

from tests.support.synthetic_dumps import (
    POST_ROWS,
    USER_ROWS,
    VOTE_ROWS,
    build_answer_row,
    build_question_row,
    format_csv,
    format_xml,
    import_and_export,
)
from threadwise.errors import InputError

POSTS_CSV = format_csv(POST_ROWS)
HEADER_LINE = POSTS_CSV.split("\n")[0]
NUMERIC_COLUMNS = ("Id", "ParentId", "PostTypeId", "OwnerUserId", "AcceptedAnswerId", "Score")


def transform_columns(transform, *column_names):
    """Return the posts as CSV, with `transform` applied to the values of `column_names`."""
    rows = [dict(row) for row in POST_ROWS]
    for row in rows:
        for name in column_names:
            if row.get(name) is not None:
                row[name] = transform(row[name])
    return format_csv(rows)


def reformat_dates(date_format):
    return transform_columns(
        lambda text: datetime.fromisoformat(text).strftime(date_format), "CreationDate"
    )


EQUIVALENT_EXPORTS = {
    "default": POSTS_CSV,
    "gzip": gzip.compress(POSTS_CSV.encode()),
    "semicolons": "sep=;\n" + format_csv(POST_ROWS, delimiter=";"),
    "UTF-16 TSV": format_csv(POST_ROWS, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "BOM and CRLF": POSTS_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": POSTS_CSV.replace("\n", "\r"),
    "title and empty rows": f"Posts, by id\n\n{POSTS_CSV}\n  \n,,,\n",
    "all cells quoted": format_csv(POST_ROWS, quoting=csv.QUOTE_ALL).rstrip(),
    "spaces in header": POSTS_CSV.replace("PostTypeId", "post type ID ").replace(
        "OwnerUserId", "owner_user_id"
    ),
    "concatenated exports": POSTS_CSV + POSTS_CSV,
    "NFD": unicodedata.normalize("NFD", POSTS_CSV),
    "floats": transform_columns(float, *NUMERIC_COLUMNS),
    "exponents": transform_columns(lambda number: f"{number:e}", "Id", "Score"),
    "thousands separators": transform_columns(
        lambda number: f"{number:,}".replace("-", "\N{MINUS SIGN}"), "Score"
    ),
    "NA for null": format_csv(
        [dict.fromkeys(HEADER_LINE.split(","), "NA") | row for row in POST_ROWS]
    ),
    "Data Explorer dates": reformat_dates("%Y-%m-%d %H:%M:%S"),
    "day first": reformat_dates("%d/%m/%Y %H:%M"),
    "month first": reformat_dates("%m/%d/%y %I:%M %p"),
    "dotted dates": reformat_dates("%d.%m.%Y %H:%M"),
    "month names": reformat_dates("%d %b %Y %H:%M"),
    "year first": reformat_dates("%Y/%m/%d %H:%M"),
}


@pytest.fixture(scope="module")
def expected_threads():
    return import_and_export(format_xml(POST_ROWS))


@pytest.mark.parametrize("variant", EQUIVALENT_EXPORTS)
def test_csv_export_imports_like_xml_dump(expected_threads, variant):
    assert import_and_export(EQUIVALENT_EXPORTS[variant]) == expected_threads


def test_users_and_votes_csv_import_like_xml_dump():
    xml_tables = [
        format_xml(POST_ROWS),
        format_xml(USER_ROWS, "users"),
        format_xml(VOTE_ROWS, "votes"),
    ]
    assert import_and_export(
        [POSTS_CSV, format_csv(USER_ROWS), format_csv(VOTE_ROWS)]
    ) == import_and_export(xml_tables)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            format_csv([build_question_row(1, CreationDate="01/02/2020")]),
            r"line 2: in CreationDate, '01/02/2020' is ambiguous",
        ),
        (
            format_csv(
                [
                    build_question_row(1, CreationDate="13/02/2020"),
                    build_question_row(2, CreationDate="02/14/2020"),
                ]
            ),
            "line 3: .* in the opposite order",
        ),
        (format_csv([build_question_row(1, CreationDate="19:34.7")]), "'19:34.7' is not a date"),
        (
            format_csv([build_answer_row(2, 1, Score="1.200")]),
            "line 2: in Score, '1.200' is not an integer",
        ),
        (format_csv([build_question_row(1, Id="1.23457E+11")]), "in Id, .* is not an integer"),
        (POSTS_CSV[: POSTS_CSV.index("</p>")], "line 2: the row is truncated"),
        (POSTS_CSV[:-12], "line 7: the row is truncated"),
        (
            POSTS_CSV.replace("Question 14", "Hops, malt, yeast"),
            "line 6: the row has an unquoted separator",
        ),
        (POSTS_CSV.replace("Score", "Id"), "line 1: two columns are called id"),
        (POSTS_CSV.encode("cp1252"), "line 2: this is not UTF-8"),
        (gzip.compress(POSTS_CSV.encode(), mtime=0)[:-20], "gzip file is truncated"),
        (HEADER_LINE, "nothing to import"),
        ("name,price\nale,3\n", "the first line is 'name,price'"),
        ("", "the file is empty"),
        (b"PK\x03\x04\xff", "workbook"),
        ("<!DOCTYPE html><html><body>Log in</body></html>", "root element is <html>"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_invalid_export_is_rejected_with_location_and_cause(
    forum, import_content, content, expected_message
):
    with pytest.raises(InputError, match=expected_message) as error_info:
        import_content(content, "QueryResults.csv")
    assert "QueryResults.csv" in str(error_info.value)
    assert not forum.path.exists()


def test_cell_may_exceed_default_field_size_limit(forum, import_content):
    import_content(format_csv([build_question_row(1, Body="a" * 200_000)]), "posts.csv")
    assert len(forum.posts.get_thread("1").body) == 200_000


def test_accepted_is_unknown_without_accepted_answer_column(forum, import_content):
    import_content(format_csv([build_question_row(1), build_answer_row(2, 1)]), "posts.csv")
    assert forum.posts.get_thread("1").answers[0].accepted is None


def test_data_explorer_row_limit_adds_note(import_content):
    rows = "".join(f"{user_id},a\n" for user_id in range(50_000))
    result = import_content(f"Id,DisplayName\n{rows}", "QueryResults.csv")
    assert "Data Explorer truncates" in result.notes[0]


def test_quoted_export_truncated_in_last_cell_is_rejected(import_content):
    content = format_csv(
        [build_question_row(1), build_answer_row(2, 1)], quoting=csv.QUOTE_ALL
    ).rstrip()
    for end_offset in range(content.rindex(',"') + 1, len(content)):
        with pytest.raises(InputError, match="line 3: the row is truncated"):
            import_content(content[:end_offset], "Posts.csv")
    assert import_content(content, "Posts.csv").notes == []


def test_missing_final_line_break_adds_note(import_content):
    result = import_content(POSTS_CSV.rstrip(), "Posts.csv")
    assert "last cell may be truncated" in result.notes[0]


def test_missing_author_column_adds_note(import_content):
    result = import_content("Id,Title,CreationDate\n99,Why?,2020-01-01\n", "Posts.csv")
    assert "no OwnerUserId" in result.notes[0]
