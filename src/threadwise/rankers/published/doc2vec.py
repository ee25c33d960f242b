"""Doc2Vec: compares a question's paragraph vector with those of a member's answered questions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from threadwise.rankers.published.base import (
    BaselineSettings,
    PublishedRanker,
    normalize_vectors,
    select_best_scorer,
)
from threadwise.rankers.published.skipgram import ParagraphModel, SkipGramTrainer
from threadwise.rankers.published.vocabulary import build_question_text, tokenize_texts
from threadwise.records import Thread
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.history_view import HistoryView
from threadwise.routing.ranker import TrainingContext

LOGIT_SCALE = 10  # Converts cosine similarities to the scale of log-odds.


class Doc2Vec(PublishedRanker[BaselineSettings]):
    """Scores members by cosine similarity, with max or mean pooling as validation selects.

    Stored arrays:
        weights: `ParagraphModel.output_embeddings`.
        kept: `ParagraphModel.keep_probabilities`.
        noise: `ParagraphModel.noise_embeddings`.
        largest: One boolean, which is true for max pooling.
    """

    settings_class = BaselineSettings
    default_settings: ClassVar = {"epochs": 20}

    def fit_arrays(self, training: TrainingContext, threads: Sequence[Thread]) -> dict[str, Any]:
        texts = tokenize_texts(self.tokenizer, map(build_question_text, threads))
        trainer = SkipGramTrainer(texts, self.tokenizer.get_vocab_size(), training.seed)
        model = trainer.train_paragraph_model(self.settings.width, self.settings.epochs)
        self.arrays = {
            "weights": model.output_embeddings,
            "kept": model.keep_probabilities,
            "noise": model.noise_embeddings,
        }
        self.build_model()
        self.update_embeddings(training.history)
        scorers = {
            use_max_pooling: partial(self._compute_pooled_scores, use_max_pooling=use_max_pooling)
            for use_max_pooling in (False, True)
        }
        use_max_pooling, mrr = select_best_scorer(training, scorers)
        self.arrays["largest"] = np.array([use_max_pooling])
        return {"pooling": "largest" if use_max_pooling else "mean", "validation_mrr": [mrr]}

    def build_model(self) -> None:
        self.model = ParagraphModel(
            output_embeddings=self.arrays["weights"],
            keep_probabilities=self.arrays["kept"],
            noise_embeddings=self.arrays["noise"],
        )

    def encode_posts(self, history: HistoryView, rows: Indices) -> Floats:
        return self._embed_threads(history.read_threads(rows))

    def compute_scores(self, case: Case, members: Indices) -> Floats:
        use_max_pooling = bool(self.arrays["largest"][0])
        return self._compute_pooled_scores(case, members, use_max_pooling)

    def _compute_pooled_scores(self, case: Case, members: Indices, use_max_pooling: bool) -> Floats:
        """Use each member's maximum similarity, or the similarity to their mean embedding."""
        query = self._embed_threads([case.thread])[0]
        embeddings = self.post_embeddings
        answer_counts = case.history.answers_by_member.count_rows(members)
        answer_rows = case.history.answers_by_member.find_newest_rows(members, answer_counts)
        thread_rows = case.history.answers.thread_row[answer_rows]
        if use_max_pooling:
            group_starts = answer_counts.cumsum() - answer_counts
            similarities = np.maximum.reduceat((embeddings @ query)[thread_rows], group_starts)
        else:
            author_indices = np.repeat(np.arange(len(members)), answer_counts)
            answer_matrix = csr_array(
                (np.ones(len(answer_rows), np.float32), (author_indices, thread_rows)),
                shape=(len(members), len(embeddings)),
            )
            similarities = normalize_vectors(answer_matrix @ embeddings) @ query
        scores: Floats = LOGIT_SCALE * similarities
        return scores

    def _embed_threads(self, threads: Sequence[Thread]) -> Floats:
        texts = tokenize_texts(self.tokenizer, map(build_question_text, threads))
        return normalize_vectors(np.array([self.model.infer_embedding(text) for text in texts]))
