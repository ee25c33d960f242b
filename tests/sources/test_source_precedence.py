"""Which value a field keeps when manual edits, dumps, thread files and exports disagree."""

import json
import time

import pytest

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
    format_day,
    format_json_lines,
    format_xml,
    write_file,
)
from threadwise import Answer, Forum, Member, Thread
from threadwise.errors import InputError
from threadwise.store import mutations, posts, purging
from threadwise.timestamps import format_timestamp

SECRET_DUMP = format_xml(
    [build_question_row(1, Body=SECRET), build_answer_row(2, 1, Body=SECRET, OwnerUserId=ERASED_ID)]
)
CLEAN_DUMP = format_xml(
    [
        build_question_row(1, Body="Clean"),
        build_answer_row(2, 1, Body="Clean", OwnerUserId=None),
        build_question_row(900),
    ]
)
FIRST_VERSION = build_thread_item(
    body=SECRET,
    tags=["old"],
    answers=[build_answer_item("2", accepted=True), build_answer_item("3", accepted=False)],
)
SECOND_VERSION = build_thread_item(
    body="Clean", tags=["new"], closed=True, answers=[build_answer_item("3", accepted=True)]
)
SITE_DOCUMENT = {
    "categories": [{"id": 5, "read_restricted": False}, {"id": 9, "read_restricted": True}]
}
PUBLIC_TOPIC = build_thread_item("1", author="10", category="5")
PRIVATE_TOPIC = build_thread_item(
    "2",
    author="20",
    category="9",
    body=SECRET,
    answers=[build_answer_item("21", author="21")],
    members=[{"id": member_id, "name": SECRET} for member_id in ("20", "21")],
)


@pytest.fixture
def other_forum(tmp_path):
    with Forum(tmp_path / "other_forum") as opened_forum:
        yield opened_forum


@pytest.fixture
def write_input(tmp_path):
    """Return a function that writes its argument to a new file and returns the path."""
    directory = tmp_path / "inputs"
    return lambda content: write_file(directory / str(len(list(directory.glob("*")))), content)


@pytest.fixture
def write_export(write_input):
    return lambda source_forum: write_input(
        format_json_lines(*source_forum.exports.iterate_lines())
    )


def list_accepted_ids(forum):
    return [item.id for item in forum.posts.get_thread("1").answers if item.accepted]


def list_thread_ids(forum):
    return sorted(post.id for post in posts.iterate_threads(forum.directory.store))


def test_manual_edit_protects_only_the_changed_fields(forum, write_input):
    forum.import_(write_input(SECRET_DUMP))
    forum.posts.edit_thread("1", tags=["manual"])
    forum.posts.edit_answer("1", "2", accepted=True)
    forum.import_(write_input(CLEAN_DUMP))
    stored_thread = forum.posts.get_thread("1")
    assert (stored_thread.tags, list_accepted_ids(forum)) == (["manual"], ["2"])
    assert list_files_containing(forum.path, SECRET) == []
    assert stored_thread.answers[0].author is None


def test_edited_answer_follows_a_move(forum, write_input):
    old_dump, new_dump = build_merged_dumps()
    forum.import_(write_input(old_dump))
    forum.posts.edit_answer("2", "3", accepted=True)
    forum.import_(write_input(new_dump))
    assert list_answer_keys(forum) == [("1", "3")]


def test_export_applies_only_the_edited_fields(forum, other_forum, write_input, write_export):
    forum.import_(write_input(SECRET_DUMP))
    forum.posts.edit_thread("1", closed=True)
    other_forum.import_(write_input(CLEAN_DUMP))
    other_forum.import_(write_export(forum))
    assert other_forum.posts.get_thread("1").closed
    assert list_files_containing(other_forum.path, SECRET) == []


