"""Removed posts and redacted text stay out, whichever source brings them again."""

import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from tests.support.removal_helpers import (
    ERASED_ID,
    NEWER_THREAD,
    SECRET,
    SECRET_THREAD,
    build_merged_dumps,
    create_schema_4_forum,
    list_answer_keys,
    list_files_containing,
)
from tests.support.synthetic_dumps import (
    build_answer_item,
    build_answer_row,
    build_question_row,
    build_thread_item,
    export_threads,
    format_day,
    format_json_lines,
    format_xml,
    write_file,
)
from threadwise import Answer, Forum, Member, Thread, ThreadwiseError
from threadwise.cli import app
from threadwise.errors import InputError
from threadwise.progress import ignore_progress
from threadwise.records import SourceMetadata, Withdrawal
from threadwise.services import exports
from threadwise.store import changes, merge, mutations, posts, reviews, search, sync_state
from threadwise.store.staging import StagingDatabase


@pytest.fixture
def other_forum(tmp_path):
    with Forum(tmp_path / "copy") as forum:
        yield forum


@pytest.fixture
def transfer_export(tmp_path):
    """Export one forum and import the file into another."""

    def export_and_import(source, target):
        source.export(tmp_path / "export.jsonl.gz")
        return target.import_(tmp_path / "export.jsonl.gz")

    return export_and_import


@pytest.mark.parametrize("restore", [False, True])
def test_erased_answer_stays_out_after_moving_to_another_thread(forum, import_content, restore):
    old_dump, new_dump = build_merged_dumps()
    import_content(old_dump)
    forum.erasure.erase_member(ERASED_ID)
    assert import_content(new_dump, restore=restore).skipped == {"posts by forgotten members": 1}
    assert list_files_containing(forum.path, SECRET) == []


def test_erased_answer_stays_out_after_moving_in_a_thread_file(forum, import_content):
    import_content(
        format_json_lines(
            build_thread_item("1", answers=[build_answer_item("2", author=ERASED_ID, body=SECRET)])
        ),
        "old",
    )
    forum.erasure.erase_member(ERASED_ID)
    import_content(
        format_json_lines(
            build_thread_item("5", answers=[build_answer_item("2", author=None, body=SECRET)])
        ),
        "new",
    )
    assert list_answer_keys(forum) == []


def test_removals_do_not_affect_answers_numbered_within_other_threads(forum, import_content):
    answers = [
        build_answer_item("1", author=ERASED_ID),
        build_answer_item("2"),
        build_answer_item("3", body=SECRET),
    ]
    import_content(format_json_lines(build_thread_item("a", answers=answers)), "old")
    forum.erasure.erase_member(ERASED_ID)
    forum.posts.remove_answer("a", "2")
    forum.posts.edit_answer("a", "3", body="[redacted]")
    answers = [build_answer_item(answer_id, author=None, body="Other") for answer_id in "123"]
    assert (
        import_content(
            format_json_lines(
                build_thread_item("b", answers=answers), build_thread_item("c", answers=answers)
            ),
            "new",
        ).held_back
        == 0
    )
    assert [item.body for item in forum.posts.get_thread("b").answers] == ["Other"] * 3


def test_erased_orphan_answer_stays_out_when_its_question_arrives(forum, import_content):
    import_content(
        format_xml(
            [build_question_row(1), build_answer_row(3, 2, OwnerUserId=ERASED_ID, Body=SECRET)]
        )
    )
    forum.erasure.erase_member(ERASED_ID)
    import_content(
        format_xml([build_question_row(2), build_answer_row(3, 2, OwnerUserId=None, Body=SECRET)])
    )
    assert list_files_containing(forum.path, SECRET) == []


def test_post_seen_after_erasure_stays_out_without_its_author(forum, import_content):
    import_content(format_xml([build_question_row(1, OwnerUserId=ERASED_ID)]))
    forum.erasure.erase_member(ERASED_ID)
    for author_id in (ERASED_ID, None, 12):
        import_content(
            format_xml(
                [
                    build_question_row(4, OwnerUserId=author_id, Body=SECRET),
                    build_answer_row(5, 4, OwnerUserId=author_id),
                ]
            )
        )
        assert (forum.posts.get_thread("4").title, forum.posts.get_thread("4").answers) == (
            "[removed]",
            [],
        )


