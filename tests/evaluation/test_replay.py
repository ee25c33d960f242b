"""Splits and evaluation protocols, on the synthetic forum."""

import pytest

from tests.support import synthetic_forum
from tests.support.synthetic_forum import create_forum, write_threads
from threadwise import Thread
from threadwise.errors import InputError
from threadwise.evaluation import splits
from threadwise.timestamps import DAY_SECONDS


def test_split_by_time_excludes_self_solved_and_anonymously_solved_questions(tmp_path):
    threads = synthetic_forum.generate_threads(102)
    threads[5].answers[0].author = threads[5].author
    threads[6].answers[0].author = None
    with create_forum(tmp_path, threads) as forum:
        history = forum.indexes.get_current("none")
        split = splits.split_by_time(history)
    thread_ids = history.get_thread_ids()
    test_ids = [thread_ids[target.thread_row] for target in split.test]
    validation_ids = [thread_ids[target.thread_row] for target in split.training.validation_targets]
    assert test_ids == [f"q{day}" for day in range(92, 102)]
    assert split.training.until == synthetic_forum.START_TIME + 82 * DAY_SECONDS
    # The acceptances of q85 to q91 are not yet available when the test period begins.
    assert validation_ids == ["q82", "q83", "q84"]


def test_target_without_earlier_answer_is_unreachable(tmp_path):
    threads = synthetic_forum.generate_threads(100)
    for thread in threads[90:]:
        accepted_answer = thread.answers[0]
        accepted_answer.author = "newcomer"
        thread.answers = [accepted_answer]
    with create_forum(tmp_path, threads) as forum:
        replay_report = forum.evaluate(encoder="none")
        frozen_report = forum.evaluate(encoder="none", protocol="frozen", candidates=0)
        sampled_report = forum.evaluate(encoder="none", protocol="frozen", candidates=4)
    assert replay_report.unreachable_fraction == 0.1  # Only the newcomer's first question.
    assert frozen_report.unreachable_fraction == 1
    assert sampled_report.runs["default"].ranks == [4] * 10


def test_report_discloses_proxy_labels_on_forum_without_accepted_answers(tmp_path):
    with create_forum(tmp_path, synthetic_forum.generate_threads(accepted=False)) as forum:
        report = forum.evaluate(encoder="none")
    assert "stands in" in report.description
    assert report.runs["default"].mrr > 0.9


def test_report_describes_candidate_lists_and_excluded_threads_of_test_file(tmp_path):
    test_threads = [
        Thread(id=thread_id, title="x", candidates=list(synthetic_forum.VOCABULARY_BY_EXPERT))
        for thread_id in ("q98", "q99", "unknown")
    ]
    test_path = write_threads(tmp_path / "test.jsonl", test_threads)
    with create_forum(tmp_path / "forum", synthetic_forum.generate_threads(100)) as forum:
        report = forum.evaluate(encoder="none", test=test_path, candidates=2)
    assert "lists of up to 4 candidates" in report.description
    assert len(report.test_targets) == 2
    assert report.excluded_thread_count == 1


def test_evaluating_saved_model_requires_trained_model(tmp_path):
    with (
        create_forum(tmp_path, synthetic_forum.generate_threads(100)) as forum,
        pytest.raises(InputError, match="no saved default model"),
    ):
        forum.evaluate(encoder="none", saved=True)
