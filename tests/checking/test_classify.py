"""Question classification with the bundled classifier."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadwise import Forum, Thread, ThreadwiseError
from threadwise.checking.language import is_english
from threadwise.checking.tasks import Task
from threadwise.evaluation.classification_metrics import evaluate_predictions

PUBLISHED_ORCA_ACCURACY = 0.727
LIST_HEAVY_IMPORTS_SCRIPT = """
import sys

from threadwise import Answer, Forum, Thread

forum = Forum()
forum.classify("Why?")
forum.check(Thread(title="Why?", answers=[Answer(body="It is cold.")]))
print(sorted({"torch", "sklearn", "scipy", "lxml"} & set(sys.modules)))
"""


@pytest.fixture(scope="module")
def empty_forum(tmp_path_factory):
    """A forum whose directory does not exist, shared so that the encoder is loaded once."""
    return Forum(tmp_path_factory.mktemp("empty") / "forum")


@pytest.mark.parametrize(
    ("title", "expected_label"),
    [
        ("What is the boiling point of ethanol?", "factual"),
        ("How do I rotate a PDF from the command line?", "factual"),
        ("Which tent would you recommend for a family?", "opinion"),
        ("Should I take the job in Leeds or stay where I am?", "opinion"),
        ("Merry Christmas to you all!", "socializing"),
    ],
)
def test_classify_predicts_label_without_creating_a_forum(empty_forum, title, expected_label):
    assert empty_forum.classify(title).label == expected_label
    assert not empty_forum.path.exists()


@pytest.mark.parametrize(
    "title",
    [
        "???",
        "🙂",
        "https://example.org/page",
        "Comment est-ce que je peux renouveler mon visa ?",
        "Wie kann ich mein Passwort ändern?",
        "¿Dónde puedo comprar una tarjeta SIM?",
        "如何更改密码",
        "Как установить Python?",
    ],
)
def test_unsupported_text_gets_a_note_and_uniform_probabilities(empty_forum, title):
    classification = empty_forum.classify(title)
    assert classification.label is None
    assert max(classification.probabilities.values()) == pytest.approx(1 / 3)
    assert classification.note


@pytest.mark.parametrize(
    "title", ["Segfault glTexImage2D", "Is the café in São Paulo open?", "What does 猫 mean?"]
)
def test_is_english_accepts_identifiers_and_loanwords(title):
    assert is_english(title)


def test_classify_rejects_an_empty_question(empty_forum):
    with pytest.raises(ThreadwiseError, match="no text"):
        empty_forum.classify("  ")


def test_classify_threads_returns_no_label_for_an_empty_question(empty_forum):
    classifications = empty_forum.classify_threads([Thread(), Thread(title="Hello all!")])
    assert [classification.label for classification in classifications] == [None, "socializing"]


def test_long_text_is_truncated(empty_forum):
    body = "Where is the setting for the upload limit? " * 100
    expected = empty_forum.classify("Upload limit", body=body)
    assert empty_forum.classify("Upload limit", body=body * 1000) == expected


@given(st.text())
def test_probabilities_sum_to_one_and_are_independent_of_the_batch(empty_forum, title):
    [single] = empty_forum.classify_threads([Thread(title=title)])
    batched, _ = empty_forum.classify_threads([Thread(title=title), Thread(title="Hi")])
    assert sum(single.probabilities.values()) == pytest.approx(1)
    assert batched.probabilities == pytest.approx(single.probabilities)


@pytest.mark.parametrize("encoder_name", ["none", "None"])
def test_classify_rejects_a_different_encoder(empty_forum, encoder_name):
    with pytest.raises(ThreadwiseError, match="works with no other"):
        empty_forum.classify("Where is it?", encoder=encoder_name)


def test_classify_command_prints_one_json_line_per_thread(run_command, write_json_lines):
    path = write_json_lines(
        {"id": "1", "title": "When does the pool open?"}, {"title": "Good morning everyone :)"}
    )
    lines = run_command("classify", "--threads", path, "--json").splitlines()
    first, second = map(json.loads, lines)
    assert (first["id"], first["label"]) == ("1", "factual")
    assert (second["id"], second["label"]) == (None, "socializing")


def test_inference_imports_no_heavy_library(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", LIST_HEAVY_IMPORTS_SCRIPT],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.stdout.strip() == "[]", process.stderr


@pytest.mark.slow
def test_bundled_classifier_exceeds_orca_accuracy_on_semeval(empty_forum, data):
    threads = list(empty_forum.read_threads(data / "semeval2019" / "questions_test.xml"))
    predictions = list(empty_forum.classify_threads(threads))
    metrics = evaluate_predictions(Task.QUESTIONS, Task.QUESTIONS.list_posts(threads), predictions)
    assert metrics.accuracy.value > PUBLISHED_ORCA_ACCURACY
