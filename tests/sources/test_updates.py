"""Merging an import into a forum that already has its posts."""

import pytest

from tests.support.synthetic_dumps import (
    BEER_SITE,
    POST_ROWS,
    build_answer_item,
    build_answer_row,
    build_question_row,
    build_thread_item,
    build_user_row,
    build_vote_row,
    export_threads,
    format_csv,
    format_day,
    format_json_lines,
    format_xml,
    import_and_export,
    write_dump,
    write_file,
)
from threadwise.errors import InputError
from threadwise.store import changes, posts

OLD_ROWS = [
    build_question_row(1, AcceptedAnswerId=2),
    build_answer_row(2, 1),
    build_answer_row(3, 1),
    build_question_row(4),
    build_answer_row(5, 4),
]
NEW_ROWS = [
    build_question_row(
        1,
        AcceptedAnswerId=6,
        Title="Reworded",
        ClosedDate=format_day(7),
        LastActivityDate=format_day(30),
    ),
    build_answer_row(2, 1, Score=5, OwnerUserId=None),
    build_answer_row(3, 1, Body="Edited"),
    build_question_row(4),
    build_answer_row(5, 1),
    build_answer_row(6, 1),
]


def test_repeated_import_is_idempotent(forum, tmp_path):
    sources = [write_dump(tmp_path / "old", OLD_ROWS), write_dump(tmp_path / "new", NEW_ROWS)]
    for number, title in enumerate("ab"):
        edit = build_thread_item(
            title=title,
            created=format_day(1),
            answers=[build_answer_item("3", created=format_day(3), accepted=True)],
        )
        sources.append(write_file(tmp_path / f"{number}.jsonl", format_json_lines(edit)))
    forum.import_(*sources)
    expected_state = changes.get_revision(forum.directory.store), export_threads(forum)
    assert [a.id for a in forum.posts.get_thread("1").answers if a.accepted] == ["3"]
    result = forum.import_(*sources)
    assert (changes.get_revision(forum.directory.store), export_threads(forum)) == expected_state
    assert not any([*result.added.values(), *result.updated.values()])


@pytest.mark.parametrize("order", [(OLD_ROWS, NEW_ROWS), (NEW_ROWS, OLD_ROWS)])
@pytest.mark.parametrize("is_single_import", [False, True])
def test_newer_dump_takes_precedence_in_any_order(order, is_single_import):
    files = [format_xml(rows) for rows in order]
    assert import_and_export(*([files] if is_single_import else files)) == import_and_export(
        format_xml(NEW_ROWS)
    )


def test_change_feed_lists_only_changed_threads(forum, import_content):
    import_content(format_xml([*OLD_ROWS, build_question_row(9)]))
    assert sorted(changes.list_changed_thread_ids(forum.directory.store, 0)) == ["1", "4", "9"]
    revision = changes.get_revision(forum.directory.store)
    result = import_content(format_xml([*NEW_ROWS, build_question_row(9)]))
    assert sorted(changes.list_changed_thread_ids(forum.directory.store, revision)) == ["1", "4"]
    assert (result.added["answers"], result.updated["questions"], result.updated["answers"]) == (
        1,
        1,
        3,
    )
    revision = changes.get_revision(forum.directory.store)
    import_content(format_xml([build_vote_row(1, 6)], "votes"), "Votes.xml")
    assert changes.list_changed_thread_ids(forum.directory.store, revision) == ["1"]


def test_older_dump_does_not_overwrite_value_confirmed_by_newer_dump(forum, import_content):
    for score, date in ((1, 10), (1, 30), (2, 20)):
        result = import_content(
            format_xml(
                [
                    build_question_row(1, LastActivityDate=format_day(date)),
                    build_answer_row(2, 1, Score=score),
                ]
            )
        )
    assert forum.posts.get_thread("1").answers[0].score == 1
    assert "newer for 1 threads" in result.notes[0]


