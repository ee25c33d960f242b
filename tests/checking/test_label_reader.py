"""Reading labels from CSV tables and from thread files."""

import pytest

from tests.support.checking import build_answer, build_thread
from threadwise import ThreadwiseError
from threadwise.checking.label_reader import read_labelled_threads


def test_table_may_have_bom_title_line_semicolons_and_label_variants(write_label_table):
    path = write_label_table(
        "\N{BYTE ORDER MARK}My labels\n"
        "\n"
        "Question;Answer;Label\n"
        "Hi all;;Socialising\n"
        ";;\n"
        "When?;At six.;TRUE\n"
        "When?;lol;Non-Factual\n"
        "Who?;Me;\n"
    )
    question_thread, answer_thread = read_labelled_threads(path)
    assert (question_thread.title, question_thread.label) == ("Hi all", "socializing")
    labelled_answers = [(answer.body, answer.label) for answer in answer_thread.answers]
    assert labelled_answers == [("At six.", "true"), ("lol", "nonfactual")]


def test_body_column_holds_the_answer_if_there_is_no_answer_column(write_label_table):
    path = write_label_table("text,label\nAt six.,true\nlol,nonfactual\n")
    first, second = read_labelled_threads(path)
    assert (first.body, [answer.body for answer in first.answers]) == ("", ["At six."])
    assert (second.body, [answer.body for answer in second.answers]) == ("", ["lol"])


def test_table_text_is_normalized_like_imported_text(write_label_table):
    title = "Which\N{NO-BREAK SPACE}cafe\N{COMBINING ACUTE ACCENT}?"
    [thread] = read_labelled_threads(write_label_table(f"title,label\n{title},factual\n"))
    assert thread.title == "Which café?"


@pytest.mark.parametrize(
    ("table_text", "expected_message"),
    [
        ("title,label\nWhy?,factual\nHow?,fact\n", "line 3: unknown label 'fact'"),
        ("title,label\n,opinion\n", "line 2: the row has a label but no text"),
        ("title,answer,label\nWhy?,,true\n", "line 2: 'true' is a label for an answer"),
        ("title,answer,label\nWhy?,Cold.,factual\n", "line 2: 'factual' is a label for a question"),
        ("title,kind\nWhy?,factual\n", "no column named 'label'"),
    ],
)
def test_invalid_table_is_rejected(forum, write_label_table, table_text, expected_message):
    with pytest.raises(ThreadwiseError, match=expected_message):
        forum.classifier_training.train_classifiers(write_label_table(table_text))
    assert not forum.path.exists()


def test_error_for_unknown_label_in_thread_file_identifies_the_post(forum, write_json_lines):
    path = write_json_lines(
        build_thread("a", "Why?"),
        build_thread("b", "How?", build_answer("ann", "Like so.", label="maybe")),
    )
    expected_message = "row 2: answer 'b-1' of thread 'b' has the unknown label 'maybe'"
    with pytest.raises(ThreadwiseError, match=expected_message):
        forum.classifier_training.train_classifiers(path)


def test_json_line_that_resembles_a_csv_header_is_read_as_a_thread(write_json_lines):
    record = {"title": "Which goes first, question, label, or text?", "label": "Opinion"}
    [thread] = read_labelled_threads(write_json_lines(record))
    assert thread.label == "opinion"
