"""The training data of the bundled classifiers. `docs/model-card.md` lists sources and labellers.

"Task 8" is SemEval-2019 Task 8, whose posts come from the Qatar Living forum. The larger Qatar
Living corpus has relevance labels from earlier SemEval tasks, and overlaps with Task 8.
"""

import csv
import gzip
import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.forums import DATA_DIRECTORY
from threadwise.checking.tasks import Post, Task, remove_non_alphanumeric
from threadwise.records import Answer, Thread
from threadwise.sources import read_threads

LABEL_DIRECTORY = Path(__file__).parent
QATAR_LIVING = "qatar-living"
FORUM_PATHS = {
    QATAR_LIVING: DATA_DIRECTORY / "qatar-living" / "threads.jsonl.gz",
    "beer": DATA_DIRECTORY / "stackexchange" / "beer.stackexchange.com.7z",
    "ai": DATA_DIRECTORY / "stackexchange" / "ai.stackexchange.com.7z",
    "android.meta": DATA_DIRECTORY / "stackexchange" / "android.meta.stackexchange.com.7z",
    "travel-2012-11": DATA_DIRECTORY / "stackexchange" / "travel-2012-11",
    "urho3d": DATA_DIRECTORY / "discourse" / "urho3d-topics.jsonl.gz",
}
# Forums where every answer to a factual question is treated as a factual claim.
CLAIM_FORUMS = ("beer", "ai", "travel-2012-11")

RELEVANT_LABEL = "Good"
# The fraction of Task 8's training answers, which are all relevant, labelled true or false.
RELEVANT_REPLY_CLAIM_PROBABILITY = 0.6

# Sample weights; the default is 1.
SYNTHETIC_QUESTION_WEIGHT = 2
RELEVANCE_LABELLED_REPLY_WEIGHT = 0.5
MODEL_LABELLED_REPLY_WEIGHT = 2
SYNTHETIC_REPLY_WEIGHT = 4

MAX_TEXT_KEY_CHARACTERS = 50


@dataclass(frozen=True, slots=True)
class Example:
    """A training example. `target` has one probability per class."""

    post: Post
    target: list[float]
    weight: float


@dataclass(frozen=True, slots=True, kw_only=True)
class RelevanceThread:
    """A thread of the Qatar Living corpus with its relevance labels.

    Attributes:
        labelled_answers: (answer, is relevant) for each answer that has a relevance label.
        is_in_task_8: Whether the thread is also in one of Task 8's answer files.
    """

    thread: Thread
    labelled_answers: list[tuple[Answer, bool]]
    is_in_task_8: bool


def load_semeval_threads(task: Task, *splits: str) -> list[Thread]:
    """Return the threads of Task 8's files for `task`. A split is train, dev or test."""
    threads = []
    for split in splits:
        threads.extend(read_threads(DATA_DIRECTORY / "semeval2019" / f"{task}_{split}.xml"))
    return threads


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the objects in the gzipped JSON Lines file at `path`."""
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


@cache
def load_forum_threads(forum_name: str) -> dict[str, Thread]:
    """Return the threads of a forum in `FORUM_PATHS`, by id."""
    return {thread.id: thread for thread in read_threads(FORUM_PATHS[forum_name])}


@cache
def load_relevance_threads() -> list[RelevanceThread]:
    """Return the Qatar Living corpus with its relevance labels, which `read_threads` omits."""
    threads_by_id = load_forum_threads(QATAR_LIVING)
    relevance_threads = []
    for record in read_json_lines(FORUM_PATHS[QATAR_LIVING]):
        thread = threads_by_id[record["id"]]
        labels = {answer["id"]: answer.get("relevance") for answer in record.get("answers", [])}
        labelled_answers = [
            (answer, labels[answer.id] == RELEVANT_LABEL)
            for answer in thread.answers
            if labels[answer.id]
        ]
        is_in_task_8 = any(name.startswith("answers") for name in record.get("also_in", []))
        relevance_threads.append(
            RelevanceThread(
                thread=thread, labelled_answers=labelled_answers, is_in_task_8=is_in_task_8
            )
        )
    return relevance_threads


def load_model_labelled_questions(forum_name: str) -> list[Thread]:
    """Return copies of the forum's threads in `question-labels.tsv`, with those labels."""
    threads_by_id = load_forum_threads(forum_name)
    return [
        replace(threads_by_id[row["thread"]], label=row["label"])
        for row in _read_tsv("question-labels.tsv")
        if row["forum"] == forum_name
    ]