@pytest.mark.parametrize("is_export", [False, True])
def test_label_and_status_edits_survive_reimport(forum, write_input, write_export, is_export):
    answers = [
        build_answer_item("2", accepted=True, label="true"),
        build_answer_item("3", accepted=False),
    ]
    path = write_input(format_json_lines(build_thread_item(closed=False, answers=answers)))
    forum.import_(path)
    if is_export:
        path = write_export(forum)
    forum.posts.edit_answer("1", "2", label="false")
    forum.posts.edit_answer("1", "3", accepted=True)
    forum.posts.edit_thread("1", closed=True)
    assert forum.import_(path).held_back == 4
    stored_thread = forum.posts.get_thread("1")
    assert (stored_thread.closed, stored_thread.answers[0].label) == (True, "false")
    assert list_accepted_ids(forum) == ["3"]


def test_manual_acceptance_holds_until_a_later_dump(forum, write_input):
    rows = [
        build_question_row(1, AcceptedAnswerId=2),
        build_answer_row(2, 1),
        build_answer_row(3, 1),
    ]
    forum.import_(write_input(format_xml(rows)))
    forum.posts.add_answer("1", Answer(id="9", body="Better", accepted=True))
    rows = [build_question_row(1, AcceptedAnswerId=4), *rows[1:], build_answer_row(4, 1)]
    forum.import_(write_input(format_xml(rows)))
    assert list_accepted_ids(forum) == ["9"]

    forum.directory.store.connection.execute("UPDATE edits SET as_of = as_of - 60")
    rows[0]["LastActivityDate"] = format_timestamp(time.time() - 1)
    forum.import_(write_input(format_xml(rows)))
    assert list_accepted_ids(forum) == ["4"]


@pytest.mark.parametrize(
    "imports",
    [
        [["old export"], ["new export"]],
        [["new export"], ["old export"]],
        [["new export", "old export"]],
        [["old export", "new export"]],
        [["old file"], ["new file"], ["old export"]],
        [["new file"], ["old export"]],
    ],
    ids=str,
)
def test_older_export_does_not_undo_thread_file_update(
    forum, other_forum, write_input, write_export, imports
):
    paths = {}
    for age, version in (("old", FIRST_VERSION), ("new", SECOND_VERSION)):
        paths[f"{age} file"] = write_input(format_json_lines(version))
        forum.import_(paths[f"{age} file"])
        paths[f"{age} export"] = write_export(forum)
    for names in imports:
        other_forum.import_(*(paths[name] for name in names))
    stored_thread = other_forum.posts.get_thread("1")
    assert (stored_thread.body, stored_thread.tags) == ("Clean", ["new"])
    assert stored_thread.closed
    assert "3" in list_accepted_ids(other_forum)


def test_old_file_in_same_import_does_not_clear_exported_text(
    forum, other_forum, write_input, write_export
):
    old_path = write_input(format_json_lines(FIRST_VERSION))
    forum.import_(old_path)
    forum.import_(write_input(format_json_lines(SECOND_VERSION)))
    other_forum.import_(write_export(forum), old_path)
    assert other_forum.posts.get_thread("1").body == "Clean"


def test_modified_export_line_updates_the_forum(forum, write_input, write_export):
    forum.import_(write_input(format_json_lines(build_thread_item(title="Typo"))))
    export_text = write_export(forum).read_text()
    for title in ("Corrected", "Improved"):
        forum.import_(write_input(export_text.replace("Typo", title)))
        assert forum.posts.get_thread("1").title == title


def test_legacy_export_does_not_undo_newer_dump(forum, write_input):
    forum.import_(write_input(CLEAN_DUMP))
    old_answer = build_answer_item("2", author=ERASED_ID, body=SECRET, accepted=True)
    legacy_line = build_thread_item(created=f"{format_day(1)}Z", closed=False, answers=[old_answer])
    forum.import_(write_input(format_json_lines(legacy_line)))
    [stored_answer] = forum.posts.get_thread("1").answers
    assert (stored_answer.author, stored_answer.body) == (None, "Clean")
    assert not stored_answer.accepted


