"""Importing from archives, directories and URLs."""

import contextlib
import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import py7zr
import pytest

from tests.support.synthetic_dumps import (
    BEER_SITE,
    POST_ROWS,
    USER_ROWS,
    build_question_row,
    export_threads,
    format_xml,
    import_and_export,
    write_dump,
    write_file,
)
from threadwise.errors import InputError
from threadwise.sources import limits


def write_archive(path, contents_by_name, **options):
    path.parent.mkdir(exist_ok=True)
    with py7zr.SevenZipFile(path, "w", **options) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(content, name)
    return path


@pytest.fixture
def dump_directory(tmp_path):
    return write_dump(tmp_path / "extracted" / BEER_SITE)


@pytest.fixture
def tables(dump_directory):
    """The content of each table by file name. The truncated Comments table must not be read."""
    contents_by_name = {path.name: path.read_bytes() for path in dump_directory.iterdir()}
    return contents_by_name | {"Comments.xml": "<comments><cut"}


class FileRequestHandler(SimpleHTTPRequestHandler):
    """Serves a directory, a redirect at /moved, and a truncated response at /short."""

    def do_GET(self):
        if self.path == "/moved":
            self.send_response(302)
            self.send_header("Location", "/Posts.xml")
            self.end_headers()
        elif self.path == "/short":
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server_url(tmp_path):
    """The URL of a local server of the files in `tmp_path`."""
    handler = partial(FileRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_site_archive_and_table_archives_import_like_directory(tmp_path, dump_directory, tables):
    nested_tables = {f"inner/{name}": content for name, content in tables.items()}
    site_archive = write_archive(tmp_path / f"{BEER_SITE}.7z", nested_tables)
    archive_directory = tmp_path / "archives"
    table_archives = [
        write_archive(
            archive_directory / f"{BEER_SITE}-{name.removesuffix('.xml')}.7z", {name: content}
        )
        for name, content in tables.items()
    ]
    expected_threads = import_and_export(dump_directory)
    assert import_and_export(site_archive) == expected_threads
    assert import_and_export(table_archives) == expected_threads
    assert import_and_export(archive_directory) == expected_threads


def test_unknown_files_in_directory_are_skipped_with_notes(forum, dump_directory):
    for name in ("logo.png", "._Posts.xml", "Badges.xml"):
        write_file(dump_directory / name, b"\x89\xff\0")
    result = forum.import_(dump_directory)
    assert result.questions == 2
    badges_note, logo_note = result.notes
    assert "Badges.xml" in badges_note
    assert "logo.png" in logo_note


def test_empty_table_in_directory_is_rejected(forum, dump_directory):
    write_file(dump_directory / "Users.xml", "")
    with pytest.raises(InputError, match=r"Users\.xml: the file is empty"):
        forum.import_(dump_directory)


def test_corrupt_encrypted_and_irrelevant_archives_are_rejected(forum, tmp_path, tables):
    content = write_archive(tmp_path / "valid.7z", tables).read_bytes()
    for corrupt_content in (content[:20], content[:-30], content[:60] + bytes(40) + content[100:]):
        with pytest.raises(InputError, match=r"bad\.7z: the archive is truncated, corrupt"):
            forum.import_(write_file(tmp_path / "bad.7z", corrupt_content))
    with pytest.raises(InputError, match="password"):
        forum.import_(write_archive(tmp_path / "encrypted.7z", tables, password="secret"))
    with pytest.raises(InputError, match="contains no Posts"):
        forum.import_(write_archive(tmp_path / "other.7z", {"Badges.xml": "<badges/>"}))
    assert not forum.path.exists()


@pytest.mark.parametrize("entry_name", ["../../../../../Posts.xml", "{tmp_path}/Posts.xml"])
def test_archive_entry_cannot_escape_temporary_directory(forum, tmp_path, entry_name):
    with py7zr.SevenZipFile(tmp_path / "a.7z", "w") as archive:
        archive.writestr(format_xml(POST_ROWS), "Posts.xml")
        archive.header.files_info.files[0]["filename"] = entry_name.format(tmp_path=tmp_path)
    with contextlib.suppress(InputError):
        forum.import_(tmp_path / "a.7z")
    assert not list(tmp_path.rglob("Posts.xml"))


def test_symbolic_link_in_archive_is_not_followed(forum, tmp_path):
    (tmp_path / "link").symlink_to(write_file(tmp_path / "private.xml", format_xml(POST_ROWS)))
    with py7zr.SevenZipFile(tmp_path / "a.7z", "w") as archive:
        archive.write(tmp_path / "link", "Posts.xml")
    with pytest.raises(InputError, match="contains no Posts"):
        forum.import_(tmp_path / "a.7z")


def test_excessive_compression_ratio_is_rejected(forum, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", limits.MEGABYTE)
    content = format_xml(POST_ROWS) + " " * 8 * limits.MEGABYTE
    archive_path = write_archive(tmp_path / "a.7z", {"Posts.xml": content})
    gzip_path = write_file(tmp_path / "a.gz", gzip.compress(content.encode()))
    for path in (archive_path, gzip_path):
        with pytest.raises(InputError, match="limit of 200 times its size"):
            forum.import_(path)


def test_url_is_downloaded_and_its_query_is_not_shown(
    forum, tmp_path, dump_directory, tables, server_url
):
    write_archive(tmp_path / f"{BEER_SITE}.7z", tables)
    stages = []
    url = f"{server_url}/{BEER_SITE}.7z?key=secret"

    forum.import_(url, progress=lambda stage, *_: stages.append(stage))

    assert export_threads(forum) == import_and_export(dump_directory)
    stage_verbs = {stage.split()[0] for stage in stages}
    assert stage_verbs == {"Downloading", "Unpacking", "Reading", "Saving"}
    assert "secret" not in "".join(stages)


def test_download_follows_redirect(forum, tmp_path, server_url):
    write_file(tmp_path / "Posts.xml", format_xml([build_question_row(20)]))
    assert forum.import_(f"{server_url}/moved").questions == 1


@pytest.mark.parametrize(
    ("url_path", "expected_message"),
    [("missing.7z", "404"), ("short", "download failed"), ("", "web page")],
)
def test_failed_download_reports_cause(forum, server_url, url_path, expected_message):
    with pytest.raises(InputError, match=expected_message):
        forum.import_(f"{server_url}/{url_path}")
    assert not forum.path.exists()


def test_missing_source_aborts_whole_import(forum, tmp_path):
    users_path = write_file(tmp_path / "Users.xml", format_xml(USER_ROWS, "users"))
    with pytest.raises(InputError, match=r"missing\.7z: there is no such file"):
        forum.import_(users_path, tmp_path / "missing.7z")
    assert not forum.path.exists()
