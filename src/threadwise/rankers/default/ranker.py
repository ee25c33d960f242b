"""The default ranker: retrieves candidates with a cheap score, and reranks them with an MLP."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from threadwise.rankers.default.dataset import build_dataset
from threadwise.rankers.default.features import compute_features
from threadwise.rankers.default.mlp import MLPScorer
from threadwise.rankers.default.optimizer import OptimizerConfig, train_scorer
from threadwise.rankers.default.retrieval import (
    RERANK_CANDIDATE_COUNT,
    compute_retrieval_scores,
    select_top_indices,
)
from threadwise.rankers.default.weights_file import load_scorer, save_scorer
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.ranker import Ranker, TrainingContext

PRIOR_PATH = Path(__file__).with_name("prior.safetensors")
WEIGHTS_FILE_NAME = "network.safetensors"
FINETUNING_CONFIG = OptimizerConfig(epoch_count=6, learning_rate=7e-4, prior_regularization=300)


class TwoStageRanker(Ranker):
    """Starts from the prior, which is pre-trained on other forums, and fine-tunes it in `fit`.

    The prior makes the ranker useful before training, and on a forum of only fifty questions.
    """

    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        super().__init__(settings)
        self.scorer = _load_prior()

    def fit(self, training: TrainingContext) -> dict[str, Any]:
        dataset = build_dataset(training)
        if dataset is None:
            return {"questions": 0}
        rng = np.random.default_rng(training.seed)
        self.scorer = train_scorer(
            _load_prior(), dataset, FINETUNING_CONFIG, rng, training.progress
        )
        return {"questions": len(dataset)}

    def score(self, case: Case, members: Indices) -> Floats:
        retrieval_scores = compute_retrieval_scores(case)[members]
        candidate_indices = select_top_indices(retrieval_scores, RERANK_CANDIDATE_COUNT)
        features = compute_features(case, members[candidate_indices])
        candidate_scores = self.scorer.score(features).astype(float)
        # The odds of the other members are proportional to their retrieval scores, with the ratio
        # that the lower half of the candidates has.
        lower_half = slice(len(candidate_indices) // 2, None)
        log_total_odds = np.logaddexp.reduce(candidate_scores[lower_half])
        total_retrieval_score = retrieval_scores[candidate_indices[lower_half]].sum()
        scores: Floats = log_total_odds + np.log(retrieval_scores / total_retrieval_score)
        scores[candidate_indices] = candidate_scores
        return scores

    def save(self, directory: Path) -> None:
        save_scorer(self.scorer, directory / WEIGHTS_FILE_NAME)

    @classmethod
    def load(cls, directory: Path) -> Self:
        ranker = cls()
        ranker.scorer = load_scorer(directory / WEIGHTS_FILE_NAME)
        return ranker


@cache
def _load_prior() -> MLPScorer:
    return load_scorer(PRIOR_PATH)
