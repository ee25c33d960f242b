"""The batches, losses, random walks, vocabulary and cache that the baselines share."""

import math

import numpy as np
import pytest
import torch

from threadwise.rankers.published.embedding_cache import PostEmbeddingCache
from threadwise.rankers.published.inputs import HISTORY_LENGTH, build_member_batch
from threadwise.rankers.published.losses import RankingBatch, make_hinge_loss
from threadwise.rankers.published.random_walks import Graph
from threadwise.rankers.published.sampling import build_time_windows
from threadwise.rankers.published.vocabulary import UNKNOWN_ROW, HashedVocabulary
from threadwise.routing.targets import build_targets

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def time_windows(long_tail_history):
    return build_time_windows(long_tail_history, build_targets(long_tail_history), window_size=16)


def test_histories_exclude_questions_of_their_batch(long_tail_history, time_windows):
    history = long_tail_history
    thread_embeddings = torch.arange(len(history.threads))[:, None]  # Each is its own row.
    assert len(time_windows) == 9
    for window in time_windows:
        batch = window.sample_batch(8, np.random.default_rng(0))
        member_batch = build_member_batch(
            history, batch.answer_count, batch.members, batch.members, thread_embeddings
        )
        assert member_batch.history_embeddings.max() < batch.thread_rows.min()
        target_members = [target.target_member for target in window.targets]
        assert batch.members[batch.positive_indices].tolist() == target_members
        for member, embeddings, mask in zip(
            batch.members, member_batch.history_embeddings, member_batch.history_mask, strict=True
        ):
            answer_rows = history.answers_by_member.find_rows(member, batch.answer_count)
            expected_rows = history.answers.thread_row[answer_rows][::-1][:HISTORY_LENGTH]
            assert embeddings[mask, 0].tolist() == expected_rows.tolist()


def test_negative_weights_sum_to_member_count_in_expectation(time_windows):
    rng = np.random.default_rng(0)
    batches = [time_windows[-1].sample_batch(10, rng) for _ in range(300)]
    assert np.mean([len(batch.members) for batch in batches]) < 20
    weight_sums = [batch.negative_weights[0].sum() for batch in batches]
    assert np.mean(weight_sums) == pytest.approx(104, rel=0.06)


def test_losses_and_reciprocal_ranks_apply_negative_weights():
    # The target member scores 1, another answerer scores 2, and three other members score 0.
    batch = RankingBatch(
        scores=torch.tensor([[1.0, 2, 0]]),
        positive_indices=torch.tensor([0]),
        is_answerer=torch.tensor([[True, True, False]]),
        negative_weights=torch.tensor([[0.0, 1, 3]]),
    )
    assert batch.compute_cross_entropy() == pytest.approx(math.log(math.e + math.e**2 + 3) - 1)
    assert batch.compute_cross_entropy(8) == pytest.approx(math.log(math.e + 2 * math.e**2 + 6) - 1)
    assert batch.compute_pairwise_loss(make_hinge_loss(1)) == 2 / 4
    assert batch.compute_best_answerer_loss(make_hinge_loss(1)) == 2
    assert batch.compute_answerer_loss(make_hinge_loss(3)) == 1.5
    assert batch.estimate_reciprocal_ranks(None) == 1 / 2
    assert batch.estimate_reciprocal_ranks(2) == pytest.approx(3 / 4 + 1 / 4 / 2)


def test_empty_history_slots_count_in_attention_and_mean(long_tail_history):
    history = long_tail_history
    members = np.array([history.get_member_index("guest0")])
    thread_embeddings = torch.ones(len(history.threads), 1)
    batch = build_member_batch(history, len(history.answers), members, members, thread_embeddings)
    expected = pytest.approx(1 / HISTORY_LENGTH)
    assert batch.compute_attention_weights(torch.zeros(1, 1, 1)).item() == expected
    assert batch.average_histories().item() == expected


def test_random_walks_follow_edges_in_proportion_to_multiplicity():
    graph = Graph(np.array([(0, 1), (0, 1), (0, 1), (5, 0)]))
    walks = graph.sample_walks(np.zeros(2000, int), 3, np.random.default_rng(0))
    assert set(map(tuple, walks.tolist())) == {(0, 1, 0), (0, 5, 0)}
    assert np.mean(walks[:, 1] == 1) == pytest.approx(0.75, abs=0.03)


def test_rare_and_unseen_names_map_to_unknown_row():
    vocabulary = HashedVocabulary.from_names(["a", "b", "a", "b", "c", None, None])
    assert sorted(vocabulary.find_rows(["a", "b"])) == [1, 2]
    assert vocabulary.find_rows(["c", "d", None]).tolist() == [UNKNOWN_ROW] * 3


def test_embedding_cache_encodes_only_new_posts_and_appends_in_place():
    cache = PostEmbeddingCache()
    encoded_hashes = []

    def update_cache(*post_hashes):
        hashes = np.array(post_hashes)

        def encode_rows(rows):
            encoded_hashes.extend(hashes[rows].tolist())
            return hashes[rows, None]

        cache.update_rows(hashes, encode_rows)
        assert cache.embeddings[: len(hashes), 0].tolist() == list(post_hashes)

    update_cache(1, 2, 3)
    initial_embeddings = cache.embeddings
    update_cache(1, 2, 3, 4)
    assert np.shares_memory(cache.embeddings, initial_embeddings)
    update_cache(1, 2)  # An earlier cutoff.
    update_cache(1, 5, 2, 3, 4)  # An insertion.
    update_cache(1, 5, 3, 4)  # A deletion.
    update_cache(1, 5, 3, 4, 6, 7, 8, 9)  # The buffer grows.
    assert encoded_hashes == list(range(1, 10))
