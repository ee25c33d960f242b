"""Atomic writes of files and directories."""

import os
import stat

import pytest

from threadwise.atomic import write_atomically


def test_file_is_replaced_only_when_block_ends(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(0o600)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_exception_keeps_previous_content_and_leaves_no_temporary_files(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_directory_is_created_with_parents_and_never_overwritten(tmp_path):
    path = tmp_path / "parent" / "directory"

    def write_directory(text):
        with write_atomically(path) as temporary_directory:
            temporary_directory.mkdir()
            (temporary_directory / "file").write_text(text)

    write_directory("first")
    with pytest.raises(OSError, match="not empty"):
        write_directory("second")
    assert (path / "file").read_text() == "first"


def test_symbolic_link_is_followed(tmp_path):
    link_path = tmp_path / "link"
    link_path.symlink_to("target")
    with write_atomically(link_path) as temporary_path:
        temporary_path.write_text("new")
    assert link_path.is_symlink()
    assert (tmp_path / "target").read_text() == "new"


def test_pipe_is_not_replaced(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    with write_atomically(pipe_path) as output_path:
        assert output_path == pipe_path
    assert pipe_path.is_fifo()
