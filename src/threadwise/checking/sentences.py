"""Sentence splitting, and the lexical analysis that stance detection compares."""

import re
from dataclasses import dataclass
from itertools import islice

from threadwise.checking.language import ENGLISH_STOP_WORDS, URL_PATTERN
from threadwise.checking.quantities import Interval, extract_quantities

MAX_ANSWER_CHARACTERS = 4000
MAX_SENTENCE_CHARACTERS = 400
MAX_SENTENCE_COUNT = 12
MIN_SENTENCE_WORD_COUNT = 2
MAX_CODE_SYMBOL_COUNT = 1  # a sentence with more is treated as source code

SENTENCE_BOUNDARY_PATTERN = re.compile(
    r"\n+"
    # Whitespace after terminal punctuation, except in abbreviations such as "J.", "Dr." and "Qrs.".
    r"|(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b[A-Z][a-z]\.)(?<!\bQrs\.)\s+"
    r"|(?<=\.\.)(?=\w)"  # an ellipsis with no following space
)
CLAUSE_BOUNDARY_PATTERN = re.compile(
    r"[,;:.()]|\b(?:but|because|so|and|although|though|however|whereas)\b"
)
CODE_SYMBOL_PATTERN = re.compile(r"[{}<>=\\]|::|\(\)")
# The remainder of a clause after a condition or an expression of uncertainty asserts nothing.
NON_ASSERTION_PATTERN = re.compile(
    r"\b(?:if|unless|whether|when|not (?:only|just|sure))\b.*|(?:n't|not) (?:know|think)\b.*"
)
NEGATION_PATTERN = re.compile(r"\b(?:no|not|never|cannot|(?:do|does|did|is|are|ca|wo)nt)\b|n't\b")
HEDGE_PATTERN = re.compile(
    r"\b(?:may|might|maybe|perhaps|some|sometimes|many|few|not (?:all|always))\b"
)
# "The X is Y" or "Y is the X". "The best" is excluded because it introduces an opinion.
DEFINITE_DESCRIPTION_PATTERN = re.compile(r"^the (?!best).* (?:is|was) |\b(?:is|was) the (?!best)")
LOWERCASE_WORD_PATTERN = re.compile(r"[a-z]{2,}")
CAPITALIZED_WORD_PATTERN = re.compile(r"\b[A-Z]\w+")
NUMERAL_PATTERN = re.compile(r"\b\d+(?:[.,]\d+)*")
SUFFIX_PATTERN = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")

