"""No event after a question's cutoff is visible to a ranker, or changes its ranking."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import synthetic_forum
from tests.support.random_forum import generate_random_forum, truncate_records
from tests.support.suggestions import get_member_ids
from threadwise import Answer, Thread, Vote
from threadwise.routing.case import Case
from threadwise.routing.history import History
from threadwise.routing.index.builder import TextField
from threadwise.routing.index.forum_index import NO_ANSWER_ROW, ForumIndex
from threadwise.routing.index.label_availability import compute_accepted_time, compute_delayed_score
from threadwise.routing.index.tables import LabelledAnswerTable
from threadwise.routing.ranker import BASELINES
from threadwise.store import Store, mutations
from threadwise.text.tokenization import hash_term
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A case on day 12, between two answers of a thread. A later thread has a new member."""
    start = synthetic_forum.START_TIME
    old_answer = Answer(
        id="old", author="ann", created=start + HOUR_SECONDS, score=3, accepted=True
    )
    unlabelled_answer = Answer(
        id="unlabelled",
        author="ann",
        created=start + 11 * DAY_SECONDS,
        score=9,
        accepted=True,
        accepted_at=start + 13 * DAY_SECONDS,
    )
    late_answer = Answer(id="late", author="ann", created=start + 14 * DAY_SECONDS)
    own_answer = Answer(id="own", author="bob", created=start + 13 * DAY_SECONDS, accepted=True)
    answers_by_day = {0: [old_answer], 10: [unlabelled_answer, late_answer], 12: [own_answer]}
    threads = [
        Thread(
            id=f"q{day}",
            title="bread",
            tags=["bread"],
            author="cy",
            created=start + day * DAY_SECONDS,
            answers=answers,
        )
        for day, answers in answers_by_day.items()
    ]
    with synthetic_forum.create_forum(tmp_path_factory.mktemp("forum"), threads) as forum:
        yield Case(forum.indexes.get_current("none"), forum.posts.get_thread("q12"))


def test_case_tables_end_at_the_cutoff(case):
    view = case.history
    assert view.get_thread_ids() == ["q0", "q10"]
    assert view.get_answer_ids() == ["old", "unlabelled"]
    for table in view.threads, view.answers, view.temporal_features:
        assert {len(column) for column in table.get_columns().values()} == {2}
    for read_rows in (
        view.get_thread_ids,
        view.get_answer_ids,
        view.get_outcomes,
        view.get_accepted_flags,
        view.get_solved_flags,
        view.get_embeddings,
        view.read_threads,
        case.compute_similarities,
    ):
        with pytest.raises(IndexError):
            read_rows(np.array([2]))


def test_case_postings_end_at_the_cutoff(case):
    view = case.history
    postings_and_terms = [
        (view.answers_by_member, view.get_member_index("ann")),
        (view.threads_by_asker, view.get_member_index("cy")),
        (view.get_postings(TextField.TAGS), hash_term("bread")),
    ]
    for postings, key in postings_and_terms:
        assert postings.find_rows(key, before_row=99).tolist() == [0, 1]
        assert postings.count_rows(np.array([key]), before_row=99).tolist() == [2]
        assert postings.find_newest_rows(np.array([key]), 99, before_row=99).tolist() == [0, 1]
        assert postings.list_entries()[1].tolist() == [0, 1]
    assert view.first_answer_rows[view.get_member_index("bob")] == NO_ANSWER_ROW


def test_case_masks_outcomes_that_became_known_after_the_cutoff(case):
    view = case.history
    outcomes = view.get_outcomes()
    assert (
        outcomes.is_accepted.tolist() == view.get_accepted_flags([0, 1]).tolist() == [True, False]
    )
    assert outcomes.is_solved.tolist() == view.get_solved_flags([0, 1]).tolist() == [True, False]
    assert outcomes.score.tolist() == [3, 0]
    (thread,) = view.read_threads([1], with_answers=True)
    (answer,) = thread.answers
    assert (answer.id, answer.accepted, answer.accepted_at, answer.score) == (
        "unlabelled",
        None,
        None,
        None,
    )
    assert case.thread.answers == []


