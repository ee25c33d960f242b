"""English detection by script and stop words, for classifiers trained on English only.

The rule accepts text unless there is evidence of another language. Character n-gram detectors must
choose a language for every input, and reject many short or technical English titles.
"""

import re
import unicodedata

MAX_SAMPLE_CHARACTERS = 1000
MAX_NON_LATIN_FRACTION = 0.5
MIN_FOREIGN_WORD_COUNT = 2  # English text often contains one loanword or name

WORD_PATTERN = re.compile(r"[^\W\d_]+")
URL_PATTERN = re.compile(r"(?:https?://|www\.)\S+")
ENGLISH_STOP_WORDS = frozenset(
    WORD_PATTERN.findall(
        """
        about after all also and any anyone are at be been best between but by can could does
        for from get good has have help how i if is it its know my need not of or please should
        than thanks that the their there these they this to use using want way were what when
        where which who why with would you your
        """
    )
)
# The most frequent words of other Latin-script languages, excluding those frequent in English.
FOREIGN_STOP_WORDS = frozenset(
    WORD_PATTERN.findall(
        """
        le les des du une est et que qui quel quelle pour dans pas sur avec ce cette je vous
        nous il elle sont mais ou où comment pourquoi peut faut être au aux très ça qu un en la
        de
        der das und ist nicht ich ein eine einen wie mit für von zu auf sie wir ein kann gibt wo
        welche warum wird sind auch oder bei dem mein meine habe ja nein brauche
        el los las una es por para con cómo qué cuál dónde cuánto del se su puedo pero más sí
        tiene hay mi
        não uma você como qual onde da em é são posso muito meu na
        di che è non sono della gli cosa perché dove può ho anche questo si
        het een ik niet hoe voor zijn waar dat ook mijn
        och är jag att det inte hur på og ikke jeg hvordan är mikä miten onko
        nie się jak czy jest że jaki je jsem bir için bu ve nedir
        yang dan tidak apa bagaimana untuk saya dengan ini ang ng mga ako ko po ba sa không của
        là tôi có
        """
    )
)


def has_words(text: str) -> bool:
    """Return whether the start of `text` contains a letter outside of URLs."""
    return WORD_PATTERN.search(_extract_sample(text)) is not None


def is_english(text: str) -> bool:
    """Return whether the start of `text` may be English.

    The result is False if most of it is in a non-Latin script, or if its distinct accented words
    and foreign stop words outnumber its distinct English stop words.
    """
    words = WORD_PATTERN.findall(_extract_sample(text).lower())
    non_ascii_words = [word for word in words if not word.isascii()]
    non_latin_words = [word for word in non_ascii_words if not _is_latin_script(word)]
    # Lengths are in UTF-8 bytes, which weights one Chinese character like three English letters.
    if _count_bytes(non_latin_words) > MAX_NON_LATIN_FRACTION * _count_bytes(words):
        return False
    accented_words = set(non_ascii_words).difference(non_latin_words)
    foreign_word_count = len(accented_words | FOREIGN_STOP_WORDS.intersection(words))
    if foreign_word_count < MIN_FOREIGN_WORD_COUNT:
        return True
    return foreign_word_count <= len(ENGLISH_STOP_WORDS.intersection(words))


def _extract_sample(text: str) -> str:
    return URL_PATTERN.sub("", text[:MAX_SAMPLE_CHARACTERS])


def _is_latin_script(word: str) -> bool:
    """Return whether the highest code point in `word` is a Latin letter."""
    return unicodedata.name(max(word), "").startswith("LATIN")


def _count_bytes(words: list[str]) -> int:
    return len("".join(words).encode())
