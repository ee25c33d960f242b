"""Trains the paper's systems on one labelled file, and scores them on others."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from threadwise.checking.label_reader import read_labelled_threads
from threadwise.checking.tasks import Post, Task
from threadwise.errors import InputError
from threadwise.evaluation import predictions
from threadwise.evaluation.classification_metrics import (
    ClassificationMetrics,
    evaluate_majority_baseline,
    evaluate_probabilities,
)
from threadwise.experiments.orca import answers, questions
from threadwise.experiments.orca.inputs import clean_text
from threadwise.experiments.orca.settings import OrcaSettings
from threadwise.experiments.orca.trainer import OrcaTrainer
from threadwise.neural.hardware import get_accelerator
from threadwise.progress import ProgressCallback, ignore_progress
from threadwise.records import Member, Thread
from threadwise.sources import Source, read_records

SYSTEMS_BY_TASK = {Task.QUESTIONS: questions.SYSTEMS, Task.ANSWERS: answers.SYSTEMS}
USERNAME_SYSTEM = "body+username"
FINGERPRINT_LENGTH = 100  # characters


def compare_systems(
    task: Task,
    system_names: Sequence[str],
    train_source: Source,
    sources_by_split: Mapping[str, Source],
    *,
    corpus: Source | None = None,
    settings: OrcaSettings,
    output_directory: Path,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, dict[str, ClassificationMetrics]]:
    """Train each system, and return the scores by split and then by system.

    The system "constant" is the majority-class baseline. A split without labels has no scores.
    Predictions for every post, labelled or not, are written to `output_directory/predictions`.
    `corpus` is the text for further pre-training, and defaults to `train_source`.
    """
    system_names = _resolve_system_names(task, system_names)
    train_posts = _read_train_posts(task, train_source)
    threads_by_split = {
        split: read_labelled_threads(source) for split, source in sources_by_split.items()
    }
    posts_by_split = {
        split: task.list_posts(threads) for split, threads in threads_by_split.items()
    }

    scores = {}
    for split, posts in posts_by_split.items():
        if not posts:
            raise InputError(f"{sources_by_split[split]} has no {task}.")
        labelled_posts = [post for post in posts if post.label]
        if labelled_posts:
            scores[split] = {
                "constant": evaluate_majority_baseline(task, train_posts, labelled_posts)
            }

    # Only this system needs member records, which a CSV source does not have.
    usernames_by_id = {}
    if USERNAME_SYSTEM in system_names:
        usernames_by_id = _read_usernames([train_source, *sources_by_split.values()])
    evaluation_threads = chain.from_iterable(threads_by_split.values())
    corpus_texts = read_pretraining_corpus(corpus or train_source, evaluation_threads)
    trainer = OrcaTrainer(output_directory, settings, corpus_texts, usernames_by_id, progress)

    for system_name in system_names:
        train_system = SYSTEMS_BY_TASK[task][system_name]
        predict_probabilities = train_system(trainer, train_posts)
        for split, posts in posts_by_split.items():
            progress(f"Predicting {split} with {system_name}", 0, None)
            probabilities = predict_probabilities(posts)
            if get_accelerator().is_main_process:
                path = output_directory / "predictions" / f"{task}-{system_name}-{split}.jsonl"
                predictions.write_predictions(path, task, posts, probabilities)
            if split in scores:
                labelled_posts = [post for post in posts if post.label]
                has_label = [bool(post.label) for post in posts]
                scores[split][system_name] = evaluate_probabilities(
                    task, labelled_posts, probabilities[has_label]
                )
    return scores


def read_pretraining_corpus(source: Source, excluded_threads: Iterable[Thread]) -> list[str]:
    """Return the text of each question and answer in `source`, except in `excluded_threads`."""
    excluded_fingerprints = {_compute_fingerprint(thread) for thread in excluded_threads}
    threads = [
        thread
        for thread in read_labelled_threads(source)
        if _compute_fingerprint(thread) not in excluded_fingerprints
    ]
    texts = [clean_text(post.text) for task in Task for post in task.list_posts(threads)]
    nonempty_texts = [text for text in texts if text]
    if not nonempty_texts:
        raise InputError(f"{source} has no pre-training text outside the evaluation splits.")
    return nonempty_texts


def _resolve_system_names(task: Task, requested_names: Sequence[str]) -> Sequence[str]:
    """Expand "all", and reject a name that `task` does not have."""
    available_names = list(SYSTEMS_BY_TASK[task])
    if "all" in requested_names:
        return available_names
    for name in requested_names:
        if name not in available_names:
            raise InputError(
                f"There is no system {name!r} for {task}. Use {', '.join(available_names)} or all."
            )
    return requested_names


def _read_train_posts(task: Task, source: Source) -> list[Post]:
    """Return the labelled posts of `source`, which must cover every label of `task`."""
    posts = task.list_labelled_posts(read_labelled_threads(source))
    present_labels = {task.labels[label_index] for label_index in task.encode_labels(posts)}
    missing_labels = sorted(set(task.labels) - present_labels)
    if missing_labels:
        raise InputError(f"{source} has no {task} labelled {' or '.join(missing_labels)}.")
    return posts


def _read_usernames(sources: Iterable[Source]) -> dict[str, str]:
    """Return the names of the members in `sources`, by member id."""
    return {
        record.id: record.name
        for source in sources
        for record in read_records(source)
        if isinstance(record, Member) and record.name
    }


def _compute_fingerprint(thread: Thread) -> str:
    """Identify a thread across copies of a forum, which differ in ids and punctuation."""
    text = clean_text(f"{thread.title} {thread.body}").lower()
    return "".join(filter(str.isalnum, text))[:FINGERPRINT_LENGTH]
