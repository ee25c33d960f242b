"""Prediction files: JSON Lines in the format of `classify --json` and `check --json`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from threadwise.checking.tasks import Post, Task
from threadwise.errors import InputError
from threadwise.evaluation.classification_metrics import (
    ClassificationMetrics,
    evaluate_probabilities,
)
from threadwise.sources import Source, iterate_files, jsonlines, read_threads
from threadwise.sources.field_parsers import normalize_text, parse_identifier


def write_predictions(
    path: Path, task: Task, posts: Sequence[Post], probabilities: NDArray[np.float64]
) -> None:
    """Write one line per post. `probabilities` has shape (len(posts), len(task.labels))."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        for post, row in zip(posts, probabilities, strict=True):
            record: dict[str, object] = {}
            if post.answer:
                record["thread"] = post.thread.id
            record["id"] = post.id
            record["label"] = task.labels[row.argmax()]
            record["probabilities"] = dict(zip(task.labels, row.tolist(), strict=True))
            stream.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))


def evaluate_prediction_file(
    prediction_source: Source, gold_source: Source
) -> ClassificationMetrics:
    """Evaluate `prediction_source`, which must cover every labelled post in `gold_source`.

    The task is `Task.ANSWERS` if any prediction has a `thread` key, and otherwise `Task.QUESTIONS`.
    """
    task = Task.QUESTIONS
    lines_by_key = {}  # keyed by (thread id, post id); the thread id is None for a question
    for file in iterate_files(prediction_source):
        for line_number, record in jsonlines.iterate_objects(file):
            if "thread" in record:
                task = Task.ANSWERS
            key = (parse_identifier(record.get("thread")), parse_identifier(record.get("id")))
            lines_by_key[key] = (line_number, record)

    posts = task.list_labelled_posts(read_threads(gold_source))
    post_keys = [(post.thread.id if post.answer else None, post.id) for post in posts]
    if len(set(post_keys)) < len(post_keys):
        raise InputError(
            f"The {task} in {gold_source} have duplicate ids. "
            "Matching them with predictions requires distinct ids."
        )

    predicted_classes = []
    probabilities = np.zeros((len(posts), len(task.labels)))
    for index, (post, key) in enumerate(zip(posts, post_keys, strict=True)):
        if key not in lines_by_key:
            raise InputError(
                f"{prediction_source} has no prediction for {post.id!r} of {gold_source}."
            )
        line_number, record = lines_by_key[key]
        location = f"{prediction_source}, line {line_number}"
        label = normalize_text(record.get("label"))
        predicted_class = task.encode_label(label, location) if label else None
        predicted_classes.append(predicted_class)
        if record.get("probabilities"):
            probabilities[index] = _parse_probabilities(task, record["probabilities"], location)
        elif predicted_class is not None:
            probabilities[index, predicted_class] = 1
    return evaluate_probabilities(task, posts, probabilities, predicted_classes)


def _parse_probabilities(task: Task, values: Mapping[str, Any], location: str) -> list[float]:
    """Return `values` in class index order. `location` starts the error for an invalid value."""
    try:
        return [float(values[label]) for label in task.labels]
    except LookupError, TypeError, ValueError:
        raise InputError(
            f"{location} needs a numeric probability for each of: {', '.join(task.labels)}."
        ) from None
