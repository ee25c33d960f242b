"""The review queue of a whole forum: deduplication, moderator labels and incremental updates."""

import pytest

from tests.support.checking import VISA_QUESTION, WARRANTY_QUESTION, build_answer, build_thread
from threadwise.store import changes, mutations, reviews, search


def test_review_lists_the_answer_with_most_conflicts_in_a_dispute(visa_forum):
    assert visa_forum.review() == [visa_forum.check("a")[1]]


@pytest.mark.parametrize(
    "day_counts", [[30, 90], [30, 90] * 2, [30] * 9 + [90], [30, 90] * 8, range(10, 22)]
)
def test_review_has_one_entry_per_dispute_of_any_size(forum, write_json_lines, day_counts):
    visa_answers = [
        build_answer(f"member{index}", f"A tourist visa is valid for {day_count} days.")
        for index, day_count in enumerate(day_counts)
    ]
    visa_thread = build_thread("a", VISA_QUESTION, *visa_answers)
    warranty_thread = build_thread(
        "c",
        WARRANTY_QUESTION,
        build_answer("eve", "The warranty is valid for 60 days."),
        build_answer("fay", "The warranty is valid for 2 years."),
    )
    forum.import_(write_json_lines(visa_thread, warranty_thread))

    verdicts = forum.review()

    assert sorted(verdict.thread for verdict in verdicts) == ["a", "c"]
    assert forum.review(2) == verdicts


def test_conflicts_with_different_sentences_are_separate_disputes(forum, write_json_lines):
    two_claims = "A tourist visa is valid for 30 days. The application fee is 20 euros."
    thread = build_thread(
        "a",
        VISA_QUESTION,
        build_answer("ann", two_claims),
        build_answer("bob", "A tourist visa is valid for 90 days."),
        build_answer("cat", "The application fee is 50 euros."),
        build_answer("dan", two_claims),
    )
    forum.import_(write_json_lines(thread))
    assert {verdict.author for verdict in forum.review()} == {"bob", "cat"}


@pytest.mark.parametrize("label", ["false", "nonfactual"])
def test_rejecting_the_listed_answer_resolves_the_dispute(visa_forum, label):
    visa_forum.review()
    visa_forum.posts.edit_answer("a", "a-2", label=label)
    assert visa_forum.review() == []


def test_labelling_the_listed_answer_true_lists_a_conflicting_answer(visa_forum):
    visa_forum.review()
    visa_forum.posts.edit_answer("a", "a-2", label="true")
    [verdict] = visa_forum.review()
    assert ("bob", "conflicts") in {(item.author, item.stance) for item in verdict.evidence}


def test_review_processes_only_changed_threads_and_those_they_cite(visa_forum, write_json_lines):
    progress_calls = []

    def record_progress(*arguments):
        progress_calls.append(arguments)  # called once per reviewed thread

    visa_forum.review()
    visa_forum.review(progress=record_progress)
    assert progress_calls == []

    conflicting_answer = build_answer("fay", "The warranty is valid for 2 years.")
    new_thread = build_thread("d", WARRANTY_QUESTION, conflicting_answer, day=9)
    visa_forum.import_(write_json_lines(new_thread))
    listed_ids = {verdict.id for verdict in visa_forum.review(progress=record_progress)}
    assert len(listed_ids & {"c-1", "d-1"}) == 1
    assert len(progress_calls) == 2


def test_purge_erases_removed_text_from_the_index_and_verdicts(visa_forum, write_json_lines):
    answer = build_answer("zed", "A tourist visa is valid for 17 days.")
    visa_forum.import_(write_json_lines(build_thread("z", "Tourist visa zqxjkv validity", answer)))
    passages = [item.passage for verdict in visa_forum.review() for item in verdict.evidence]
    assert any("17 days" in passage for passage in passages)

    mutations.remove_thread(visa_forum.directory.store, "z")
    search.rebuild_search_index(visa_forum.directory.store)
    visa_forum.directory.store.connection.execute("VACUUM")
    visa_forum.close()

    database_bytes = visa_forum.directory.store.path.read_bytes()
    assert b"qxjkv" not in database_bytes
    assert b"17 days" not in database_bytes
    assert visa_forum.review(1)[0].id == "a-2"


def test_review_is_not_saved_if_a_related_thread_was_removed_concurrently(visa_forum):
    store = visa_forum.directory.store
    start_revision = changes.get_revision(store)
    stale_review = reviews.ThreadReview("a", ["b"], [("a-2", 1.0, b"quotes thread b")])

    mutations.remove_thread(store, "b")
    reviews.save_reviews(store, [stale_review], start_revision)

    assert list(reviews.iterate_flagged_verdicts(store)) == []
    assert reviews.list_unreviewed_ids(store) == ["a"]


def test_check_command_prints_summary_and_attribution_without_the_label(visa_forum, run_command):
    output = run_command("check", "--top", "1")
    assert "Needs review" in output
    assert "dan, 2020-01-05, https://forum.example/t/b" in output
    assert "false" not in output
