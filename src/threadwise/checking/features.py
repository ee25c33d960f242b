"""Feature extraction for the linear classifiers.

Dense features represent a post's topic and context. Hashed word n-grams represent its phrasing.
Saved weights depend on the column order, the scaling constants and the hash function, so changing
any of them invalidates every saved classifier.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from threadwise.checking.language import URL_PATTERN
from threadwise.checking.tasks import Post, Task, list_distinct_threads
from threadwise.records import Thread
from threadwise.text.encoder import Encoder

EncodeFunction = Callable[[Sequence[tuple[str, str]]], NDArray[np.float16]]
"""Maps (thread id, text) pairs to unit-norm embeddings of shape (pair_count, dimension).

The thread id lets a persistent cache delete an embedding together with its thread.
"""

HASH_BUCKET_COUNT = 2**14
MAX_TEXT_CHARACTERS = 1500
MAX_WORD_COUNT = 100
MAX_REPLY_POSITION = 10

# L2 norms of feature blocks, relative to the post's unit-norm embedding. All weights share one L2
# penalty, so a block with a larger norm is regularized less.
NGRAM_BLOCK_NORM = 2.0
CATEGORY_BLOCK_NORM = 0.5
# Multipliers of scalar features, which control regularization in the same way.
LOG_WORD_COUNT_SCALE = 0.25
LOG_POSITION_SCALE = 0.5
INDICATOR_SCALE = 0.5

# Words, runs of "?" and "!", emoticons and ellipses.
TOKEN_PATTERN = re.compile(r"\w+|[?!]+|[:;]-?[)(dp]|\.\.+")
NUMBER_PATTERN = re.compile(r"\d+")
START_TOKEN = "^"
URL_TOKEN = "link"
NUMBER_TOKEN = "0"


@dataclass(frozen=True, slots=True)
class Features:
    """The features of a batch of posts.

    Attributes:
        dense: Shape (post_count, dense_dimension): embedding, context and surface features.
        ngram_buckets: For each post, the sorted distinct hash buckets of its unigrams and bigrams.
    """

    dense: NDArray[np.float32]
    ngram_buckets: list[list[int]]


def make_encode_function(encoder: Encoder) -> EncodeFunction:
    """Return an uncached `EncodeFunction` for `encoder`.

    It rounds to float16 like the persistent embedding cache, so that a post gets the same result
    from a file and from the store.
    """

    def encode(keyed_texts: Sequence[tuple[str, str]]) -> NDArray[np.float16]:
        texts = [text for _, text in keyed_texts]
        return encoder.encode(texts).astype(np.float16)

    return encode


def cache_embeddings(encode: EncodeFunction) -> EncodeFunction:
    """Wrap `encode` with an unbounded in-memory cache."""
    cache: dict[tuple[str, str], NDArray[np.float16]] = {}

    def encode_with_cache(keyed_texts: Sequence[tuple[str, str]]) -> NDArray[np.float16]:
        if not keyed_texts:
            return encode([])  # shape (0, dimension)
        missing_keys = list(set(keyed_texts).difference(cache))
        if missing_keys:
            cache.update(zip(missing_keys, encode(missing_keys), strict=True))
        return np.array([cache[key] for key in keyed_texts])

    return encode_with_cache


def compute_features(task: Task, posts: Sequence[Post], encode: EncodeFunction) -> Features:
    """Compute the features of `posts`, which must not be empty, for `task`."""
    embeddings = encode([(post.thread.id, post.text) for post in posts]).astype(np.float32)
    if task is Task.QUESTIONS:
        context_features = _compute_category_features(posts, encode)
    else:
        context_features = _compute_reply_features(posts, embeddings, encode)
    texts = [post.text[:MAX_TEXT_CHARACTERS] for post in posts]
    surface_features = np.array([_compute_surface_features(text) for text in texts], np.float32)
    return Features(
        dense=np.hstack([embeddings, context_features, surface_features]),
        ngram_buckets=[_hash_ngrams(text) for text in texts],
    )


def compute_bucket_value(bucket_count: int) -> float:
    """Return the value that gives `bucket_count` active buckets the norm `NGRAM_BLOCK_NORM`."""
    return NGRAM_BLOCK_NORM / math.sqrt(max(bucket_count, 1))


def _compute_category_features(
    posts: Sequence[Post], encode: EncodeFunction
) -> NDArray[np.float32]:
    """Return the scaled embedding of each post's category name, or zeros without a category.

    Embedding the name transfers between forums: "Off-topic" is close to another forum's "Funnies".
    """
    categories = [post.thread.category or "" for post in posts]
    distinct_categories = list(dict.fromkeys(categories))
    embeddings = encode([("", category) for category in distinct_categories]).astype(np.float32)
    features_by_category = {}
    for category, embedding in zip(distinct_categories, embeddings, strict=True):
        scale = CATEGORY_BLOCK_NORM if category else 0.0
        features_by_category[category] = embedding * scale
    return np.array([features_by_category[category] for category in categories])


def _compute_reply_features(
    posts: Sequence[Post], embeddings: NDArray[np.float32], encode: EncodeFunction
) -> NDArray[np.float32]:
    """Return each reply's cosine similarity to its question, then its conversation features."""
    question_keys = [(post.thread.id, Post(post.thread).text) for post in posts]
    distinct_keys = list(dict.fromkeys(question_keys))
    question_embeddings = dict(zip(distinct_keys, encode(distinct_keys), strict=True))
    similarities = [
        embedding @ question_embeddings[key]
        for embedding, key in zip(embeddings, question_keys, strict=True)
    ]

    features_by_answer = {}  # keyed by object identity, since answer ids may be empty
    for thread in list_distinct_threads(posts):
        for answer, row in zip(thread.answers, _iterate_conversation_features(thread), strict=True):
            features_by_answer[id(answer)] = row
    conversation_features = [features_by_answer[id(post.answer)] for post in posts]
    return np.column_stack([similarities, conversation_features]).astype(np.float32)