def test_missing_columns_do_not_clear_stored_values(forum, import_content):
    import_content(
        format_xml(
            [
                row | {"CreationDate": row["CreationDate"].replace(".000", ".250")}
                for row in POST_ROWS
            ]
        ),
        site=BEER_SITE,
    )
    import_content(
        format_json_lines(
            build_thread_item(
                created=format_day(1), title=None, body='A, "b"\n\nc', label="opinion"
            )
        ),
        "labels.jsonl",
    )
    expected_state = changes.get_revision(forum.directory.store), export_threads(forum)
    columns = ("Id", "PostTypeId", "ParentId", "CreationDate", "Title")
    rows = [
        {column: row.get(column) for column in columns} | {"LastActivityDate": format_day(99)}
        for row in POST_ROWS
    ]
    import_content(format_csv(rows), "posts.csv")
    import_content(
        format_json_lines(
            build_thread_item(
                "14", created=format_day(14), answers=[{"id": "15", "created": format_day(15)}]
            )
        ),
        "threads.jsonl",
    )
    assert (changes.get_revision(forum.directory.store), export_threads(forum)) == expected_state
    assert forum.posts.get_thread("1").label == "opinion"


@pytest.mark.parametrize(
    ("date", "expected_answer_ids"), [(9, {"1": ["3"]}), (4.5, {"1": ["2", "3"], "4": ["5"]})]
)
def test_deletion_date_removes_post_unless_stored_copy_is_newer(date, expected_answer_ids):
    deleted = [
        build_answer_row(2, 1, DeletionDate=format_day(date)),
        build_question_row(4, DeletionDate=format_day(date)),
    ]
    thread_lines = import_and_export(format_xml(OLD_ROWS), format_xml(deleted))
    assert {
        line["id"]: [item["id"] for item in line["answers"]] for line in thread_lines
    } == expected_answer_ids


def test_deletion_with_other_creation_date_removes_nothing():
    deleted = build_question_row(1, CreationDate=format_day(50), DeletionDate=format_day(60))
    assert import_and_export(format_xml(OLD_ROWS), format_xml([deleted])) == import_and_export(
        format_xml(OLD_ROWS)
    )


def test_older_dump_fills_missing_values(forum, import_content):
    import_content(
        format_xml(
            [build_question_row(1, Title="Reworded", Body=None, LastActivityDate=format_day(9))]
        )
    )
    import_content(format_xml([build_question_row(1, Tags="<ale>")]))
    stored_thread = forum.posts.get_thread("1")
    assert (stored_thread.title, stored_thread.body, stored_thread.tags) == (
        "Reworded",
        "Body 1",
        ["ale"],
    )


def test_thread_file_overwrites_specified_values(forum, import_content):
    import_content(
        format_json_lines(
            build_thread_item(
                answers=[
                    build_answer_item("2", accepted=True, accepted_at=format_day(5)),
                    build_answer_item("3"),
                ]
            ),
            build_thread_item("9"),
        ),
        "a",
    )
    import_content(
        format_json_lines(
            build_thread_item(title="Corrected", answers=[build_answer_item("3", accepted=True)])
        ),
        "b",
    )
    stored_thread = forum.posts.get_thread("1")
    assert stored_thread.title == "Corrected"
    assert [(a.accepted, a.accepted_at) for a in stored_thread.answers] == [
        (False, None),
        (True, None),
    ]


def test_member_keeps_name_from_latest_visit(forum, import_content):
    for name, visit_day in (("Ben", 5), ("Benjamin", 9), ("Benny", 7)):
        import_content(
            format_xml([build_user_row(8, name, LastAccessDate=format_day(visit_day))], "users"),
            "Users.xml",
        )
    assert posts.get_members(forum.directory.store, ["8"])["8"].name == "Benjamin"


def build_site_tables(day_offset):
    """Thirty solved threads, item question_row on the one day that its asker was around."""
    tables = {"posts": [], "users": [], "votes": []}
    for number in range(1, 31):
        post_id = 2 * number + (day_offset > 0)
        created = format_day(number + day_offset)
        question_row = build_question_row(
            post_id, Title=f"{post_id} of {day_offset}", OwnerUserId=number, CreationDate=created
        )
        tables["posts"] += [
            question_row,
            build_answer_row(post_id + 1, post_id, CreationDate=created),
        ]
        tables["users"].append(
            build_user_row(
                number, f"{number} of {day_offset}", CreationDate=created, LastAccessDate=created
            )
        )
        tables["votes"].append(build_vote_row(number, post_id + 1, 1, CreationDate=created))
    return tables


@pytest.mark.parametrize("is_single_import", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("users", "users"),
        ("posts", "users"),
        ("users", "posts"),
        ("posts", "votes"),
        ("votes", "posts"),
    ],
)
def test_tables_of_different_sites_are_rejected(tmp_path, first, second, is_single_import):
    def build_imports(day_offset):
        files = [
            write_file(
                tmp_path / "one" / "table.xml", format_xml(build_site_tables(0)[first], first)
            ),
            write_file(
                tmp_path / "other" / "table.xml",
                format_xml(build_site_tables(day_offset)[second], second),
            ),
        ]
        return [files] if is_single_import else files

    assert len(import_and_export(*build_imports(0))) == (30 if "posts" in (first, second) else 0)
    with pytest.raises(InputError, match="different sites"):
        import_and_export(*build_imports(-100 if first == "users" else 100))


