"""The ExpertPLM paper's studies: variants of the model, each trained with several seeds."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

# Imported first, so that a missing `neural` extra raises an error that says how to fix it.
import threadwise.neural  # noqa: F401
from threadwise.atomic import write_atomically
from threadwise.errors import InputError
from threadwise.evaluation.replay import FROZEN_CANDIDATE_COUNT, replay_questions
from threadwise.evaluation.splits import Split
from threadwise.experiments.expertplm_results import StudyResult, Variant, VariantResult
from threadwise.neural.runs import build_checkpoint_path
from threadwise.progress import ProgressCallback
from threadwise.rankers.expertplm import ExpertPLM
from threadwise.rankers.expertplm.settings import ExpertPLMSettings, resolve_expertplm_settings
from threadwise.rankers.expertplm.training.pretraining import (
    CACHED_CHECKPOINT_SUFFIX,
    PretrainingKey,
    pretrain_with_cache,
)
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.ranker import TrainingContext

DEFAULT_PRESET = "paper-tiny"
PRETRAINING_STUDY_NAMES = ("ablations", "share", "mask_ratio")
NO_PRETRAINING_OVERRIDES = {"pretrain_steps": 0, "votes": "none"}
# Fractions of the training split. They correspond to the paper's 80% to 40% of all questions.
TRAINING_FRACTIONS = (1, 0.875, 0.75, 0.625, 0.5)
MASK_RATIOS = (0.15, 0.05, 0.1, 0.2, 0.25, 0.3, 0.35)


def build_variants(study_name: str, values: Sequence[str] = ()) -> list[Variant]:
    """Return the variants of a study, with the baseline first.

    `study_name` is one of `PRETRAINING_STUDY_NAMES`, or a setting whose `values` are compared.
    """
    name = _normalize_study_name(study_name)
    if name == "ablations":
        return [
            Variant("full", {}),
            Variant("without reputation", {"reputation": False}),
            Variant("expert-level, no votes", {"reputation": False, "votes": "none"}),
            Variant("corpus-level only", {"lines": "titles", "votes": "none"}),
            Variant("no pre-training", NO_PRETRAINING_OVERRIDES),
        ]
    if name == "share":
        overrides_by_series = {"pre-trained": {}, "no pre-training": NO_PRETRAINING_OVERRIDES}
        return [
            Variant(f"{series}, {fraction}", {"share": fraction, **overrides}, series)
            for series, overrides in overrides_by_series.items()
            for fraction in values or TRAINING_FRACTIONS
        ]
    if name == "mask_ratio":
        ratios = values or MASK_RATIOS
        return [Variant(str(ratio), {name: ratio}, "pre-trained") for ratio in ratios]
    if not values:
        raise InputError(
            f"Unknown study {study_name!r}. Specify ablations, share, mask-ratio, or the name of a "
            "setting followed by the values to compare."
        )
    return [Variant(value, {name: value}) for value in values]


@dataclass(frozen=True)
class StudyRunner:
    """Evaluates variants under the paper's protocol: a frozen history, and 20 candidates."""

    split: Split
    candidates_by_thread: Mapping[str, Sequence[str]]  # Lists for other threads are sampled.
    overrides: Mapping[str, object]  # The user's settings, which a variant's overrides replace.
    cache_directory: Path

    def run_study(self, name: str, values: Sequence[str], seed_count: int) -> StudyResult:
        """Train and evaluate each variant with the seeds from 0 to `seed_count - 1`."""
        variants = build_variants(name, values)
        if not self.split.test:
            raise InputError("The test split is empty: the forum has too few solved questions.")
        variant_settings = [
            resolve_expertplm_settings({**self.overrides, **variant.overrides}, DEFAULT_PRESET)
            for variant in variants
        ]
        needs_pretraining = _normalize_study_name(name) in PRETRAINING_STUDY_NAMES
        if needs_pretraining and not variant_settings[0].pretrain_steps:
            raise InputError(f"The study {name!r} needs the setting pretrain_steps to be above 0.")

        # Shape (seeds, variants, 2, questions).
        all_ranks = np.array(
            [self._run_seed(variants, variant_settings, seed) for seed in range(seed_count)]
        )
        results = []
        for index, variant in enumerate(variants):
            ranks, shuffled_ranks = np.unstack(all_ranks[:, index], axis=1)
            results.append(VariantResult(variant, variant_settings[index], ranks, shuffled_ranks))
        return StudyResult(name, results)

    def _run_seed(
        self, variants: Sequence[Variant], variant_settings: Sequence[ExpertPLMSettings], seed: int
    ) -> list[Floats]:
        """Return the ranks of each variant, and then delete the seed's pre-trained checkpoints."""
        ranks_by_variant = []
        for variant, settings in zip(variants, variant_settings, strict=True):
            progress = _prefix_stages(self.split.training.progress, f"{variant.label}, seed {seed}")
            training = replace(
                self.split.training,
                seed=seed,
                progress=progress,
                cache_directory=self.cache_directory,
            )
            ranks_by_variant.append(self._load_or_compute_ranks(training, settings))
        for directory in self.cache_directory.glob(f"*{CACHED_CHECKPOINT_SUFFIX}"):
            shutil.rmtree(directory, ignore_errors=True)
        return ranks_by_variant

    def _load_or_compute_ranks(
        self, training: TrainingContext, settings: ExpertPLMSettings
    ) -> Floats:
        """Cache each run's ranks, so that an interrupted study resumes and studies share runs."""
        pretraining_key = PretrainingKey.from_contexts([training], settings)
        cache_key = (pretraining_key, settings, self.split.test, self.candidates_by_thread)
        path = build_checkpoint_path(self.cache_directory, cache_key).with_suffix(".npy")
        if not path.exists():
            ranker = self._train_ranker(training, settings)
            ranks = self._compute_ranks(ranker, training)
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, ranks)
        cached_ranks: Floats = np.load(path)
        return cached_ranks

    def _train_ranker(self, training: TrainingContext, settings: ExpertPLMSettings) -> ExpertPLM:
        overrides = settings.model_dump()
        if settings.pretrain_steps:
            # Variants that differ only in fine-tuning share this checkpoint.
            checkpoint_directory = pretrain_with_cache(training, settings, self.cache_directory)
            overrides |= {"checkpoint": str(checkpoint_directory), "pretrain_steps": 0}
        ranker = ExpertPLM(overrides)
        ranker.fit(training)
        return ranker

    def _compute_ranks(self, ranker: ExpertPLM, training: TrainingContext) -> Floats:
        """Return the target members' ranks, with shape (2, questions).

        In the second row, the questions' texts are shuffled.
        """
        history = training.history
        threads = history.read_threads([target.thread_row for target in self.split.test])
        permutation = np.random.default_rng(0).permutation(len(threads))
        substitutes_by_id = {
            thread.id: threads[index] for thread, index in zip(threads, permutation, strict=True)
        }

        def score_shuffled(case: Case, members: Indices) -> Floats:
            substitute = substitutes_by_id[case.thread.id]
            thread = replace(substitute, id=case.thread.id, created=case.thread.created)
            return ranker.score(Case(history, thread, case.cutoff_time), members)

        runs = replay_questions(
            history,
            {"real": ranker.score, "shuffled": score_shuffled},
            self.split.test,
            cutoff_time=training.until,
            candidate_count=FROZEN_CANDIDATE_COUNT,
            candidates_by_thread=self.candidates_by_thread,
            progress=training.progress,
        )
        return np.array([runs["real"].ranks, runs["shuffled"].ranks])


def _prefix_stages(progress: ProgressCallback, prefix: str) -> ProgressCallback:
    """Return a callback that passes each stage to `progress` as "`prefix`: stage"."""

    def report_progress(stage: str, completed_count: float, total_count: float | None) -> None:
        progress(f"{prefix}: {stage}", completed_count, total_count)

    return report_progress


def _normalize_study_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")