def test_thread_file_with_later_answer_reverts_a_title(forum, write_input):
    for title in ("First", "Second"):
        forum.import_(write_input(format_json_lines(build_thread_item(title=title))))
    forum.import_(
        write_input(
            format_json_lines(build_thread_item(title="First", answers=[build_answer_item("5")]))
        )
    )
    assert forum.posts.get_thread("1").title == "First"


def test_deleted_author_marker_clears_author_and_empty_body(forum, write_input):
    old_path = write_input(format_json_lines(SECRET_THREAD | {"author": ERASED_ID}))
    forum.import_(old_path)
    deleted_fields = {"author": "[deleted]", "body": ""}
    forum.import_(
        write_input(
            format_json_lines(
                build_thread_item(
                    answers=[build_answer_item("2", **deleted_fields)], **deleted_fields
                )
            )
        )
    )
    forum.import_(old_path)
    assert list_files_containing(forum.path, SECRET) == []
    assert list_files_containing(forum.path, ERASED_ID) == []


def test_newer_dump_undeletes_post_and_keeps_edits(forum, other_forum, write_input, write_export):
    forum.import_(
        write_input(
            format_xml(
                [
                    build_question_row(1, Body=SECRET),
                    build_answer_row(2, 1, DeletionDate=format_day(9)),
                ]
            )
        )
    )
    forum.posts.edit_thread("1", body="[redacted]")
    other_forum.import_(write_export(forum))
    for target in (forum, other_forum):
        target.import_(
            write_input(
                format_xml(
                    [
                        build_question_row(1, Body=SECRET),
                        build_answer_row(2, 1),
                        build_question_row(900),
                    ]
                )
            )
        )
        assert list_answer_keys(target) == [("1", "2")]
        assert target.posts.get_thread("1").body == "[redacted]"


@pytest.mark.parametrize("is_single_import", [False, True])
def test_exported_redaction_follows_moved_answer(
    forum, other_forum, write_input, write_export, is_single_import
):
    old_dump, new_dump = build_merged_dumps()
    forum.import_(write_input(old_dump))
    forum.posts.edit_answer("2", "3", body="[redacted]")
    if is_single_import:
        other_forum.import_(write_export(forum), write_input(new_dump))
    else:
        other_forum.import_(write_input(new_dump))
        other_forum.import_(write_export(forum))
    assert list_answer_keys(other_forum) == [("1", "3")]
    assert list_files_containing(other_forum.path, SECRET) == []


@pytest.mark.parametrize("removal", ["delete", "redact", "forget"])
def test_removal_does_not_match_another_authors_answer(forum, write_input, removal):
    forum.import_(
        write_input(
            format_json_lines(
                build_thread_item("1", answers=[build_answer_item("1", author="ann", body="Spam")])
            )
        )
    )
    if removal == "delete":
        forum.posts.remove_answer("1", "1")
    elif removal == "redact":
        forum.posts.edit_answer("1", "1", body="[redacted]")
    else:
        forum.erasure.erase_member("ann")
    forum.import_(
        write_input(
            format_json_lines(
                build_thread_item("2", answers=[build_answer_item("1", author="bob", body="Good")])
            )
        )
    )
    assert [item.body for item in forum.posts.get_thread("2").answers] == ["Good"]


@pytest.mark.parametrize("is_single_import", [False, True])
@pytest.mark.parametrize("target", ["thread 2", "member 7"])
def test_export_of_unrelated_forum_is_rejected(
    forum, other_forum, write_input, write_export, target, is_single_import
):
    forum.import_(
        write_input(
            format_json_lines(
                build_thread_item("1", answers=[build_answer_item("9", author="7")]),
                build_thread_item("2"),
            )
        )
    )
    if target == "thread 2":
        forum.posts.remove_thread("2")
    else:
        forum.erasure.erase_member("7")
    thread_id = "2" if target == "thread 2" else "50"
    unrelated_thread = build_thread_item(
        thread_id, created=format_day(-300), answers=[build_answer_item("20", author="7")]
    )
    paths = [write_input(format_json_lines(unrelated_thread)), write_export(forum)]
    if not is_single_import:
        other_forum.import_(paths.pop(0))
    with pytest.raises(InputError, match=f"would remove {target}.*different sites"):
        other_forum.import_(*paths)
    if not is_single_import:
        assert list_answer_keys(other_forum) == [(thread_id, "20")]