def _iterate_conversation_features(thread: Thread) -> Iterator[list[float]]:
    """Yield the position and authorship features of each reply in `thread`.

    Factual answers become less likely as members post again, and after the asker has replied.
    """
    previous_authors: set[str] = set()
    for position, answer in enumerate(thread.answers):
        is_by_asker = answer.author is not None and answer.author == thread.author
        is_repeat_author = answer.author in previous_authors
        log_position = math.log1p(min(position, MAX_REPLY_POSITION))
        has_asker_replied = thread.author in previous_authors
        yield [
            is_by_asker,
            is_repeat_author,
            log_position * LOG_POSITION_SCALE,
            has_asker_replied * INDICATOR_SCALE,
        ]
        if answer.author:
            previous_authors.add(answer.author)


def _compute_surface_features(text: str) -> list[float]:
    """Return the log word count of `text`, then indicators for punctuation, digits and URLs."""
    prose = URL_PATTERN.sub("", text).strip()
    log_word_count = math.log1p(min(len(prose.split()), MAX_WORD_COUNT))
    indicators = [
        "?" in prose,
        prose.endswith("?"),
        "!" in prose,
        NUMBER_PATTERN.search(prose) is not None,
        "://" in text,
    ]
    scaled_indicators = [indicator * INDICATOR_SCALE for indicator in indicators]
    return [log_word_count * LOG_WORD_COUNT_SCALE, *scaled_indicators]


def _hash_ngrams(text: str) -> list[int]:
    """Return the sorted distinct hash buckets of the unigrams and bigrams in `text`."""
    normalized_text = URL_PATTERN.sub(URL_TOKEN, text.lower())
    normalized_text = NUMBER_PATTERN.sub(NUMBER_TOKEN, normalized_text)
    unigrams = TOKEN_PATTERN.findall(normalized_text)
    bigrams = [" ".join(pair) for pair in pairwise([START_TOKEN, *unigrams])]
    return sorted({crc32(ngram.encode()) % HASH_BUCKET_COUNT for ngram in unigrams + bigrams})