def test_schema_4_erasure_holds_after_answer_moves(
    forum, import_content, other_forum, transfer_export, tmp_path
):
    create_schema_4_forum(
        forum.path,
        f"""INSERT INTO threads (id, created, closed, tags, title, body) VALUES
                ('1', unixepoch('{format_day(1)}'), 0, '[]', 'Question 1', ''),
                ('2', unixepoch('{format_day(2)}'), 0, '[]', 'Question 2', '');
            INSERT INTO facts VALUES ('salt', 'ab');
            INSERT INTO forgotten VALUES
                (fingerprint('abmember {ERASED_ID}')), (fingerprint('abanswer 2 3'));
        """,
    )
    transfer_export(forum, other_forum)
    new_dump = write_file(tmp_path / "Posts.xml", build_merged_dumps()[1])
    for target in (forum, other_forum):
        assert target.import_(new_dump).skipped == {"posts by forgotten members": 1}


def test_schema_4_edits_and_deletions_hold(forum, import_content):
    create_schema_4_forum(
        forum.path,
        f"""INSERT INTO threads (id, created, seen, closed, tags, title, body)
            VALUES ('1', unixepoch('{format_day(0)}'), 1.6e9, 0, '[]', 'Question 1', '[redacted]');
            INSERT INTO withdrawn VALUES
                ('1', '', 0, 1.6e9), ('1', '2', unixepoch('{format_day(1)}'), 1.6e9);
            INSERT INTO search (rowid, title, body) VALUES (1, '{SECRET}', '');
            DELETE FROM search;
        """,
    )
    import_content(format_json_lines(SECRET_THREAD, NEWER_THREAD), "threads.jsonl")
    assert list_answer_keys(forum) == [("1", "3")]
    assert list_files_containing(forum.path, SECRET) == []


@pytest.mark.parametrize("replacement", ["[redacted]", ""])
@pytest.mark.parametrize("source", ["thread file", "newer dump", "older export"])
def test_import_holds_back_redaction_and_deletion(
    forum, import_content, tmp_path, source, replacement
):
    import_content(format_json_lines(SECRET_THREAD), "threads.jsonl")
    search.update_search_index(forum.directory.store)
    dump_rows = [
        build_question_row(1, Body=SECRET, CreationDate=format_day(0)),
        build_answer_row(2, 1, Body=SECRET),
        build_question_row(900),
    ]
    content = {
        "thread file": format_json_lines(SECRET_THREAD, NEWER_THREAD),
        "newer dump": format_xml(dump_rows),
        "older export": format_json_lines(*forum.exports.iterate_lines()),
    }[source]
    forum.posts.edit_thread("1", body=replacement)
    forum.posts.remove_answer("1", "2")
    assert list_files_containing(forum.path, SECRET) == []

    assert import_content(content, "again").held_back == 2
    assert (forum.posts.get_thread("1").body, list_answer_keys(forum)) == (
        replacement,
        [("1", "3")],
    )
    assert list_files_containing(forum.path, SECRET) == []

    assert import_content(content, "again", restore=True).held_back == 0
    assert SECRET in forum.posts.get_thread("1").body
    assert sorted(list_answer_keys(forum)) == [("1", "2"), ("1", "3")]


def test_import_command_reports_held_back_posts_and_restores_them(forum, tmp_path):
    path = write_file(tmp_path / "threads.jsonl", format_json_lines(build_thread_item()))
    forum.import_(path)
    forum.posts.remove_thread("1")
    command = ["import", str(path), "--forum", str(forum.path)]
    assert (
        "Skipped 1 posts that were deleted in this forum" in CliRunner().invoke(app, command).stdout
    )
    assert (
        json.loads(CliRunner().invoke(app, [*command, "--restore", "--json"]).stdout)["questions"]
        == 1
    )


def test_import_updates_fields_that_were_not_edited(forum, import_content):
    import_content(format_json_lines(SECRET_THREAD), "old")
    forum.posts.edit_thread("1", title="Question 1", body="[redacted]")
    import_content(format_json_lines(SECRET_THREAD | {"title": "Reworded"}), "new")
    assert (forum.posts.get_thread("1").title, forum.posts.get_thread("1").body) == (
        "Reworded",
        "[redacted]",
    )


@pytest.mark.parametrize("is_deleted", [False, True])
def test_manual_removal_follows_moved_answer(forum, import_content, is_deleted):
    old_dump, new_dump = build_merged_dumps()
    import_content(old_dump)
    if is_deleted:
        forum.posts.remove_thread("2")
    else:
        forum.posts.edit_answer("2", "3", body="[redacted]")
    for dump in (new_dump, new_dump, old_dump):
        import_content(dump)
        assert list_files_containing(forum.path, SECRET) == []
    assert len(list_answer_keys(forum)) == (0 if is_deleted else 1)


