"""Importing and exporting real Stack Exchange dumps."""

import pytest

from tests.support.synthetic_dumps import export_threads, import_and_export
from threadwise.errors import InputError
from threadwise.store import changes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("source_name", "question_count", "answer_count"),
    [
        ("beer.stackexchange.com.7z", 1029, 2277),
        ("dba.meta.stackexchange.com.7z", 818, 1470),
        ("datascience.meta-2024-01/Posts.xml", 257, 341),
    ],
)
def test_import_is_idempotent_and_export_round_trips(
    data, forum, tmp_path, source_name, question_count, answer_count
):
    source = data / "stackexchange" / source_name
    result = forum.import_(source)
    assert (result.questions, result.answers) == (question_count, answer_count)

    revision = changes.get_revision(forum.directory.store)
    forum.import_(source)
    assert changes.get_revision(forum.directory.store) == revision

    forum.export(tmp_path / "out.jsonl")
    assert import_and_export(tmp_path / "out.jsonl") == export_threads(forum)


def test_dumps_of_one_site_merge_in_either_order_and_another_site_is_rejected(data, forum):
    old_dump = data / "stackexchange" / "travel-2012-11" / "Posts.csv.gz"
    new_dump = data / "stackexchange" / "travel-2017-08" / "Posts.csv.gz"
    forum.import_(old_dump)
    forum.import_(new_dump)
    assert forum.posts.get_thread("1").body.startswith("My fiancée")
    assert export_threads(forum) == import_and_export(new_dump, old_dump)
    with pytest.raises(InputError, match="different sites"):
        forum.import_(data / "stackexchange" / "datascience.meta-2024-01")
