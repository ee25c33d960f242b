"""Evidence retrieval and verdicts for the answers of one thread."""

import json
import math

import pytest

from tests.support.checking import VISA_QUESTION, WARRANTY_QUESTION
from threadwise import Answer, Member, Thread, ThreadwiseError
from threadwise.store import mutations, posts, reviews, search


def check_answers(forum, *answers, title=VISA_QUESTION):
    """Return the verdicts on `answers` in a thread that is not stored."""
    return forum.check(Thread(title=title, answers=list(answers)))


def get_stances_by_author(verdict):
    return {evidence.author: evidence.stance for evidence in verdict.evidence}


def test_minority_answer_is_labelled_false_with_attributed_evidence(visa_forum):
    mutations.save_records(visa_forum.directory.store, [Member(id="dan", name="Dan D")])

    majority, minority, _, thanks = visa_forum.check("a")

    assert (minority.label, minority.finding) == ("false", "conflict")
    assert get_stances_by_author(minority) == dict.fromkeys(["ann", "cat", "dan"], "conflicts")
    assert len(minority.evidence) == 3
    [related_evidence] = (evidence for evidence in minority.evidence if evidence.thread == "b")
    assert related_evidence.passage == "Tourist visas are valid for 30 days."
    assert related_evidence.name == "Dan D"
    assert related_evidence.date == "2020-01-05T09:01:00Z"
    assert related_evidence.url == "https://forum.example/t/b"
    assert "false" not in minority.summary
    assert majority.label == "true"
    assert majority.probabilities["false"] < minority.probabilities["false"] < 0.75
    assert (thanks.label, thanks.finding, thanks.evidence) == ("nonfactual", "no_claim", [])


def test_claim_without_evidence_is_labelled_true(visa_forum):
    [verdict] = visa_forum.check("c")
    assert (verdict.label, verdict.finding, verdict.evidence) == ("true", "nothing_found", [])
    assert verdict.probabilities["false"] < verdict.probabilities["true"] < 0.75


def test_stored_version_of_an_answer_is_not_evidence(visa_forum):
    anonymous_copy = Thread(
        title=WARRANTY_QUESTION, answers=[Answer(body="The warranty is valid for 60 days.")]
    )
    edited_thread = visa_forum.posts.get_thread("c")
    edited_thread.answers[0].body = "The warranty is valid for 10 days."
    edited_thread.answers[0].author = None

    for thread in (visa_forum.posts.get_thread("c"), anonymous_copy, edited_thread):
        assert visa_forum.check(thread)[0].evidence == []


def test_evidence_is_deduplicated_by_author_and_excludes_the_same_author(forum):
    ann_answer = Answer(author="ann", body="A tourist visa is valid for 30 days.")
    bob_answers = [
        Answer(author="bob", body="The tourist visa is valid for 90 days.") for _ in range(3)
    ]

    ann_verdict, bob_verdict, *_ = check_answers(forum, ann_answer, *bob_answers)

    assert [evidence.author for evidence in ann_verdict.evidence] == ["bob"]
    assert get_stances_by_author(bob_verdict) == {"ann": "conflicts"}
    assert not forum.path.exists()


@pytest.mark.parametrize("endorsement", [{"accepted": True}, {"score": 5}])
def test_acceptance_or_higher_score_breaks_a_tie(forum, endorsement):
    endorsed, other = check_answers(
        forum,
        Answer(author="ann", body="A tourist visa is valid for 30 days.", **endorsement),
        Answer(author="bob", body="A tourist visa is valid for 90 days."),
    )
    assert (endorsed.finding, endorsed.label) == ("conflict", "true")
    assert (other.finding, other.label) == ("conflict", "false")


def test_yes_answer_conflicts_with_no_answer(forum):
    verdict, _ = check_answers(
        forum,
        Answer(author="ann", body="Yes, it opens at ten every day of the week."),
        Answer(author="bob", body="No, it is closed on Mondays."),
        title="Is the museum open on Mondays?",
    )
    assert verdict.evidence[0].reason == "answers no"


