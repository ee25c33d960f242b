"""The vocabularies that a baseline learns in training: subword tokens, tags and members."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from threadwise.records import Thread
from threadwise.routing.arrays import Indices
from threadwise.text.tokenization import MAX_TOKENIZED_CHARACTERS

MAX_VOCABULARY_SIZE = 30_000
MIN_MERGE_FREQUENCY = 5  # A rarer word is split into subword tokens.
MIN_NAME_FREQUENCY = 2  # Rarer names share `UNKNOWN_ROW`, so that this row is trained too.
UNKNOWN_ROW = 0
DIGEST_DTYPE = np.dtype("<i8")


def build_question_text(thread: Thread) -> str:
    """Return the title and the body of `thread` as one string."""
    return f"{thread.title} {thread.body}".strip()


def train_tokenizer(texts: Iterable[str]) -> Tokenizer:
    """Train a lowercasing byte-level BPE tokenizer on `texts`. Token id 0 is padding."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=MAX_VOCABULARY_SIZE,
        min_frequency=MIN_MERGE_FREQUENCY,
        special_tokens=["[PAD]"],
        show_progress=False,
    )
    tokenizer.train_from_iterator((text[:MAX_TOKENIZED_CHARACTERS] for text in texts), trainer)
    return tokenizer


def tokenize_texts(tokenizer: Tokenizer, texts: Iterable[str]) -> list[list[int]]:
    """Return the token ids of the first `MAX_TOKENIZED_CHARACTERS` of each of `texts`."""
    truncated_texts = [text[:MAX_TOKENIZED_CHARACTERS] for text in texts]
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(truncated_texts)]


@dataclass(frozen=True)
class HashedVocabulary:
    """Maps each known name to an embedding row from 1 on, and any other to `UNKNOWN_ROW`.

    It stores digests, so a saved model contains no member id in plain text.
    """

    digests: Indices  # Sorted.

    @classmethod
    def from_names(
        cls, names: Iterable[str | None], min_frequency: int = MIN_NAME_FREQUENCY
    ) -> HashedVocabulary:
        """Build the vocabulary of the names that occur at least `min_frequency` times."""
        counts = Counter(name for name in names if name)
        frequent_names = [name for name, count in counts.items() if count >= min_frequency]
        return cls(np.sort(_hash_names(frequent_names)))

    def __len__(self) -> int:
        """Return the number of rows, including `UNKNOWN_ROW`."""
        return len(self.digests) + 1

    def find_rows(self, names: Sequence[str | None]) -> Indices:
        """Return the row of each of `names`."""
        digests = _hash_names(names)
        starts = self.digests.searchsorted(digests, "left")
        stops = self.digests.searchsorted(digests, "right")
        return np.where(stops > starts, stops, UNKNOWN_ROW)


def _hash_names(names: Sequence[str | None]) -> Indices:
    encoded_names = ((name or "").encode(errors="replace") for name in names)
    digests = (blake2b(name, digest_size=DIGEST_DTYPE.itemsize).digest() for name in encoded_names)
    return np.frombuffer(b"".join(digests), DIGEST_DTYPE)
