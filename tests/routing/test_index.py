"""An incrementally updated index equals a rebuilt one, and appending to it copies nothing."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import synthetic_forum
from tests.support.random_forum import MEMBER_IDS, generate_random_forum
from threadwise import Answer, Thread
from threadwise.routing.case import Case
from threadwise.routing.history import History
from threadwise.routing.index.builder import TextField
from threadwise.routing.snapshot import restore_history, save_history
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS

TABLE_NAMES = ("threads", "answers", "temporal_features")
MUTATIONS = ["ask", "answer", "answer", "backdate", "accept", "vote", "edit", "remove"]


def dump_index(history):
    """Return the content of the index, with ids for the indices that depend on import order."""
    member_ids = np.array([*history.member_ids, None])
    content = {"threads": history.get_thread_ids(), "answers": history.get_answer_ids()}
    for table_name in TABLE_NAMES:
        for name, column in getattr(history.index, table_name).get_columns().items():
            if name in ("member", "asker"):
                content[table_name, name] = member_ids[column].tolist()
            elif name not in ("id_span", "embedding_row"):
                content[table_name, name] = column.tolist()
    for text_field in TextField:
        postings = history.index.answers_by_term[text_field]
        keys = postings.merge_keys()
        content[text_field] = keys.tolist(), postings.get_rows_at(np.arange(len(keys))).tolist()
    for member, member_id in enumerate(history.member_ids):
        answer_rows = history.answers_by_member.find_rows(member).tolist()
        thread_rows = history.threads_by_asker.find_rows(member).tolist()
        if answer_rows or thread_rows:
            first_answer_row = history.index.first_answer_rows[member]
            content["member", member_id] = answer_rows, thread_rows, first_answer_row
    return content


def rebuild_history(forum, encoder=None):
    return History.create_empty(forum.directory.store, encoder).apply_changes(
        forum.directory.embedding_cache
    )


def list_postings(index):
    return [*index.answers_by_term.values(), index.answers_by_member, index.threads_by_asker]


def apply_random_mutation(forum, rng, threads, votes, timestamp):
    thread = rng.choice(threads)
    answer = Answer(
        id=f"a{timestamp}", author=rng.choice(MEMBER_IDS), created=timestamp, body="try some yeast"
    )
    match rng.choice(MUTATIONS):
        case "ask":
            topic = rng.choice(list(synthetic_forum.VOCABULARY_BY_EXPERT))
            thread = synthetic_forum.generate_question(
                topic, rng, id=f"q{timestamp}", created=timestamp
            )
            threads.append(thread)
        case "answer":
            thread.answers.append(answer)
        case "backdate":
            thread.answers.append(
                replace(answer, created=thread.created + rng.choice([0, 1, DAY_SECONDS]))
            )
        case "accept":
            thread.answers = [
                replace(existing_answer, accepted=position == 0)
                for position, existing_answer in enumerate(thread.answers)
            ]
        case "edit":
            thread = replace(thread, title="reworded", tags=["new"], author=rng.choice(MEMBER_IDS))
        case "vote":
            mutations.save_records(forum.directory.store, rng.sample(votes, 9))
            return
        case "remove":
            mutations.remove_thread(forum.directory.store, thread.id)
            return
    mutations.save_records(forum.directory.store, [thread])


@pytest.mark.slow
@settings(max_examples=12)
@given(seed=st.integers(0, 10_000))
def test_incremental_update_equals_rebuild_and_preserves_earlier_revisions(tmp_path_factory, seed):
    rng = random.Random(seed)
    threads, votes = generate_random_forum(rng, 30)
    revisions = []
    with synthetic_forum.create_forum(tmp_path_factory.mktemp("forum"), threads) as forum:
        history = rebuild_history(forum)
        for day in range(70, 94):
            if rng.random() < 0.2:
                save_history(
                    history.apply_changes(forum.directory.embedding_cache),
                    forum.directory.cache_directory,
                )
                history = restore_history(
                    History.create_empty(forum.directory.store, None),
                    forum.directory.cache_directory,
                )
                assert history.revision
            apply_random_mutation(
                forum, rng, threads, votes, synthetic_forum.START_TIME + day * DAY_SECONDS
            )
            if rng.random() < 0.7:
                history = history.apply_changes(forum.directory.embedding_cache)
                revisions.append((history, dump_index(rebuild_history(forum))))
    for history, expected in revisions:
        assert dump_index(history) == expected


def test_appending_an_answer_to_a_restored_snapshot_copies_no_array(forum):
    before = forum.indexes.get_current()
    thread = forum.posts.get_thread(before.get_thread_ids()[0])
    answer = Answer(
        id="new", author="newcomer", created=before.latest_post_time + 1, body="Knead it."
    )
    thread.answers.append(answer)
    mutations.save_records(forum.directory.store, [thread])
    after = forum.indexes.get_current()

    assert after.get_answer_ids() == [*before.get_answer_ids(), "new"]
    assert after.index.embeddings is before.index.embeddings
    for table_name in TABLE_NAMES:
        old_columns = getattr(before.index, table_name).get_columns()
        for name, column in getattr(after.index, table_name).get_columns().items():
            assert np.shares_memory(column, old_columns[name]), name
    for old, new in zip(list_postings(before.index), list_postings(after.index), strict=True):
        assert new.main_keys is old.main_keys


def test_snapshot_has_no_id_of_a_deleted_post_or_its_author(lexical_forum):
    thread = Thread(
        id="retracted", title="Oops", author="zebedee", created=synthetic_forum.START_TIME
    )
    mutations.save_records(lexical_forum.directory.store, [thread])
    lexical_forum.indexes.get_current()
    mutations.remove_thread(lexical_forum.directory.store, "retracted")
    save_history(lexical_forum.indexes.get_current(), lexical_forum.directory.cache_directory)
    (path,) = lexical_forum.directory.cache_directory.glob("history-*")
    assert b"retracted" not in path.read_bytes()
    assert b"zebedee" not in path.read_bytes()


def test_embeddings_match_their_threads_after_edits_and_compaction(forum):
    question = Thread(title="telescope eyepiece")
    threads = synthetic_forum.generate_threads()
    forum.indexes.get_current()
    for version, edited_threads in enumerate([threads[:40:5], threads[::2], threads, threads[:3]]):
        edits = [
            replace(thread, title=f"telescope {version} {thread.id[-1]}")
            for thread in edited_threads
        ]
        mutations.save_records(forum.directory.store, edits)
        history = forum.indexes.get_current()
        expected = Case(
            rebuild_history(forum, forum.encoders.load_encoder()), question
        ).recent_similarities
        assert np.array_equal(Case(history, question).recent_similarities, expected)
        assert len(history.index.embeddings) <= 2 * len(threads)


def test_answers_before_the_recent_window_are_retrieved_and_cited(forum, monkeypatch):
    question = Thread(title="telescope eyepiece", tags=["astronomy"])
    history = forum.indexes.get_current()
    rows = np.arange(history.answer_count)
    exact_similarities = Case(history, question).compute_similarities(rows)
    expected = forum.routing.route_thread(question).experts[0]

    monkeypatch.setattr("threadwise.routing.case.RECENT_ANSWER_COUNT", 2)
    similarities = Case(history, question).compute_similarities(rows[::7])
    assert np.array_equal(similarities, exact_similarities[::7])
    actual = forum.routing.route_thread(question).experts[0]
    assert (actual.user, actual.reasons) == (expected.user, expected.reasons)
