"""Splitting text into the terms that lexical matching compares."""

import re
from functools import lru_cache
from zlib import crc32

MAX_TOKENIZED_CHARACTERS = 2000  # a post states its subject within this prefix

# Chinese and Japanese have no spaces, so each of their characters is a word.
_CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"
_WORD_PATTERN = re.compile(f"[{_CJK_RANGES}]|[^\\W{_CJK_RANGES}]{{2,}}")
_MIN_PLURAL_LENGTH = 4
# English only. In other languages, IDF weighting gives such words little weight.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """
        about after all also am an and any are as at be been before but by can could did do does
        for from get had has have how if in into is it its just like me more my no not of on one or
        should so some than that the their them then there they this to was we were what when where
        which who why will with would you your
        """,
    )
)


def hash_words(text: str) -> set[int]:
    """Return the hashes of the distinct words in `text`, excluding stop words.

    Hashing needs no vocabulary, so a new post never changes the terms of an earlier one.
    """
    distinct_words = set(_WORD_PATTERN.findall(text[:MAX_TOKENIZED_CHARACTERS].casefold()))
    return set(map(_hash_word, distinct_words - _STOP_WORDS))


def hash_term(name: str) -> int:
    """Return the case-insensitive 32-bit hash of a word, tag or category name."""
    return crc32(name.casefold().encode(errors="replace"))


@lru_cache(maxsize=2**16)
def _hash_word(word: str) -> int:
    """Hash `word` without its English plural suffix."""
    is_plural = len(word) >= _MIN_PLURAL_LENGTH and word.endswith("s") and not word.endswith("ss")
    return hash_term(word[:-1] if is_plural else word)