def test_imported_erasure_is_reported(forum, other_forum, write_input, write_export):
    forum.import_(
        write_input(
            format_json_lines(build_thread_item("1", answers=[build_answer_item("9", author="7")]))
        )
    )
    forum.erasure.erase_member("7")
    other_forum.import_(
        write_input(
            format_json_lines(
                build_thread_item("50", answers=[build_answer_item("20", author="7")])
            )
        )
    )
    result = other_forum.import_(write_export(forum), site="forum.example")
    assert result.notes[0].startswith("Permanently erased 0 questions and 1 answers")


def test_exported_deletion_keeps_another_thread_with_its_id(
    forum, other_forum, write_input, write_export
):
    forum.import_(write_input(format_json_lines(build_thread_item("1"), build_thread_item("2"))))
    forum.posts.remove_thread("2")
    other_forum.import_(
        write_input(
            format_json_lines(
                build_thread_item("1"), build_thread_item("2", created=format_day(300))
            )
        )
    )
    other_forum.import_(write_export(forum))
    assert list_thread_ids(other_forum) == ["1", "2"]


def test_older_export_does_not_delete_restored_thread(
    forum, other_forum, write_input, write_export
):
    source_path = write_input(
        format_json_lines(
            build_thread_item("1"), build_thread_item("2", answers=[build_answer_item("3")])
        )
    )
    forum.import_(source_path)
    forum.posts.remove_thread("2")
    old_export_path = write_export(forum)
    forum.import_(source_path, restore=True)
    forum.posts.add_answer("2", Answer(id="4", body="Only in the forum"))
    other_forum.import_(write_export(forum))
    for target in (forum, other_forum):
        target.import_(old_export_path)
        assert list_answer_keys(target) == [("2", "3"), ("2", "4")]


@pytest.mark.parametrize("is_site_file_earlier", [False, True])
def test_site_file_filters_an_export(
    forum, other_forum, write_input, write_export, is_site_file_earlier
):
    forum.import_(write_input(format_json_lines(PUBLIC_TOPIC, PRIVATE_TOPIC)))
    site_path = write_input(json.dumps(SITE_DOCUMENT))
    if is_site_file_earlier:
        other_forum.import_(write_input(format_json_lines(PUBLIC_TOPIC)), site_path)
        assert other_forum.import_(write_export(forum), restore=True).held_back == 2
    else:
        other_forum.import_(write_export(forum), site_path)
    assert list_thread_ids(other_forum) == ["1"]
    assert list_files_containing(other_forum.path, SECRET) == []


def test_private_category_travels_with_export_until_it_is_public(
    forum, other_forum, write_input, write_export
):
    forum.import_(
        write_input(format_json_lines(PUBLIC_TOPIC)), write_input(json.dumps(SITE_DOCUMENT))
    )
    other_forum.import_(write_export(forum))
    topic_path = write_input(format_json_lines(PRIVATE_TOPIC))
    assert other_forum.import_(topic_path).questions == 1
    site_path = write_input(json.dumps(SITE_DOCUMENT).replace("true", "false"))
    assert other_forum.import_(topic_path, site_path).questions == 2


@pytest.mark.parametrize("change", ["edit category", "delete thread", "delete answer"])
def test_site_file_purges_topic_after_manual_change(forum, write_input, change):
    forum.import_(write_input(format_json_lines(PUBLIC_TOPIC, PRIVATE_TOPIC)))
    if change == "edit category":
        forum.posts.edit_thread("2", category="misc")
    elif change == "delete thread":
        forum.posts.remove_thread("2")
    else:
        forum.posts.remove_answer("2", "21")
    forum.import_(write_input(json.dumps(SITE_DOCUMENT)))
    forum.import_(write_input(format_json_lines(PRIVATE_TOPIC | {"category": "5"})), restore=True)
    assert list_files_containing(forum.path, SECRET) == []


