"""A ranker together with its calibration and its training metadata."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

import numpy as np
from safetensors import SafetensorError

from threadwise.artifacts import Manifest, make_load_error, read_manifest, write_manifest
from threadwise.errors import NotFoundError
from threadwise.progress import track_progress
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.calibration import Calibration, CalibrationSample
from threadwise.routing.case import Case
from threadwise.routing.manifest import RankerMetadata, ValidationSummary
from threadwise.routing.ranker import Ranker, TrainingContext, get_ranker_class
from threadwise.routing.reciprocal_rank import compute_mrr
from threadwise.routing.targets import filter_solved_targets
from threadwise.text.encoder import NO_ENCODER
from threadwise.timestamps import format_timestamp


@dataclass(frozen=True)
class CalibratedRanker:
    """Predicts each member's probability of writing the accepted answer."""

    name: str  # The key in `RANKERS`.
    ranker: Ranker
    calibration: Calibration = field(default_factory=Calibration)
    metadata: RankerMetadata | None = None  # None if untrained.

    @classmethod
    def create_untrained(cls, name: str) -> CalibratedRanker:
        """Return the ranker `name` with its defaults. Raises `NotFoundError` if it has none."""
        ranker_class = get_ranker_class(name)
        if ranker_class.needs_training:
            raise NotFoundError(
                f"There is no {name} model yet. Run `threadwise train --ranker {name}`."
            )
        return cls(name, ranker_class())

    @classmethod
    def fit(
        cls, name: str, training: TrainingContext, settings: Mapping[str, str] | None = None
    ) -> CalibratedRanker:
        """Train the ranker `name`, and calibrate it on the validation targets."""
        ranker = get_ranker_class(name)(settings)
        ranker.cache_directory = training.cache_directory
        solved_targets = filter_solved_targets(training.targets)
        uses_acceptance = bool(solved_targets) and all(each.is_accepted for each in solved_targets)

        start_time = time.perf_counter()
        fitted_settings = ranker.fit(training)
        fit_seconds = time.perf_counter() - start_time
        samples, validation_summary = _validate_ranker(ranker, training)

        history = training.history
        metadata = RankerMetadata(
            settings=fitted_settings,
            seconds=round(fit_seconds, 1),
            encoder=history.encoder.name if history.encoder else NO_ENCODER,
            until=format_timestamp(min(training.until, math.floor(history.latest_post_time) + 1)),
            answered=len(training.targets),
            solved=sum(target.is_accepted for target in training.targets),
            learned="accepted answers" if uses_acceptance else "who answers",
            validation=validation_summary,
        )
        return cls(name, ranker, Calibration.fit(samples), metadata)

    def score(self, case: Case, members: Indices) -> Floats:
        """Return the log-probability of each of `members`, normalized over `members` alone."""
        scores = _score_members(self.ranker, case, members)
        return self.calibration.compute_log_probabilities(scores, scores)

    def rank_members(
        self, case: Case, top: int | None = None, excluded_members: Sequence[int] = ()
    ) -> tuple[Indices, Floats]:
        """Return the `top` eligible members and their probabilities, in descending order.

        `excluded_members` are omitted after normalization, so they change no other probability.
        """
        members = case.eligible_members
        probabilities = np.exp(self.score(case, members))
        if excluded_members:
            keep_mask = ~np.isin(members, excluded_members)
            members = members[keep_mask]
            probabilities = probabilities[keep_mask]
        if top is not None and top < len(members):
            keep_mask = probabilities >= np.partition(probabilities, -top)[-top]
            members = members[keep_mask]
            probabilities = probabilities[keep_mask]
        # The earlier first answer breaks a tie. Member indices would depend on the import order.
        order = np.lexsort((case.history.first_answer_rows[members], -probabilities))[:top]
        return members[order], probabilities[order]

    def predict_probabilities(self, case: Case, members: Indices) -> Floats:
        """Return the probabilities of `members` among all eligible members; 0 if ineligible."""
        probabilities = np.zeros(len(members))
        is_eligible = np.isin(members, case.eligible_members)
        if is_eligible.any():
            scores = self.ranker.score(case, members[is_eligible])
            all_scores = self.ranker.score(case, case.eligible_members)
            log_probabilities = self.calibration.compute_log_probabilities(scores, all_scores)
            probabilities[is_eligible] = np.exp(np.minimum(log_probabilities, 0))
        return probabilities

    def save(self, directory: Path) -> None:
        """Write the ranker's files and then the manifest into the empty `directory`."""
        self.ranker.save(directory)
        manifest: Manifest = {"kind": self.name, "calibration": asdict(self.calibration)}
        if self.metadata is not None:
            manifest.update(self.metadata)
        write_manifest(directory, manifest)

    @classmethod
    def load(cls, directory: Path, cache_directory: Path | None = None) -> CalibratedRanker:
        """Read the model in `directory`. Raises `ThreadwiseError` if it is unreadable."""
        manifest = read_manifest(directory)
        try:
            name = manifest["kind"]
            calibration = Calibration(**manifest["calibration"])
            metadata = {key: manifest[key] for key in RankerMetadata.__annotations__}
            ranker = get_ranker_class(name).load(directory)
        except (OSError, KeyError, TypeError, ValueError, SafetensorError) as error:
            raise make_load_error(directory, error) from error
        ranker.cache_directory = cache_directory
        return cls(name, ranker, calibration, cast(RankerMetadata, metadata))


def _score_members(ranker: Ranker, case: Case, members: Indices) -> Floats:
    """Call `ranker.score`, which need not handle an empty `members`."""
    return ranker.score(case, members) if len(members) else np.empty(0)


def _validate_ranker(
    ranker: Ranker, training: TrainingContext
) -> tuple[list[CalibrationSample], ValidationSummary]:
    """Score the validation questions, and return their calibration samples and a summary."""
    samples = []
    ranks: list[float] = []
    targets = track_progress(training.validation_targets, "Validating", training.progress)
    for target, case in zip(targets, training.iterate_validation_cases(), strict=True):
        scores = _score_members(ranker, case, case.eligible_members)
        is_target = case.eligible_members == target.target_member
        if is_target.any():
            target_score = scores[is_target].item()
            ranks.append(float(np.count_nonzero(scores >= target_score)))
        else:
            target_score = None
            ranks.append(math.inf)
        if len(scores):
            samples.append(CalibrationSample.from_scores(scores, target_score))
    if not ranks:
        return samples, ValidationSummary(questions=0, last=None, mrr=None)
    last_time = training.validation_targets[-1].query_time
    return samples, ValidationSummary(
        questions=len(ranks), last=format_timestamp(last_time), mrr=compute_mrr(ranks)
    )