def test_dump_deletes_post_that_was_edited_manually(forum, import_content):
    import_content(format_xml([build_question_row(1), build_answer_row(2, 1)]))
    forum.posts.edit_answer("1", "2", body="Edited", accepted=True)
    import_content(format_xml([build_answer_row(2, 1, DeletionDate=format_day(9))]))
    assert list_answer_keys(forum) == []


def test_thread_file_does_not_restore_what_a_dump_removed(forum, import_content):
    old_file = format_json_lines(SECRET_THREAD | {"author": ERASED_ID}, NEWER_THREAD)
    import_content(format_json_lines(SECRET_THREAD | {"author": ERASED_ID}), "old")
    redacted_question = build_question_row(
        1, Body="Password removed", OwnerUserId=None, CreationDate=format_day(0)
    )
    import_content(
        format_xml(
            [
                redacted_question,
                build_answer_row(2, 1, CreationDate=format_day(1), DeletionDate=format_day(9)),
                build_answer_row(3, 1),
            ]
        )
    )
    # The question's body and author, answer 2, and the body of answer 3.
    assert import_content(old_file, "old").held_back == 4
    assert (
        list_files_containing(forum.path, SECRET)
        == list_files_containing(forum.path, ERASED_ID)
        == []
    )


def test_newer_dump_may_revert_an_edit(forum, import_content):
    for body, activity_day in (("First", 5), ("Second", 6), ("First", 7)):
        import_content(
            format_xml(
                [build_question_row(1, Body=body, LastActivityDate=format_day(activity_day))]
            )
        )
        assert forum.posts.get_thread("1").body == body


def test_sync_restores_only_what_the_site_hid(forum, import_content):
    import_content(format_json_lines(SECRET_THREAD), "threads.jsonl")
    live_thread = forum.posts.get_thread("1")
    forum.posts.edit_thread("1", body="[redacted]")
    forum.posts.remove_answer("1", "2")
    mutations.replace_thread(forum.directory.store, replace(live_thread, answers=[]))
    import_content(format_json_lines(SECRET_THREAD, NEWER_THREAD), "threads.jsonl")
    assert list_answer_keys(forum) == []
    mutations.replace_thread(forum.directory.store, live_thread)
    assert (forum.posts.get_thread("1").body, list_answer_keys(forum)) == (
        "[redacted]",
        [("1", "3")],
    )

    mutations.remove_thread(forum.directory.store, "1")
    mutations.replace_thread(forum.directory.store, live_thread)
    assert list_answer_keys(forum) == [("1", "3")]
    assert list_files_containing(forum.path, SECRET) == []


def test_thread_file_does_not_overwrite_text_that_a_sync_read_later(forum, import_content):
    [live_thread] = forum.read_threads(
        write_file(
            forum.path.with_name("live"), format_json_lines(build_thread_item(body="Removed"))
        )
    )
    mutations.replace_thread(forum.directory.create_store(), live_thread)
    sync_state.record_read(forum.directory.store, "1", time.time(), None)
    assert (
        import_content(
            format_json_lines(build_thread_item(body=SECRET, label="factual")), "threads.jsonl"
        ).held_back
        == 1
    )
    assert (forum.posts.get_thread("1").body, forum.posts.get_thread("1").label) == (
        "Removed",
        "factual",
    )


def test_private_topic_is_purged_with_its_orphan_answers_and_members(forum, tmp_path):
    def import_records(*records, restore=False):
        (tmp_path / "staging.sqlite").unlink(missing_ok=True)
        staging = StagingDatabase(tmp_path / "staging.sqlite")
        staging.add_records(records, SourceMetadata(name="topics", is_snapshot=True), None)
        staging.finish_staging()
        merge.merge_staged_import(
            forum.directory.create_store(), staging, ignore_progress, restore=restore
        )
        forum.purges.purge_removed_data()

    private_records = [
        Thread(id="1", title=SECRET, author="ann", created=5.0),
        Answer(id="3", thread="2", author="bob", body=SECRET, created=6.0),
        *(Member(id=member_id, name=SECRET) for member_id in ("ann", "bob")),
    ]
    import_records(*private_records)
    forum.posts.edit_thread("1", body=f"Edited {SECRET}")
    import_records(*(Withdrawal(thread=thread_id, private=True) for thread_id in "12"))
    assert list_files_containing(forum.path, SECRET) == []
    import_records(*private_records, restore=True)
    assert list_files_containing(forum.path, SECRET) == []