def test_site_file_keeps_other_sources_threads_in_unlisted_categories(forum, write_input):
    mail_thread = build_thread_item("2", author="ann", category="77")
    forum.import_(
        write_input(
            format_json_lines(PUBLIC_TOPIC, mail_thread, build_thread_item("3", category="77"))
        )
    )
    result = forum.import_(write_input(json.dumps(SITE_DOCUMENT)))
    assert list_thread_ids(forum) == ["1", "2"]
    assert result.notes[0].startswith("1 topics were excluded because the site file does not list")


def test_site_file_deletes_members_left_by_schema_4_purge(forum, write_input):
    create_schema_4_forum(
        forum.path, f"INSERT INTO members (id, name, bot) VALUES ('20', '{SECRET}', 0)"
    )
    forum.import_(write_input(json.dumps(SITE_DOCUMENT)))
    assert list_files_containing(forum.path, SECRET) == []


def test_schema_4_edit_protects_removed_tags_and_author(forum, write_input):
    create_schema_4_forum(
        forum.path,
        f"""INSERT INTO threads (id, created, seen, closed, tags, title, body)
            VALUES ('1', unixepoch('{format_day(0)}'), 1.6e9, 0, '[]', 'Question 1', '');
            INSERT INTO withdrawn VALUES ('1', '', 0, 1.6e9);""",
    )
    forum.import_(
        write_input(
            format_json_lines(build_thread_item(tags=[SECRET], author=SECRET), NEWER_THREAD)
        )
    )
    assert list_files_containing(forum.path, SECRET) == []


def test_exported_schema_4_erasure_removes_stored_moved_answer(
    forum, other_forum, write_input, write_export
):
    create_schema_4_forum(
        forum.path,
        f"""INSERT INTO threads (id, created, closed, tags, title, body) VALUES
                ('1', unixepoch('{format_day(1)}'), 0, '[]', 'Question 1', ''),
                ('2', unixepoch('{format_day(2)}'), 0, '[]', 'Question 2', '');
            INSERT INTO facts VALUES ('salt', 'ab');
            INSERT INTO forgotten VALUES (fingerprint('abanswer 2 3'));""",
    )
    _, new_dump = build_merged_dumps()
    other_forum.import_(write_input(new_dump))
    other_forum.import_(write_export(forum))
    assert list_files_containing(other_forum.path, SECRET) == []


@pytest.mark.parametrize("is_deleted", [False, True])
def test_forget_erases_posts_that_were_deleted_or_lost_their_author(forum, write_input, is_deleted):
    old_dump, new_dump = build_merged_dumps()
    forum.import_(write_input(old_dump))
    if is_deleted:
        forum.posts.remove_answer("2", "3")
    else:
        forum.import_(write_input(new_dump))
    assert forum.erasure.erase_member(ERASED_ID).answers == (0 if is_deleted else 1)
    forum.import_(write_input(new_dump), restore=True)
    assert list_files_containing(forum.path, SECRET) == []


def test_forget_keeps_post_that_was_reassigned_to_another_member(forum, write_input):
    for author_id in ("ann", "bob"):
        answers = [build_answer_item("2", author=author_id), build_answer_item("3", author="ann")]
        forum.import_(write_input(format_json_lines(build_thread_item(answers=answers))))
    forum.posts.edit_answer("1", "2", author=None)
    forum.erasure.erase_member("ann")
    assert list_answer_keys(forum) == [("1", "2")]


def test_edited_url_is_purged(forum, write_input):
    forum.import_(
        write_input(
            format_json_lines(build_thread_item(url=f"https://forum.example/?token={SECRET}"))
        )
    )
    forum.posts.edit_thread("1", url="https://forum.example/")
    assert list_files_containing(forum.path, SECRET) == []