@pytest.mark.parametrize(
    "other",
    [
        format_xml(
            [
                build_question_row(1, Title="Visas?", CreationDate=format_day(300)),
                build_question_row(4),
            ]
        ),
        format_xml(
            [build_question_row(post_id, Title="Visas?", OwnerUserId=99) for post_id in (1, 4)]
        ),
        format_json_lines(build_thread_item(title="Visas?", created=format_day(300))),
    ],
)
def test_threads_of_different_sites_are_rejected(forum, import_content, other):
    import_content(format_xml(OLD_ROWS))
    expected_state = export_threads(forum)
    with pytest.raises(InputError, match=r"other and the forum seem to be different sites.*id 1\."):
        import_content(other, "other")
    assert export_threads(forum) == expected_state
    with pytest.raises(InputError, match="different sites"):
        import_and_export([format_xml(OLD_ROWS), other])


def test_file_with_conflicting_thread_ids_is_rejected():
    with pytest.raises(InputError, match="seems to mix two sites"):
        import_and_export(
            format_json_lines(
                build_thread_item(), build_thread_item(title="Visas?", created=format_day(300))
            )
        )


def test_different_site_names_are_rejected_without_shared_ids(forum, import_content, tmp_path):
    import_content(format_xml([build_question_row(1)]), f"{BEER_SITE}-Posts.xml")
    with pytest.raises(
        InputError, match=f"alcohol.stackexchange.com, but the forum holds {BEER_SITE}"
    ):
        import_content(format_xml([build_question_row(2)]), "alcohol.stackexchange.com-Posts.xml")
    assert (
        import_content(
            format_xml([build_question_row(2)]),
            "alcohol.stackexchange.com-Posts.xml",
            site=BEER_SITE,
        ).questions
        == 2
    )
    forum.export(tmp_path / "out.jsonl")
    with pytest.raises(InputError, match=f"holds {BEER_SITE}"):
        import_and_export(
            tmp_path / "out.jsonl", write_dump(tmp_path / "superuser.com", [build_question_row(3)])
        )


@pytest.mark.parametrize("first", [[], [format_xml(OLD_ROWS)]], ids=["not stored", "stored"])
def test_older_dump_does_not_restore_deleted_posts(first):
    deleted = format_xml(
        [
            build_question_row(7),
            build_answer_row(2, 1, DeletionDate=format_day(9)),
            build_question_row(4, DeletionDate=format_day(9)),
        ]
    )
    thread_lines = import_and_export(*first, deleted, format_xml(OLD_ROWS))
    assert {line["id"]: [item["id"] for item in line["answers"]] for line in thread_lines} == {
        "1": ["3"],
        "7": [],
    }


def test_repeated_import_keeps_manual_changes(forum, import_content):
    import_content(format_xml(OLD_ROWS))
    forum.posts.edit_answer("1", "2", body="[redacted]")
    forum.posts.edit_thread("1", title="[redacted]")
    forum.posts.remove_answer("1", "3")
    forum.posts.remove_thread("4")
    expected_contents = export_threads(forum)
    import_content(format_xml(OLD_ROWS))
    assert export_threads(forum) == expected_contents


def test_future_date_is_reported(import_content):
    result = import_content(
        format_json_lines(
            build_thread_item("1"),
            build_thread_item("2", answers=[build_answer_item("3", created="2092-01-01")]),
        ),
        "a",
    )
    assert result.notes[0].startswith("Thread 2 has a date in the future")


def test_placeholder_authors_are_null_and_negative_ids_are_bots(forum, import_content):
    authors = ["NaN", "[deleted]", -1, 0, "Nan"]
    import_content(
        format_json_lines(
            build_thread_item(
                answers=[
                    build_answer_item(f"a{n}", author=author) for n, author in enumerate(authors)
                ]
            )
        ),
        "a",
    )
    assert [item.author for item in forum.posts.get_thread("1").answers] == [
        None,
        None,
        "-1",
        "0",
        "Nan",
    ]
    assert posts.list_bot_ids(forum.directory.store) == ["-1"]
