"""UserEmb (Ghasemi et al., 2021): answer retrieval, fused with node2vec proximity to the asker."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from threadwise.rankers.published.base import (
    BaselineSettings,
    PublishedRanker,
    normalize_vectors,
    select_best_scorer,
)
from threadwise.rankers.published.random_walks import Graph
from threadwise.rankers.published.skipgram import SkipGramTrainer
from threadwise.rankers.published.vocabulary import (
    UNKNOWN_ROW,
    HashedVocabulary,
    build_question_text,
    tokenize_texts,
)
from threadwise.records import Thread
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.history_view import HistoryView
from threadwise.routing.index import MISSING_MEMBER
from threadwise.routing.ranker import TrainingContext

WALKS_PER_MEMBER = 5
WALK_LENGTH = 20
NODE_EPOCH_COUNT = 1
# This many of the top members by text score replace an asker who is not in the graph.
PROXY_MEMBER_COUNT = 10
# Validation selects one value from each.
RETRIEVED_ANSWER_COUNTS = (100, 1000)
GRAPH_WEIGHTS = (0.0, 0.25, 1.0)
MIN_GRAPH_WEIGHT = 1e-3  # Breaks ties among members without a retrieved answer.
STD_EPSILON = 1e-9


class FusionConfig(NamedTuple):
    """How text and graph scores are combined."""

    retrieved_count: int  # The number of similar answers that contribute to the text score.
    graph_weight: float  # Relative to the text score.


class UserEmb(PublishedRanker[BaselineSettings]):
    """Adds the z-scores of a text score and of a graph score. Its cached posts are answers.

    Stored arrays:
        words: The token embeddings, with shape (vocabulary, dimension).
        members: The digests of the `HashedVocabulary` of graph nodes.
        nodes: The unit-length node embeddings, with shape (members, dimension).
        choice: The fields of `FusionConfig`.
    """

    settings_class = BaselineSettings

    def fit_arrays(self, training: TrainingContext, threads: Sequence[Thread]) -> dict[str, Any]:
        token_embeddings = self._train_token_embeddings(training, threads)
        member_vocabulary, node_embeddings = self._train_node_embeddings(training)
        self.arrays = {
            "words": token_embeddings,
            "members": member_vocabulary.digests,
            "nodes": node_embeddings,
        }
        self.update_embeddings(training.history)
        configs = map(FusionConfig._make, product(RETRIEVED_ANSWER_COUNTS, GRAPH_WEIGHTS))
        scorers = {config: partial(self._compute_fused_scores, config=config) for config in configs}
        best_config, mrr = select_best_scorer(training, scorers)
        self.arrays["choice"] = np.array(best_config)
        return {
            "retrieved": best_config.retrieved_count,
            "graph_weight": best_config.graph_weight,
            "validation_mrr": [mrr],
        }

    def get_post_hashes(self, history: HistoryView) -> Indices:
        return history.answers.content_hash

    def encode_posts(self, history: HistoryView, rows: Indices) -> Floats:
        return self._embed_texts(_read_answer_texts(history, rows))

    def compute_scores(self, case: Case, members: Indices) -> Floats:
        retrieved_count, graph_weight = self.arrays["choice"].tolist()
        config = FusionConfig(int(retrieved_count), graph_weight)
        return self._compute_fused_scores(case, members, config)

    def _compute_fused_scores(self, case: Case, members: Indices, config: FusionConfig) -> Floats:
        text_scores = self._compute_text_scores(case, config.retrieved_count)
        graph_scores = self._compute_graph_scores(case, text_scores)
        text_z_scores = _standardize_scores(text_scores, case)[members]
        graph_z_scores = _standardize_scores(graph_scores, case)[members]
        return text_z_scores + max(config.graph_weight, MIN_GRAPH_WEIGHT) * graph_z_scores

    def _compute_text_scores(self, case: Case, retrieved_count: int) -> Floats:
        """Sum the positive similarities of the `retrieved_count` nearest answers by member."""
        retrieved_count = min(retrieved_count, case.answer_count)
        query = self._embed_texts([build_question_text(case.thread)])[0]
        similarities = self.post_embeddings[: case.answer_count] @ query
        threshold = max(np.partition(similarities, -retrieved_count)[-retrieved_count], 0)
        return case.by_member(similarities * (similarities >= threshold))

    def _compute_graph_scores(self, case: Case, text_scores: Floats) -> Floats:
        """Return each member's node similarity to the asker, or to the asker's proxies."""
        asker = case.asker_index
        if asker != MISSING_MEMBER and self.member_rows[asker] != UNKNOWN_ROW:
            query_members = np.array([asker])
        else:
            order = np.argsort(-text_scores[case.eligible_members])
            query_members = case.eligible_members[order[:PROXY_MEMBER_COUNT]]
        node_embeddings = self.arrays["nodes"]
        query = node_embeddings[self.member_rows[query_members]].mean(axis=0)
        scores: Floats = (node_embeddings @ query)[self.member_rows]
        return scores

    def _embed_texts(self, texts: Iterable[str]) -> Floats:
        """Return the normalized mean token embedding of each of `texts`."""
        token_embeddings = self.arrays["words"]
        tokenized_texts = tokenize_texts(self.tokenizer, texts)
        sums = [token_embeddings[token_ids].sum(axis=0) for token_ids in tokenized_texts]
        return normalize_vectors(np.array(sums))

    def _train_token_embeddings(
        self, training: TrainingContext, threads: Sequence[Thread]
    ) -> Floats:
        history = training.history
        answer_rows = np.arange(history.answers.created.searchsorted(training.until))
        texts = [*map(build_question_text, threads), *_read_answer_texts(history, answer_rows)]
        sentences = tokenize_texts(self.tokenizer, dict.fromkeys(texts))
        trainer = SkipGramTrainer(sentences, self.tokenizer.get_vocab_size(), training.seed)
        return _train_centered_embeddings(trainer, self.settings.width, self.settings.epochs)

    def _train_node_embeddings(self, training: TrainingContext) -> tuple[HashedVocabulary, Floats]:
        member_ids = training.history.member_ids
        endpoint_ids = [member_ids[member] for edge in _iterate_edges(training) for member in edge]
        vocabulary = HashedVocabulary.from_names(endpoint_ids, min_frequency=1)
        walks = []
        if endpoint_ids:
            graph = Graph(vocabulary.find_rows(endpoint_ids).reshape(-1, 2))
            start_nodes = np.tile(np.arange(UNKNOWN_ROW + 1, len(vocabulary)), WALKS_PER_MEMBER)
            rng = np.random.default_rng(training.seed)
            walks = graph.sample_walks(start_nodes, WALK_LENGTH, rng).tolist()
        trainer = SkipGramTrainer(walks, len(vocabulary), training.seed)
        embeddings = _train_centered_embeddings(trainer, self.settings.width, NODE_EPOCH_COUNT)
        return vocabulary, normalize_vectors(embeddings)


def _train_centered_embeddings(
    trainer: SkipGramTrainer, dimension: int, epoch_count: int
) -> Floats:
    """Train embeddings and subtract their frequency-weighted mean. Unseen tokens get zeros.

    Without centering, the embeddings of all texts would point in nearly the same direction.
    """
    embeddings = trainer.train_token_embeddings(dimension, epoch_count)
    is_seen = trainer.token_counts > 0
    if is_seen.any():
        embeddings -= np.average(embeddings, axis=0, weights=trainer.token_counts)
    embeddings[~is_seen] = 0
    return embeddings


def _read_answer_texts(history: HistoryView, answer_rows: Indices) -> list[str]:
    """Return the body of each answer, or the text of its question if it has none."""
    threads = history.read_threads(history.answers.thread_row[answer_rows], with_answers=True)
    texts = []
    for thread, answer_id in zip(threads, history.get_answer_ids(answer_rows), strict=True):
        body = next((answer.body for answer in thread.answers if answer.id == answer_id), "")
        texts.append(body or build_question_text(thread))
    return texts


def _iterate_edges(training: TrainingContext) -> Iterator[tuple[int, int]]:
    """Yield each asker-answerer pair, or each pair of answerers where the asker is unknown."""
    for target in training.targets:
        asker = training.history.threads.asker[target.thread_row]
        if asker == MISSING_MEMBER:
            yield from combinations(target.answerers, 2)
        else:
            yield from product([asker], target.answerers)


def _standardize_scores(scores: Floats, case: Case) -> Floats:
    """Convert `scores`, indexed by member, to z-scores among the eligible members."""
    eligible_scores = scores[case.eligible_members]
    z_scores: Floats = (scores - eligible_scores.mean()) / (eligible_scores.std() + STD_EPSILON)
    return z_scores