def test_manually_removed_name_is_purged_and_not_restored(forum, write_input):
    path = write_input(
        format_json_lines(build_thread_item(author="7", members=[{"id": "7", "name": SECRET}]))
    )
    forum.import_(path)
    mutations.save_manual_member(forum.directory.store, Member(id="7"))
    forum.import_(path)
    assert list_files_containing(forum.path, SECRET) == []


def test_deleting_last_post_deletes_name_unless_saved_manually(forum, write_input):
    members = [{"id": "7", "name": SECRET}]
    forum.import_(
        write_input(
            format_json_lines(
                build_thread_item(author="7", answers=[build_answer_item("2")], members=members)
            )
        )
    )
    mutations.save_manual_member(forum.directory.store, Member(id="8", name="Ben"))
    forum.posts.remove_thread("1")
    assert list_files_containing(forum.path, SECRET) == []
    assert posts.get_members(forum.directory.store, ["8"])["8"].name == "Ben"


def test_large_database_is_rewritten_once_after_the_delay(forum, write_input, monkeypatch):
    rewritten_stores = []
    rewrite_database = purging.rewrite_database

    def record_rewrite(store):
        rewritten_stores.append(store)
        return rewrite_database(store)

    monkeypatch.setattr(purging, "rewrite_database", record_rewrite)
    monkeypatch.setattr(purging, "MAX_ROUTINE_REWRITE_BYTES", 0)
    forum.import_(write_input(format_json_lines(build_thread_item("1"), build_thread_item("2"))))
    embedding_path = write_file(forum.directory.cache_directory / "expertplm" / "a.vectors", SECRET)
    forum.posts.remove_thread("1")
    forum.purges.purge_removed_data()
    monkeypatch.setattr(purging, "REWRITE_DELAY_SECONDS", 0)
    forum.posts.remove_thread("2")
    assert rewritten_stores == []
    for _ in range(2):
        forum.purges.purge_removed_data()
    assert len(rewritten_stores) == 1
    assert not embedding_path.exists()


def test_manual_writes_drop_null_characters(forum):
    forum.directory.create_store()
    forum.posts.add_thread(Thread(id="1", title="A\0", tags=["B\0"], answers=[Answer(body="C\0")]))
    forum.posts.add_answer("1", Answer(id="2", body="Text"))
    forum.posts.edit_answer("1", "2", body="D\0")
    stored_thread = forum.posts.edit_thread("1", body="E\0")
    assert (stored_thread.title, stored_thread.tags, stored_thread.body) == ("A", ["B"], "E")
    assert [item.body for item in stored_thread.answers] == ["C", "D"]


def test_holding_back_replaced_values_scales_linearly(tmp_path, write_input):
    def count_instructions(thread_count):
        """Return the number of SQLite instructions, in thousands, of importing replaced text."""
        old_path, new_path = (
            write_input(
                format_json_lines(
                    *(build_thread_item(str(index), body=body) for index in range(thread_count))
                )
            )
            for body in ("Old", "New")
        )
        callbacks = []
        with Forum(tmp_path / str(thread_count)) as forum:
            forum.import_(old_path)
            forum.import_(new_path)
            connection = forum.directory.store.connection
            connection.set_progress_handler(lambda: callbacks.append(None), 1000)
            assert forum.import_(old_path).held_back == thread_count
        return len(callbacks)

    assert count_instructions(400) < 5 * count_instructions(100)


def test_scheduler_runs_overdue_purge(forum, write_input, monkeypatch):
    monkeypatch.setattr(purging, "REWRITE_DELAY_SECONDS", 0)
    forum.import_(write_input(format_json_lines(build_thread_item())))
    forum.posts.remove_thread("1")
    assert purging.is_thorough_purge_due(forum.directory.store)
    deadline = time.monotonic() + 30
    with forum.scheduler.run_in_background():
        while purging.is_thorough_purge_due(forum.directory.store):
            assert time.monotonic() < deadline
            time.sleep(0.01)
