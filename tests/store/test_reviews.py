"""Saved reviews become stale when their threads change."""

import pytest

from tests.support.synthetic_forum import build_thread, create_forum
from threadwise import Answer
from threadwise.store import changes, mutations, reviews, search


def build_answered_thread(thread_id, body="Use a torque wrench."):
    return build_thread(thread_id, Answer(author="ada", body=body))


@pytest.mark.parametrize(("changed_id", "stale_count"), [("reviewed", 1), ("evidence", 2)])
def test_stale_verdict_is_hidden_before_index_update(tmp_path, changed_id, stale_count):
    threads = [build_answered_thread(each) for each in ("reviewed", "evidence", "unrelated")]
    with create_forum(tmp_path, threads) as forum:
        store = forum.directory.store
        search.update_search_index(store)
        thread_reviews = [
            reviews.ThreadReview("reviewed", ["evidence"], [("reviewed-ada", 1.0, b"first")]),
            reviews.ThreadReview("evidence", [], []),
            reviews.ThreadReview("unrelated", [], [("unrelated-ada", 0.5, b"second")]),
        ]
        reviews.save_reviews(store, thread_reviews, changes.get_revision(store))
        assert list(reviews.iterate_flagged_verdicts(store)) == [b"first", b"second"]
        assert reviews.count_unreviewed_threads(store) == 0

        mutations.save_records(store, [build_answered_thread(changed_id, body="Edited.")])

        assert list(reviews.iterate_flagged_verdicts(store)) == [b"second"]
        assert reviews.count_unreviewed_threads(store) == stale_count
