"""A corrupt database or model gives a clear error from the command line and from Python."""

import pytest
from typer.testing import CliRunner

from tests.support import corruption
from tests.support.community_forum import community_forum_directory, forum  # noqa: F401
from threadwise import Forum
from threadwise.cli import app
from threadwise.errors import CorruptDatabaseError, CorruptModelError

# ruff: noqa: F811 - test parameters refer to the imported fixtures

COMMANDS = [
    ["status"],
    ["backlog"],
    ["route", "brake pads squeal"],
    ["train"],
    ["member", "ada"],
    ["policy"],
    ["forget", "ada", "--yes"],
    ["token", "list"],
    ["token", "add", "ops"],
    ["acting"],
    ["act"],
    ["export", "threads.jsonl"],
    ["backup", "backup"],
]


@pytest.mark.parametrize(
    "corrupt_file",
    [
        corruption.empty_file,
        corruption.truncate_file,
        corruption.zero_file,
        corruption.overwrite_table_pages,
    ],
)
def test_commands_report_corrupt_database(forum, corrupt_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corrupt_file(forum.path / "forum.sqlite")
    for command in COMMANDS:
        result = CliRunner().invoke(app, [*command, "--forum", str(forum.path)])
        assert isinstance(result.exception, CorruptDatabaseError), (command, result.exception)


def test_corrupt_database_error_is_printed_without_traceback(forum, cli):
    corruption.overwrite_table_pages(forum.path / "forum.sqlite")
    assert "forum.sqlite is damaged" in cli("backlog", status=1).stderr


def test_exception_from_corrupt_value_is_reported_as_corruption(forum, tmp_path):
    # This row still decodes, so SQLite returns it and the JSON parser is the first to fail.
    corruption.replace_bytes(forum.path / "forum.sqlite", b'["gears"]', b'["gears"\0')
    with pytest.raises(CorruptDatabaseError), Forum(forum.path) as corrupt_forum:
        corrupt_forum.posts.get_thread("t302")
    result = CliRunner().invoke(
        app, ["export", str(tmp_path / "out.jsonl"), "--forum", str(forum.path)]
    )
    assert isinstance(result.exception, CorruptDatabaseError)


def test_exception_is_unchanged_when_database_is_valid(forum):
    with pytest.raises(TypeError), Forum(forum.path) as valid_forum:
        valid_forum.posts.get_thread(object())


@pytest.mark.parametrize("filename", ["network.safetensors", "manifest.json"])
@pytest.mark.parametrize(
    "corrupt_file", [corruption.delete_file, corruption.empty_file, corruption.flip_middle_bit]
)
def test_routing_reports_corrupt_model_until_retrained(forum, filename, corrupt_file):
    corrupt_file(forum.directory.get_model_registry("default").get_current_version() / filename)
    with pytest.raises(CorruptModelError, match="Train it again"):
        forum.route("brake pads squeal")
    result = CliRunner().invoke(app, ["train", "--encoder", "none", "--forum", str(forum.path)])
    assert result.exit_code == 0
    assert forum.route("brake pads squeal", tags=["brakes"]).experts[0].user == "ada"


def test_backup_refuses_zeroed_text(forum, tmp_path):
    with forum.directory.store.begin_write() as connection:
        connection.execute("UPDATE threads SET body = ? WHERE id = 't302'", ["z" * 2000])
    forum.close()
    corruption.replace_bytes(forum.path / "forum.sqlite", b"z" * 2000, b"z" * 976 + bytes(1024))
    with pytest.raises(CorruptDatabaseError, match="zeroed text in table threads"):
        forum.backups.create_backup(tmp_path / "backup")


def test_corrupt_classifier_error_names_the_command_that_repairs_it(forum):
    version_directory = forum.path / "models" / "questions" / "1"
    version_directory.mkdir(parents=True)
    (version_directory / "manifest.json").touch()
    with pytest.raises(CorruptModelError, match="learn --reset"):
        forum.classify("Which brake pads are quiet?")
    forum.classifier_training.delete_classifiers()
    assert forum.classify("Which brake pads are quiet?").label
