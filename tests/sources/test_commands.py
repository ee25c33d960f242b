"""The `import`, `status` and `export` commands."""

import json

from tests.support.synthetic_dumps import (
    BEER_SITE,
    POST_ROWS,
    build_question_row,
    build_thread_item,
    format_json_lines,
    write_dump,
    write_file,
)


def test_import_status_and_export_report_the_same_forum(cli, tmp_path):
    assert "no forum" in cli("status", status=1).stderr

    import_output = cli(
        "import",
        write_dump(tmp_path / BEER_SITE, [*POST_ROWS, build_question_row(30, PostTypeId=5)]),
    )
    assert "Skipped 1 posts that are neither" in import_output.stdout
    assert "2 questions and 3 answers by 4 members" in import_output.stdout
    assert "Reading" in import_output.stderr

    expected_counts = {"questions": 2, "answers": 3, "members": 4}
    status = json.loads(cli("status", "--json").stdout)
    assert status.items() >= expected_counts.items()

    cli("export", "out.jsonl")
    assert cli("export").stdout == (tmp_path / "out.jsonl").read_text(encoding="utf-8")
    result = json.loads(cli("import", "out.jsonl", "--json", "--forum", "copy").stdout)
    assert result.items() >= expected_counts.items()


def test_import_error_is_one_line_without_escape_codes(cli, tmp_path):
    file_name = "bad\x1b[2J.jsonl"
    write_file(tmp_path / file_name, format_json_lines(build_thread_item(created="soon")))
    stderr = cli("import", file_name, status=1).stderr
    assert stderr.splitlines()[-1].startswith("Error: bad[2J.jsonl, line 1: in created")
    assert "\x1b" not in stderr


def test_non_ascii_paths_work_in_an_ascii_locale(cli_process, tmp_path):
    write_file(tmp_path / "café.jsonl", format_json_lines(build_thread_item()))
    environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = cli_process("import", "café.jsonl", "--forum", "bière", "--json", **environment)
    assert json.loads(process.stdout)["questions"] == 1