def test_case_has_no_public_path_to_the_store_or_the_whole_index(case):
    for owner in case, case.history:
        for name in dir(owner):
            if not name.startswith("_"):
                value = getattr(owner, name)
                assert not isinstance(value, Store | History | ForumIndex | LabelledAnswerTable), (
                    name
                )


@pytest.mark.slow
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10_000),
    thread_count=st.integers(1, 120),
    question_index=st.integers(0, 119),
)
def test_later_events_do_not_change_a_ranking(tmp_path_factory, seed, thread_count, question_index):
    threads, votes = generate_random_forum(random.Random(seed), thread_count)
    question = threads[question_index % thread_count]
    past_records = truncate_records(threads, votes, question.created)
    with (
        synthetic_forum.create_forum(
            tmp_path_factory.mktemp("truncated"), past_records
        ) as truncated_forum,
        synthetic_forum.create_forum(
            tmp_path_factory.mktemp("full"), [*reversed(threads), *votes]
        ) as full_forum,
    ):
        full_forum.encoders._encoders_by_name = (
            truncated_forum.encoders._encoders_by_name
        )  # Loads the encoder once.
        for ranker_name in ["default", *BASELINES]:
            expected = truncated_forum.routing.route_thread(
                question, top=200, ranker_name=ranker_name
            ).experts
            actual = full_forum.routing.route_thread(
                question, top=200, ranker_name=ranker_name
            ).experts
            for actual_expert, expected_expert in zip(actual, expected, strict=True):
                probability = pytest.approx(expected_expert.probability, rel=1e-6)
                assert actual_expert == replace(expected_expert, probability=probability)


def test_training_uses_nothing_after_its_cutoff(tmp_path):
    threads, votes = generate_random_forum(random.Random(3), 200)
    cutoff_time = synthetic_forum.START_TIME + 40 * DAY_SECONDS

    def train_model(directory_name, records):
        with synthetic_forum.create_forum(tmp_path / directory_name, records) as forum:
            forum.train(until=cutoff_time, encoder="none")
            return forum.models.get_current()

    expected = train_model("truncated", truncate_records(threads, votes, cutoff_time))
    actual = train_model("full", [*threads, *votes])
    assert actual.metadata | {"seconds": 0} == expected.metadata | {"seconds": 0}
    assert actual.calibration == expected.calibration
    actual_parameters = actual.ranker.scorer.get_parameters()
    for name, expected_weights in expected.ranker.scorer.get_parameters().items():
        assert np.array_equal(actual_parameters[name], expected_weights)


@pytest.mark.parametrize("query_time", [None, synthetic_forum.START_TIME + 500 * DAY_SECONDS])
def test_own_answers_of_a_thread_are_excluded_from_its_history(lexical_forum, query_time):
    created = synthetic_forum.START_TIME + 200 * DAY_SECONDS
    answer = Answer(id="x", author="solver", created=created + 1)
    thread = Thread(id="own", title="rudder", created=created, answers=[answer])
    mutations.save_records(lexical_forum.directory.store, [thread])
    assert "solver" in get_member_ids(lexical_forum.route("rudder", top=9))
    suggestions = lexical_forum.routing.route_thread(replace(thread, created=query_time), top=9)
    assert "solver" not in get_member_ids(suggestions)


def test_labels_are_known_the_day_after_their_vote_or_after_the_label_delay():
    answer = Answer(created=10 * DAY_SECONDS + HOUR_SECONDS, accepted=True, score=40)
    votes = [
        Vote(id="", post="", kind=kind, created=day * DAY_SECONDS)
        for kind, day in [("accept", 10), ("up", 11), ("up", 30)]
    ]
    assert compute_accepted_time(answer, votes) == 11 * DAY_SECONDS
    assert compute_accepted_time(answer, []) == 17 * DAY_SECONDS + HOUR_SECONDS
    assert (
        compute_accepted_time(replace(answer, accepted_at=12.5 * DAY_SECONDS), [])
        == 12.5 * DAY_SECONDS
    )
    assert compute_delayed_score(answer, votes) == 1
    assert compute_delayed_score(answer, []) == 40