def load_unfiltered_answer_threads() -> list[Thread]:
    """Return Task 8's train and dev answer threads, with their irrelevant replies restored.

    Task 8 removed irrelevant replies from these splits but not from the test split. They are
    restored from the Qatar Living corpus and labelled non-factual.
    """
    labelled_answers_by_question = {
        _make_question_key(original.thread): original.labelled_answers
        for original in load_relevance_threads()
        if original.is_in_task_8
    }
    threads = load_semeval_threads(Task.ANSWERS, "train", "dev")
    for thread in threads:
        existing_keys = {_make_text_key(answer.body) for answer in thread.answers}
        for answer, is_relevant in labelled_answers_by_question.get(_make_question_key(thread), []):
            if not is_relevant and _make_text_key(answer.body) not in existing_keys:
                thread.answers.append(replace(answer, label="nonfactual"))
        thread.answers.sort(key=lambda answer: answer.created or 0)
    return threads


def make_question_example(thread: Thread, weight: float = 1.0) -> Example:
    """Return an example whose target is the one-hot encoding of `thread.label`."""
    target = [float(label == thread.label) for label in Task.QUESTIONS.labels]
    return Example(Post(thread), target, weight)


def make_claim_example(post: Post, claim_probability: float, weight: float = 1.0) -> Example:
    """Return an example for the answer classifier, whose classes are claim and non-factual."""
    return Example(post, [claim_probability, 1 - claim_probability], weight)


def build_cross_domain_question_examples() -> list[Example]:
    """Return model-labelled questions from forums other than Qatar Living, and synthetic ones."""
    examples = []
    for forum_name in FORUM_PATHS:
        if forum_name != QATAR_LIVING:
            examples.extend(map(make_question_example, load_model_labelled_questions(forum_name)))
    for row in _read_tsv("written-questions.tsv"):
        examples.append(make_question_example(Thread(**row), SYNTHETIC_QUESTION_WEIGHT))
    return examples


def build_relevance_reply_examples() -> list[Example]:
    """Return weakly labelled replies to Qatar Living's factual questions outside Task 8's answers.

    An irrelevant reply is non-factual, and a relevant one gets a soft target.
    """
    questions = [
        *load_semeval_threads(Task.QUESTIONS, "train", "dev"),
        *load_model_labelled_questions(QATAR_LIVING),
    ]
    factual_keys = {_make_question_key(thread) for thread in questions if thread.label == "factual"}
    examples = []
    for original in load_relevance_threads():
        if original.is_in_task_8 or _make_question_key(original.thread) not in factual_keys:
            continue
        for answer, is_relevant in original.labelled_answers:
            post = Post(original.thread, answer)
            probability = RELEVANT_REPLY_CLAIM_PROBABILITY if is_relevant else 0.0
            examples.append(make_claim_example(post, probability, RELEVANCE_LABELLED_REPLY_WEIGHT))
    return examples


def build_cross_domain_reply_examples() -> list[Example]:
    """Return answers from `CLAIM_FORUMS`, model-labelled replies, and synthetic replies."""
    examples = []
    for forum_name in CLAIM_FORUMS:
        threads = load_model_labelled_questions(forum_name)
        factual_threads = [thread for thread in threads if thread.label == "factual"]
        for post in Task.ANSWERS.list_posts(factual_threads):
            examples.append(make_claim_example(post, claim_probability=1.0))
    for row in _read_tsv("reply-labels.tsv"):
        thread = load_forum_threads(row["forum"])[row["thread"]]
        [answer] = (answer for answer in thread.answers if answer.id == row["answer"])
        post = Post(thread, answer)
        probability = float(row["label"] == "claim")
        examples.append(make_claim_example(post, probability, MODEL_LABELLED_REPLY_WEIGHT))
    for row in _read_tsv("written-replies.tsv"):
        answer = Answer(body=row["reply"])
        post = Post(Thread(title=row["title"], answers=[answer]), answer)
        probability = float(row["label"] == "claim")
        examples.append(make_claim_example(post, probability, SYNTHETIC_REPLY_WEIGHT))
    return examples


def _make_question_key(thread: Thread) -> str:
    return _make_text_key(Post(thread).text)


def _make_text_key(text: str) -> str:
    """Return a key that matches copies of a post whose ids and punctuation differ."""
    return remove_non_alphanumeric(text.lower())[:MAX_TEXT_KEY_CHARACTERS]


def _read_tsv(filename: str) -> list[dict[str, str]]:
    with (LABEL_DIRECTORY / filename).open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