def test_correction_conflicts_with_the_preceding_answer(forum):
    verdict, _ = check_answers(
        forum,
        Answer(author="ann", body="The museum is open every day."),
        Answer(author="bob", body="That's not true."),
        title="Is the museum open on Mondays?",
    )
    assert verdict.evidence[0].reason == "replies that it is mistaken"


def test_posts_after_the_cutoff_are_not_evidence(visa_forum):
    implicit_cutoff_verdicts = visa_forum.check(visa_forum.posts.get_thread("a"))
    explicit_cutoff_verdicts = visa_forum.check("a", as_of="2020-01-03")
    for verdicts in (implicit_cutoff_verdicts, explicit_cutoff_verdicts):
        assert get_stances_by_author(verdicts[1]) == {"ann": "conflicts", "cat": "conflicts"}


def test_labels_do_not_affect_verdicts(visa_forum):
    expected_verdicts = visa_forum.check("a")
    thread = visa_forum.posts.get_thread("a")
    thread.answers[0].label = "false"
    mutations.save_records(visa_forum.directory.store, [thread])
    assert visa_forum.check("a") == expected_verdicts


def test_bot_answers_are_not_evidence(visa_forum):
    assert "dan" in get_stances_by_author(visa_forum.check("a")[1])
    mutations.save_records(visa_forum.directory.store, [Member(id="dan", bot=True)])
    assert "dan" not in get_stances_by_author(visa_forum.check("a")[1])


def test_empty_and_non_english_answers_have_no_label(forum):
    empty, emoticon, french = check_answers(
        forum,
        Answer(author="ann", body=""),
        Answer(author="bob", body=":)"),
        Answer(author="cat", body="Le visa est valable pour une durée de trente jours."),
    )
    assert (empty.label, emoticon.label, french.label) == (None, "nonfactual", None)
    assert "English" in french.summary


def test_excerpt_of_long_answer_is_truncated(forum):
    [verdict] = check_answers(forum, Answer(author="ann", body="It lasts 30 days. " * 10**5))
    assert len(verdict.excerpt) < 400


def test_thread_without_answers_has_no_verdicts(forum):
    assert check_answers(forum) == []


def test_full_text_query_syntax_in_title_is_escaped(visa_forum):
    [verdict] = check_answers(
        visa_forum,
        Answer(author="zed", body="A tourist visa is valid for 7 days."),
        title='How long is a "tourist visa* valid: NEAR( OR',
    )
    assert verdict.finding == "conflict"


def test_search_returns_newest_threads_if_all_keywords_are_frequent(visa_forum, monkeypatch):
    monkeypatch.setattr(search, "MAX_DOCUMENT_FREQUENCY", 0)
    search.update_search_index(visa_forum.directory.store)
    assert search.search_threads(visa_forum.directory.store, ["tourist", "visa"], math.inf, 5) == [
        "b",
        "a",
    ]


def test_search_index_update_releases_the_write_lock_between_batches(visa_forum, monkeypatch):
    in_transaction_at_pause = []

    def record_pause(seconds):
        in_transaction_at_pause.append(visa_forum.directory.store.connection.in_transaction)

    monkeypatch.setattr(search, "MAX_REVISIONS_PER_TRANSACTION", 1)
    monkeypatch.setattr(search.time, "sleep", record_pause)

    search.update_search_index(visa_forum.directory.store)

    assert len(in_transaction_at_pause) > 1
    assert not any(in_transaction_at_pause)
    answered_ids = [
        thread.id for thread in posts.iterate_threads(visa_forum.directory.store) if thread.answers
    ]
    assert sorted(reviews.list_unreviewed_ids(visa_forum.directory.store)) == sorted(answered_ids)


def test_error_for_unknown_thread_includes_its_id(visa_forum):
    with pytest.raises(ThreadwiseError, match="no thread 'z'"):
        visa_forum.check("z")


def test_check_command_prints_one_json_line_per_answer(visa_forum, run_command):
    lines = run_command("check", "a", "--json").splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["true", "false", "true", "nonfactual"]
