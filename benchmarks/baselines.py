"""Evaluates every ranker on the same questions, for the tables of docs/baselines.md.

It also writes an HTML report with plots. Trials and test results are cached in the work directory,
so an interrupted run resumes. Times are CPU time.
"""

import argparse
import json
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any, TypedDict

import numpy as np

from benchmarks.forums import GIS, HISTORY, TRAVEL, WORK_DIRECTORY, PublicForum
from benchmarks.tables import print_header, print_row
from threadwise.evaluation.replay import FROZEN_CANDIDATE_COUNT, RankingRun, replay_questions
from threadwise.evaluation.report import EvaluationReport
from threadwise.evaluation.splits import Split
from threadwise.evaluation.writers import write_html
from threadwise.routing.arrays import Floats, Indices
from threadwise.routing.case import Case
from threadwise.routing.ranker import BASELINES, DEFAULT_RANKER, PUBLISHED, Ranker, get_ranker_class

FORUMS = {"history": HISTORY, "travel": TRAVEL, "gis": GIS}
RANKER_NAMES = [*BASELINES, *PUBLISHED, "expertplm", DEFAULT_RANKER]
SKIP_GRAM_RANKERS = ("doc2vec", "useremb")
# The settings that each published baseline is trained with. Validation selects one of them.
NETWORK_TRIAL_SETTINGS = ({}, {"loss": "softmax", "newest": "0.25"})
SKIP_GRAM_TRIAL_SETTINGS = ({}, {"epochs": "40"})


class Trial(TypedDict):
    """One training run of a ranker, as stored in trial.json."""

    model: str  # The name of the model's directory: the ranker's name and its settings.
    seconds: float
    facts: dict[str, Any]  # The result of `Ranker.fit`.


class RankingResult(TypedDict):
    """A model's results on the test questions, as stored in test.json."""

    ranks: list[float]  # The rank of each question's target member.
    suggested: list[list[int]]  # The top member indices for each question.
    seconds: float  # The total scoring time.