def test_manual_write_to_removed_post_is_refused(forum, import_content):
    erased_thread = build_thread_item(
        "4", author=ERASED_ID, answers=[build_answer_item("5", author=ERASED_ID)]
    )
    import_content(
        format_json_lines(SECRET_THREAD, erased_thread, build_thread_item("6")), "threads.jsonl"
    )
    forum.erasure.erase_member(ERASED_ID)
    forum.posts.remove_answer("1", "2")
    forum.posts.remove_thread("6")
    expected_contents = export_threads(forum)
    for message, write_post in (
        ("forgotten", lambda: forum.posts.edit_thread("4", title="Back")),
        ("forgotten", lambda: forum.posts.edit_thread("4", title="Back", author="8")),
        ("forgotten", lambda: forum.posts.edit_thread("4", label="factual")),
        ("forgotten", lambda: forum.posts.add_answer("4", Answer(id="5", body="Back"))),
        ("was deleted", lambda: forum.posts.add_answer("1", Answer(id="2", body="Back"))),
        ("was deleted", lambda: forum.posts.add_thread(Thread(id="6", title="Back"))),
    ):
        with pytest.raises(ThreadwiseError, match=message) as raised:
            write_post()
        assert raised.type is ThreadwiseError  # which the API reports as 409
    assert export_threads(forum) == expected_contents
    assert forum.posts.add_answer("4", Answer(body="New", author="8")).body == "New"


def test_deletion_purges_derived_data_without_indexing_other_threads(forum, import_content):
    import_content(format_json_lines(SECRET_THREAD), "old")
    search.update_search_index(forum.directory.store)
    review = reviews.ThreadReview("other", ["1"], [("a", 1.0, SECRET.encode())])
    reviews.save_reviews(
        forum.directory.store, [review], changes.get_revision(forum.directory.store)
    )
    import_content(
        format_json_lines(
            build_thread_item("7", answers=[build_answer_item("8", body="Unindexed")])
        ),
        "new",
    )
    snapshot_path = write_file(forum.directory.cache_directory / "history-0-words", SECRET)
    forum.posts.remove_thread("1")
    assert list_files_containing(forum.path, SECRET) == []
    assert not snapshot_path.exists()
    assert forum.directory.store.connection.execute("SELECT count(*) FROM search").fetchone() == (
        0,
    )


