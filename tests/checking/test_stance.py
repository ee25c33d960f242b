"""Sentence extraction, quantity extraction and the stance rules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadwise.checking.quantities import extract_quantities
from threadwise.checking.sentences import Sentence, extract_sentences
from threadwise.checking.stance import compare_sentences, is_correction, parse_yes_no


def detect_stance(claim_text, evidence_text, similarity=0.8):
    claim = Sentence.from_text(claim_text)
    evidence = Sentence.from_text(evidence_text)
    relation = compare_sentences(claim, evidence, similarity)
    return relation.stance if relation else None


@pytest.mark.parametrize(
    ("left_text", "right_text", "expected_stance"),
    [
        ("You need a visa.", "You don\u2019t need a visa.", "conflicts"),
        ("A visa is required.", "You do not need a visa.", "conflicts"),
        ("Tinted windows are legal.", "Tinted windows are illegal.", "conflicts"),
        ("The fine is QR 6,000.", "The fine is 3000 riyals.", "conflicts"),
        ("It listens on port 8080.", "It listens on port 3000.", "conflicts"),
        ("It takes 3 retries.", "It takes five retries.", "conflicts"),
        ("Water boils at 100 degrees.", "Water boils at 80°C.", "conflicts"),
        ("The office closes at 5 pm.", "The office closes at 8pm.", "conflicts"),
        ("The tower was built in 1889.", "The tower was built in 1920.", "conflicts"),
        ("The limit is 120 psi.", "The limit is 40 psi.", "conflicts"),
        ("The default port is 8080.", "The default port is 3000.", "conflicts"),
        (
            "The capital of Australia is Sydney.",
            "Canberra is the capital of Australia.",
            "conflicts",
        ),
        ("Try the bakery counter at Aldi.", "Try the bakery counter at Lidl.", None),
        ("Connect the red wire first.", "Connect the black wire first.", None),
        ("The fine is Qrs. 6k.", "The fine is 6;000 QR.", "agrees"),
        ("It lasts a year, so 12 months.", "It lasts 1 year.", "agrees"),
        ("It takes 2-4 weeks.", "It takes 20 days.", "agrees"),
        ("Smoking is not allowed.", "Smoking is forbidden.", "agrees"),
        ("It is not impossible to renew it.", "It is possible to renew it.", "agrees"),
        ("Renew it if you do not have one.", "Renew it if you have one.", "agrees"),
        ("Some beers age well.", "Pale beers don't age well.", None),
        ("The shop does not deliver.", "The shop opens early.", None),
    ],
)
def test_stance_is_detected_in_both_directions(left_text, right_text, expected_stance):
    assert detect_stance(left_text, right_text) == expected_stance
    assert detect_stance(right_text, left_text) == expected_stance


def test_sentences_with_low_similarity_have_no_stance():
    stance = detect_stance("The visa lasts 30 days.", "The warranty lasts 60 days.", similarity=0.4)
    assert stance is None


@given(st.text() | st.text("0123456789,.k- $daysnot'"))
def test_identical_sentences_agree(text):
    assert detect_stance(text, text, similarity=1.0) == "agrees"


def test_version_numbers_identifiers_and_urls_are_not_quantities():
    assert extract_quantities("upgrade to 1.2.3 libraries or x264 encoders") == {}
    assert Sentence.from_text("See https://example.org/5-days for it.").quantities == {}


def test_extract_sentences_skips_questions_introductions_code_and_urls():
    text = (
        "Did you try it? The fine is Qrs. 500 in all.\n"
        "Run this:\n"
        "x = f(); y = g();\n"
        "https://example.org"
    )
    sentences = extract_sentences(text)
    assert [sentence.text for sentence in sentences] == ["The fine is Qrs. 500 in all."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yes, you can.", "yes"),
        ("No.", "no"),
        ("No idea.", None),
        ("No-one knows.", None),
        ("Yes and no.", None),
    ],
)
def test_parse_yes_no_accepts_only_explicit_answers(text, expected):
    assert parse_yes_no(text) == expected


def test_correction_must_start_the_reply():
    assert is_correction("Sorry, that's not true. It shuts at five.")
    assert is_correction("Wrong! It shuts at five.")
    assert not is_correction("Wrong passwords lock the account.")
    assert not is_correction("Many believe it shuts at six, but this is incorrect.")