# These verbs are frequent, but a claim can affirm or negate them: "you do not need a visa".
CONTENT_VERBS = {"need", "get", "use"}
# Function words, and what is left of contractions once "n't" is removed.
EXTRA_STOP_WORDS = LOWERCASE_WORD_PATTERN.findall(
    "an as ca did do don doesn isn aren wo even in longer no on really so we will yet"
)
STOP_WORDS = ENGLISH_STOP_WORDS.difference(CONTENT_VERBS).union(EXTRA_STOP_WORDS)
# Maps synonyms to one form, and makes implicit negation explicit.
CANONICAL_PHRASES = {
    **dict.fromkeys(["illegal", "forbidden", "prohibited", "banned"], "not allowed"),
    **dict.fromkeys(["legal", "permitted"], "allowed"),
    **dict.fromkeys(["unnecessary", "optional"], "not need"),
    **dict.fromkeys(["necessary", "mandatory", "compulsory"], "need"),
    **dict.fromkeys(["require", "requires", "required"], "need"),
    **dict.fromkeys(["unsafe", "dangerous"], "not safe"),
    "impossible": "not possible",
    "unavailable": "not available",
    "unsupported": "not supported",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Sentence:
    """A sentence and its lexical features. All stems exclude stop words.

    Attributes:
        stems: The stems of all words.
        affirmed_stems: The stems in clauses that are not negated.
        negated_stems: The first stem after the negation in each negated clause.
        capitalized_stems: The stems of capitalized words, which approximate proper nouns.
        quantities: The numbers that have a unit, by base unit.
        numerals: All numbers written in digits, with or without a unit.
        is_definite: Whether it identifies a unique entity, as in "the capital is Canberra".
        is_hedged: Whether it has a qualifier. "Some do" and "some don't" can both be true.
    """

    text: str
    stems: set[str]
    affirmed_stems: set[str]
    negated_stems: set[str]
    capitalized_stems: set[str]
    quantities: dict[str, list[Interval]]
    numerals: set[str]
    is_definite: bool
    is_hedged: bool

    @classmethod
    def from_text(cls, text: str) -> Sentence:
        """Analyze the single sentence `text`."""
        lowercase_text = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        prose = URL_PATTERN.sub("", lowercase_text)
        canonical_text = LOWERCASE_WORD_PATTERN.sub(_get_canonical_phrase, prose)
        affirmed_stems, negated_stems = _partition_stems_by_polarity(canonical_text)
        capitalized_text = " ".join(CAPITALIZED_WORD_PATTERN.findall(text))
        return cls(
            text=text,
            stems=set(_extract_stems(canonical_text)),
            affirmed_stems=affirmed_stems,
            negated_stems=negated_stems,
            capitalized_stems=set(_extract_stems(capitalized_text.lower())),
            quantities=extract_quantities(prose),
            numerals={numeral.replace(",", "") for numeral in NUMERAL_PATTERN.findall(prose)},
            is_definite=bool(DEFINITE_DESCRIPTION_PATTERN.search(prose)),
            is_hedged=bool(HEDGE_PATTERN.search(prose)),
        )


def extract_sentences(text: str) -> list[Sentence]:
    """Return the first `MAX_SENTENCE_COUNT` declarative sentences of `text`."""
    segments = SENTENCE_BOUNDARY_PATTERN.split(text[:MAX_ANSWER_CHARACTERS])
    candidates = (normalize_whitespace(segment)[:MAX_SENTENCE_CHARACTERS] for segment in segments)
    declaratives = islice(filter(_is_declarative, candidates), MAX_SENTENCE_COUNT)
    return [Sentence.from_text(declarative) for declarative in declaratives]


def normalize_whitespace(text: str) -> str:
    """Strip `text` and replace each run of whitespace with one space."""
    return " ".join(text.split())


def _is_declarative(sentence: str) -> bool:
    """Return False for questions, list introductions, source code and bare URLs."""
    prose = URL_PATTERN.sub("", sentence)
    return (
        len(prose.split()) >= MIN_SENTENCE_WORD_COUNT
        and not prose.endswith(("?", ":"))
        and len(CODE_SYMBOL_PATTERN.findall(prose)) <= MAX_CODE_SYMBOL_COUNT
    )


def _get_canonical_phrase(match: re.Match[str]) -> str:
    word = match[0]
    return CANONICAL_PHRASES.get(word, word)


def _partition_stems_by_polarity(text: str) -> tuple[set[str], set[str]]:
    """Return the affirmed and the negated stems of `text`, omitting stems that are both."""
    affirmed_stems: set[str] = set()
    negated_stems: set[str] = set()
    for clause in CLAUSE_BOUNDARY_PATTERN.split(text):
        assertion = NON_ASSERTION_PATTERN.sub("", clause)
        segments = NEGATION_PATTERN.split(assertion)
        negation_count = len(segments) - 1
        # A contrast such as "wine, not beer" negates no statement about beer.
        is_contrast = clause.lstrip().startswith("not ")
        if negation_count % 2 == 0:
            affirmed_stems.update(_extract_stems(" ".join(segments)))
        elif not is_contrast:
            stems_after_negation = _extract_stems(segments[1])
            negated_stems.update(stems_after_negation[:1])
    return affirmed_stems - negated_stems, negated_stems - affirmed_stems


def _extract_stems(lowercase_text: str) -> list[str]:
    words = LOWERCASE_WORD_PATTERN.findall(lowercase_text)
    return [SUFFIX_PATTERN.sub("", word) for word in words if word not in STOP_WORDS]