def test_purge_that_a_reader_blocks_is_completed_later(forum, import_content, monkeypatch):
    monkeypatch.setattr("threadwise.store.purging.CHECKPOINT_TIMEOUT_MILLISECONDS", 1)
    import_content(format_json_lines(SECRET_THREAD), "threads.jsonl")
    with closing(sqlite3.connect(forum.directory.store.path)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM threads")
        forum.posts.remove_thread("1")
        assert list_files_containing(forum.path, SECRET)
    forum.purges.purge_removed_data()
    assert list_files_containing(forum.path, SECRET) == []


@pytest.mark.parametrize("is_export_first", [False, True])
def test_older_export_does_not_undo_newer_dump(
    forum, import_content, other_forum, is_export_first, tmp_path
):
    old_rows = [
        build_question_row(1, AcceptedAnswerId=2),
        build_answer_row(2, 1, OwnerUserId=77),
        build_question_row(4),
        build_answer_row(5, 4),
    ]
    import_content(format_xml(old_rows))
    forum.posts.add_thread(Thread(id="today", title="Makes the export look new"))
    export_path = write_file(
        tmp_path / "export.jsonl", format_json_lines(*forum.exports.iterate_lines())
    )
    new_rows = [
        build_question_row(1, AcceptedAnswerId=6),
        build_answer_row(2, 1, OwnerUserId=None),
        build_answer_row(5, 1),
        build_answer_row(6, 1),
    ]
    dump_path = write_file(tmp_path / "Posts.xml", format_xml(new_rows))
    target = other_forum if is_export_first else forum
    for path in [export_path, dump_path, export_path][not is_export_first :]:
        target.import_(path)
    answers = [
        (item.id, item.author, item.accepted) for item in target.posts.get_thread("1").answers
    ]
    assert answers == [("2", None, False), ("5", "8", False), ("6", "8", True)]
    assert target.posts.get_thread("4").answers == []


@pytest.mark.parametrize("order", ["export first", "source first", "together"])
def test_removals_and_preferences_travel_with_export(forum, other_forum, tmp_path, order):
    erased_thread = build_thread_item(
        "4", author=ERASED_ID, body=SECRET, members=[{"id": ERASED_ID}, {"id": "lurker"}]
    )
    source_path = write_file(
        tmp_path / "source.jsonl",
        format_json_lines(SECRET_THREAD, erased_thread, build_thread_item("6", body=SECRET)),
    )
    forum.import_(source_path)
    forum.members.update_preferences("8", opted_out=True)
    forum.members.update_preferences("lurker", weekly_cap=1)
    forum.erasure.erase_member(ERASED_ID)
    forum.posts.edit_thread("1", body="")
    forum.posts.remove_answer("1", "2")
    forum.posts.remove_thread("6")
    export_path = tmp_path / "export.jsonl"
    assert forum.export(export_path) == 2
    assert ERASED_ID not in export_path.read_text()
    assert [item.id for item in forum.read_threads(export_path)] == ["1", "4"]

    for paths in {
        "export first": [[export_path], [source_path]],
        "source first": [[source_path], [export_path]],
        "together": [[export_path, source_path]],
    }[order]:
        other_forum.import_(*paths)
    assert export_threads(other_forum) == export_threads(forum)
    assert (
        other_forum.members.get_preferences("8").opted_out,
        other_forum.members.get_preferences("lurker").weekly_cap,
    ) == (True, 1)
    assert (
        list_files_containing(other_forum.path, SECRET)
        == list_files_containing(other_forum.path, ERASED_ID)
        == []
    )


def test_forums_with_different_salts_exchange_erasures(
    forum, other_forum, transfer_export, tmp_path
):
    answers = [build_answer_item(author_id, author=author_id) for author_id in ("ann", "bob", "cy")]
    source_path = write_file(
        tmp_path / "source.jsonl", format_json_lines(build_thread_item(answers=answers))
    )
    for target, member_id in ((forum, "ann"), (other_forum, "bob")):
        target.import_(source_path)
        target.erasure.erase_member(member_id)
    transfer_export(forum, other_forum)
    transfer_export(other_forum, forum)
    for target in (forum, other_forum):
        target.import_(source_path, restore=True)
        assert list_answer_keys(target) == [("1", "cy")]


def test_removals_travel_when_they_outnumber_the_threads(
    forum, import_content, other_forum, transfer_export, monkeypatch, tmp_path
):
    monkeypatch.setattr(exports, "MAX_RECORDS_PER_LINE", 1)
    source_path = write_file(
        tmp_path / "source.jsonl", format_json_lines(*map(build_thread_item, "1234"))
    )
    forum.import_(source_path)
    for thread_id in "123":
        forum.posts.remove_thread(thread_id)
    assert transfer_export(forum, other_forum).skipped == {}
    assert [item.id for item in forum.read_threads(tmp_path / "export.jsonl.gz")] == ["4"]
    assert other_forum.import_(source_path).held_back == 3


def test_newest_choice_of_each_preference_wins(forum, import_content, other_forum, transfer_export):
    import_content(format_json_lines(SECRET_THREAD), "threads.jsonl")
    transfer_export(forum, other_forum)
    forum.members.update_preferences("8", opted_out=True)
    old_export = format_json_lines(*forum.exports.iterate_lines())
    other_forum.members.update_preferences("8", weekly_cap=2)
    transfer_export(forum, other_forum)
    assert (
        other_forum.members.get_preferences("8").opted_out,
        other_forum.members.get_preferences("8").weekly_cap,
    ) == (True, 2)
    forum.members.update_preferences("8", opted_out=False)
    import_content(old_export, "export.jsonl")
    assert not forum.members.get_preferences("8").opted_out


@pytest.mark.parametrize(
    "state",
    [
        None,
        {"erased": ["not hex"]},
        {"salts": [{"value": 5, "is_legacy": False}]},
        {"withdrawn": [{"thread": "1"}]},
        {"preferences": [{"member": "8", "opted_out": "yes"}]},
        {"edited": {"id = 1, body": 5}},
        {"as_of": "soon"},
        {"as_of": 1.7e12},
    ],
)
def test_damaged_export_state_is_refused(import_content, state):
    with pytest.raises(InputError, match="line 1: the key 'threadwise'"):
        import_content(format_json_lines(build_thread_item(threadwise=state)), "export.jsonl")


def test_votes_stay_with_their_post_when_ids_collide(
    forum, import_content, other_forum, transfer_export
):
    vote = {"id": "v", "kind": " Up", "created": format_day(9)}
    threads = [
        build_thread_item(
            "1",
            votes=[vote],
            answers=[build_answer_item("1"), build_answer_item("7", votes=[vote])],
        ),
        build_thread_item(
            "7", answers=[build_answer_item("1", votes=[vote]), build_answer_item("7")]
        ),
    ]
    import_content(format_json_lines(*threads), "threads.jsonl")
    transfer_export(forum, other_forum)
    assert set(posts.get_votes(other_forum.directory.store, ["1", "7"])) == {
        ("1", ""),
        ("1", "7"),
        ("7", "1"),
    }
    other_forum.posts.remove_answer("7", "1")
    assert set(posts.get_votes(other_forum.directory.store, ["1", "7"])) == {("1", ""), ("1", "7")}


def test_ids_survive_export_and_import_verbatim(forum, other_forum, transfer_export):
    ids = [
        "2",
        "2.0",
        " 2",
        "null",
        "-1",
        "e\N{COMBINING ACUTE ACCENT}",
        "\N{LATIN SMALL LETTER E WITH ACUTE}",
    ]
    forum.directory.create_store()
    for post_id in ids:
        answers = [Answer(id=answer_id, author=answer_id, body="Text") for answer_id in ids]
        forum.posts.add_thread(Thread(id=post_id, title="Title", author=post_id, answers=answers))
        forum.members.save_member(Member(id=post_id, name=f"Member {ids.index(post_id)}"))
    transfer_export(forum, other_forum)
    assert export_threads(other_forum) == export_threads(forum)


def test_thread_file_distinguishes_string_ids_that_differ_by_a_decimal(forum, import_content):
    import_content(
        format_json_lines(
            build_thread_item("2", answers=[build_answer_item("3"), build_answer_item("3.0")]),
            build_thread_item("2.0"),
        ),
        "threads.jsonl",
    )
    assert (forum.status()["questions"], list_answer_keys(forum)) == (2, [("2", "3"), ("2", "3.0")])


@pytest.mark.parametrize("order", ["123", "321", "132", "231"])
@pytest.mark.parametrize("is_one_file", [False, True])
def test_member_keeps_newest_name_in_any_order(forum, import_content, order, is_one_file):
    threads = [
        build_thread_item(
            number,
            created=format_day(int(number)),
            author="7",
            members=[{"id": "7", "name": f"name-{number}"}],
        )
        for number in order
    ]
    for content in (
        [format_json_lines(*threads)] if is_one_file else map(format_json_lines, threads)
    ):
        import_content(content, "threads.jsonl")
    assert posts.get_members(forum.directory.store, ["7"])["7"].name == "name-3"


def test_older_export_does_not_restore_previous_name(forum, import_content):
    import_content(
        format_json_lines(build_thread_item(author="7", members=[{"id": "7", "name": "Previous"}])),
        "threads.jsonl",
    )
    old_export = format_json_lines(*forum.exports.iterate_lines())
    forum.members.save_member(Member(id="7", name="Current"))
    import_content(old_export, "export.jsonl")
    assert posts.get_members(forum.directory.store, ["7"])["7"].name == "Current"


@pytest.mark.parametrize("is_old_sqlite", [False, True])
@pytest.mark.parametrize("deleted_count", [1, 100])
def test_purge_clears_search_index_without_rewriting_database(
    forum, import_content, monkeypatch, deleted_count, is_old_sqlite
):
    if is_old_sqlite:
        monkeypatch.setattr(search, "HAS_SECURE_DELETE", False)
    monkeypatch.setattr("threadwise.store.purging.MAX_ROUTINE_REWRITE_BYTES", 0)
    import_content(
        format_json_lines(
            *(
                build_thread_item(str(number), answers=[build_answer_item("a", body="Yes")])
                for number in range(200)
            )
        ),
        "public",
    )
    secret_ids = [f"secret{number}" for number in range(deleted_count)]
    import_content(
        format_json_lines(*(SECRET_THREAD | {"id": thread_id} for thread_id in secret_ids)),
        "secret",
    )
    search.update_search_index(forum.directory.store)
    for thread_id in secret_ids:
        mutations.remove_thread(forum.directory.store, thread_id)
    write_file(forum.directory.cache_directory / "import" / "left-by-killed-import", SECRET)
    forum.purges.purge_removed_data()
    assert search.search_threads(forum.directory.store, [SECRET], float("inf"), 5) == []
    assert len(search.search_threads(forum.directory.store, ["question"], float("inf"), 500)) == 200
    assert list_files_containing(forum.path, SECRET[1:-2]) == []
