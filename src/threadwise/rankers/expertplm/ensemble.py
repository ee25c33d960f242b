"""A weighted sum of the scores of the default ranker and ExpertPLM."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from threadwise.progress import track_progress
from threadwise.rankers.default.ranker import TwoStageRanker
from threadwise.rankers.expertplm.ranker import ExpertPLM
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.ranker import Ranker, TrainingContext

WEIGHTS_FILENAME = "weights.json"
PRIOR_WEIGHTS = np.array([1.0, 0.0])  # The default ranker alone.
# The L2 penalty on the distance from `PRIOR_WEIGHTS`, which limits the effect of a few questions.
PRIOR_REGULARIZATION = 10.0


class EnsembleRanker(Ranker):
    """Fits its two weights on the validation questions only.

    ExpertPLM is overconfident on its training questions, so they would give it too much weight.
    """

    needs_training = True

    def __init__(self, settings: Mapping[str, str] | None = None) -> None:
        self.default_ranker = TwoStageRanker()
        self.expertplm = ExpertPLM(settings)
        self.weights: Floats = PRIOR_WEIGHTS

    def fit(self, training: TrainingContext) -> dict[str, Any]:
        self.expertplm.cache_directory = self.cache_directory
        expertplm_summary = self.expertplm.fit(training)
        default_summary = self.default_ranker.fit(training)
        self.weights = self._fit_weights(training)
        return {
            "expertplm": expertplm_summary,
            "router": default_summary,
            "weights": self.weights.tolist(),
        }

    def score(self, case: Case, members: Indices) -> Floats:
        scores: Floats = self._compute_component_scores(case, members) @ self.weights
        return scores

    def save(self, directory: Path) -> None:
        self.default_ranker.save(directory)
        self.expertplm.save(directory)
        (directory / WEIGHTS_FILENAME).write_text(json.dumps(self.weights.tolist()))

    @classmethod
    def load(cls, directory: Path) -> Self:
        ranker = cls()
        ranker.default_ranker = TwoStageRanker.load(directory)
        ranker.expertplm = ExpertPLM.load(directory)
        ranker.weights = np.array(json.loads((directory / WEIGHTS_FILENAME).read_bytes()))
        return ranker

    def _fit_weights(self, training: TrainingContext) -> Floats:
        """Minimize the regularized softmax cross-entropy of the validation targets."""
        from scipy.optimize import minimize

        # With scores relative to the target member's, the cross-entropy is a log-sum-exp.
        relative_scores = []
        stage = "Fitting the ensemble weights"
        targets = track_progress(training.validation_targets, stage, training.progress)
        for target, case in zip(targets, training.iterate_validation_cases(), strict=True):
            is_target = case.eligible_members == target.target_member
            if is_target.any():
                scores = self._compute_component_scores(case, case.eligible_members)
                relative_scores.append(scores - scores[is_target])

        def compute_loss(weights: Floats) -> float:
            cross_entropy = sum(np.logaddexp.reduce(scores @ weights) for scores in relative_scores)
            penalty = PRIOR_REGULARIZATION * np.square(weights - PRIOR_WEIGHTS).sum()
            return float(cross_entropy + penalty)

        fitted_weights: Floats = minimize(compute_loss, PRIOR_WEIGHTS).x
        return fitted_weights

    def _compute_component_scores(self, case: Case, members: Indices) -> Floats:
        """Return the scores of the default ranker and of ExpertPLM, with shape (members, 2)."""
        self.expertplm.cache_directory = self.cache_directory
        default_scores = self.default_ranker.score(case, members)
        expertplm_scores = self.expertplm.score(case, members)
        return np.column_stack([default_scores, expertplm_scores])