@dataclass(frozen=True)
class Comparison:
    """Trains and tests rankers on one split of a forum."""

    forum_name: str
    split: Split
    candidates_by_thread: Mapping[str, Sequence[str]]

    @classmethod
    def from_forum(cls, public_forum: PublicForum) -> Comparison:
        """Use the frozen protocol of the papers for a published split, and otherwise a replay."""
        forum = public_forum.open_forum()
        history = forum.indexes.get_current()
        if public_forum.test_share:
            split, candidates_by_thread = forum.evaluation.build_split(
                history, test_fraction=public_forum.test_share
            )
        else:
            _, validation_path, test_path = public_forum.files
            split, candidates_by_thread = forum.evaluation.build_split(
                history, test_path, validation_path, is_frozen=True
            )
        return cls(public_forum.name, split, candidates_by_thread)

    @property
    def directory(self) -> Path:
        return WORK_DIRECTORY / "baselines" / self.forum_name

    @property
    def candidate_count(self) -> int | None:
        return FROZEN_CANDIDATE_COUNT if self.split.training.is_frozen else None

    def select_best_trial(self, ranker_name: str) -> Trial:
        """Return the trial with the highest validation MRR. Only published baselines are tuned."""
        if ranker_name not in PUBLISHED:
            return self.run_trial(ranker_name, {})
        is_skip_gram = ranker_name in SKIP_GRAM_RANKERS
        trial_settings = SKIP_GRAM_TRIAL_SETTINGS if is_skip_gram else NETWORK_TRIAL_SETTINGS
        trials = [self.run_trial(ranker_name, settings) for settings in trial_settings]
        return max(trials, key=lambda trial: max(trial["facts"]["validation_mrr"]))

    def run_trial(self, ranker_name: str, settings: Mapping[str, str]) -> Trial:
        """Train and save a model unless it is cached. The test questions are not used."""
        setting_labels = [f"{name}={value}" for name, value in settings.items()]
        model_directory = self.directory / "-".join([ranker_name, *setting_labels])
        trial_path = model_directory / "trial.json"
        if not trial_path.exists():
            model_directory.mkdir(parents=True, exist_ok=True)
            ranker = get_ranker_class(ranker_name)(settings)
            training = replace(self.split.training, cache_directory=self.directory / "checkpoints")
            start_time = time.process_time()
            statistics = ranker.fit(training)
            seconds = time.process_time() - start_time
            ranker.save(model_directory)
            trial = Trial(model=model_directory.name, seconds=seconds, facts=statistics)
            trial_path.write_text(json.dumps(trial))
            print(self.forum_name, trial, file=sys.stderr)
        return json.loads(trial_path.read_text())

    def evaluate_trial(self, ranker_name: str, trial: Trial) -> RankingRun:
        """Return the test results of the model of `trial`, computing them unless cached."""
        model_directory = self.directory / trial["model"]
        result_path = model_directory / "test.json"
        if not result_path.exists():
            ranker = get_ranker_class(ranker_name).load(model_directory)
            result_path.write_text(json.dumps(self._rank_test_questions(ranker)))
        result: RankingResult = json.loads(result_path.read_text())
        top_members = [np.array(members) for members in result["suggested"]]
        # The rankers are not calibrated, so their scores are omitted.
        empty_scores = [np.empty(0)] * len(top_members)
        return RankingRun(result["ranks"], top_members, empty_scores, result["seconds"])

    def print_report(self, trials_by_ranker: Mapping[str, Trial]) -> None:
        """Test each trial, print the table and write the HTML report."""
        runs = {name: self.evaluate_trial(name, trial) for name, trial in trials_by_ranker.items()}
        training_seconds = {name: trial["seconds"] for name, trial in trials_by_ranker.items()}
        report = EvaluationReport.from_runs(
            self.split, runs, training_seconds, self.candidate_count
        )
        html_path = self.directory / "comparison.html"
        write_html(report, html_path)
        header, rows = report.format_table()
        print(f"\n{self.forum_name}: {report.description}\n")
        print_header(*header)
        for ranker_name, *cells in rows:
            print_row(trials_by_ranker[ranker_name]["model"], *cells)
        print(f"\n{report.legend}\nPlots: {html_path}", flush=True)

    def _rank_test_questions(self, ranker: Ranker) -> RankingResult:
        scoring_seconds = []

        def score_with_timing(case: Case, members: Indices) -> Floats:
            start_time = time.process_time()
            scores = ranker.score(case, members)
            scoring_seconds.append(time.process_time() - start_time)
            return scores

        [run] = replay_questions(
            self.split.training.history,
            {"ranker": score_with_timing},
            self.split.test,
            cutoff_time=self.split.training.evaluation_cutoff_time,
            candidate_count=self.candidate_count,
            candidates_by_thread=self.candidates_by_thread,
        ).values()
        # The first question is excluded, because its time includes encoding the whole history.
        mean_seconds = mean(scoring_seconds[1:])
        return RankingResult(
            ranks=run.ranks,
            suggested=[members[:FROZEN_CANDIDATE_COUNT].tolist() for members in run.members],
            seconds=mean_seconds * len(run.ranks),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forum", action="append", choices=FORUMS, help="default: all")
    parser.add_argument("--ranker", action="append", choices=RANKER_NAMES, help="default: all")
    parser.add_argument("--tune-only", action="store_true", help="do not rank the test questions")
    options = parser.parse_args()
    requested_names = {*BASELINES, *(options.ranker or RANKER_NAMES)}
    for forum_key in options.forum or FORUMS:
        comparison = Comparison.from_forum(FORUMS[forum_key])
        ranker_names = [name for name in RANKER_NAMES if name in requested_names]
        if not comparison.split.training.history.answers.tag_count.any():
            ranker_names.remove("recent-tags")
        trials_by_ranker = {name: comparison.select_best_trial(name) for name in ranker_names}
        if not options.tune_only:
            comparison.print_report(trials_by_ranker)


if __name__ == "__main__":
    main()
