"""Skip-gram with negative sampling (Mikolov et al., 2013), for tokens, graph nodes and paragraphs.

The gradients are computed explicitly, because the overhead of autograd would dominate a step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from threadwise.routing.arrays import Floats, Indices

# The defaults of word2vec.
WINDOW_SIZE = 5
NEGATIVE_COUNT = 5
NOISE_EXPONENT = 0.75
SUBSAMPLING_THRESHOLD = 1e-3

PAIRS_PER_BATCH = 1024
NOISE_TOKENS_PER_BATCH = 32  # All pairs of a batch share them.
NOISE_WEIGHT_EPSILON = 1e-9  # Keeps the noise distribution defined for an empty corpus.
LEARNING_RATE = 0.1
INITIAL_ACCUMULATOR = 1e-4  # AdaGrad's sum of squared gradients, before the first step.

INFERENCE_STEP_COUNT = 20
INFERENCE_NOISE_TOKEN_COUNT = 512
INFERENCE_INITIAL_ACCUMULATOR = 1e-12

type PairBuilder = Callable[[Indices, Indices], tuple[Indices, Indices]]
"""Maps each position's text index and token id to the input and output rows of training pairs."""


@dataclass(frozen=True)
class ParagraphModel:
    """The parameters of a distributed bag of words (DBOW) model that inference needs."""

    output_embeddings: Floats  # (vocabulary, dimension)
    keep_probabilities: Floats  # (vocabulary,), from the subsampling of frequent tokens
    noise_embeddings: Floats  # (INFERENCE_NOISE_TOKEN_COUNT, dimension)

    def infer_embedding(self, token_ids: list[int]) -> Floats:
        """Optimize the training objective for one text, with `output_embeddings` frozen.

        The result is deterministic: it starts from zero, and uses a fixed noise sample.
        """
        embedding = np.zeros(self.output_embeddings.shape[1], np.float32)
        if not token_ids:
            return embedding
        positives = self.output_embeddings[token_ids]
        negatives = self.noise_embeddings
        keep_probabilities = self.keep_probabilities[token_ids]
        positive_weights = keep_probabilities / keep_probabilities.sum()
        negative_weight = NEGATIVE_COUNT / len(negatives)
        accumulator = INFERENCE_INITIAL_ACCUMULATOR
        for _ in range(INFERENCE_STEP_COUNT):
            gradient = positive_weights * expit(-positives @ embedding) @ positives
            gradient -= negative_weight * expit(negatives @ embedding) @ negatives
            accumulator += float(np.mean(gradient**2))
            embedding += LEARNING_RATE / accumulator**0.5 * gradient
        return embedding


class SkipGramTrainer:
    """Trains embeddings on a corpus.

    Attributes:
        token_counts: The number of occurrences of each token id in the corpus.
    """

    def __init__(self, texts: Sequence[Sequence[int]], vocabulary_size: int, seed: int) -> None:
        """Each of `texts` is a sequence of token ids below `vocabulary_size`."""
        self._text_count = len(texts)
        self._token_ids = np.fromiter(chain.from_iterable(texts), np.int64)
        self._text_indices = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
        self.token_counts = np.bincount(self._token_ids, minlength=vocabulary_size)
        self._keep_probabilities = _compute_keep_probabilities(self.token_counts)
        self._rng = np.random.default_rng(seed)

    def train_token_embeddings(self, dimension: int, epoch_count: int) -> Floats:
        """Train each token to predict its neighbours. The shape is (vocabulary, `dimension`)."""
        input_embeddings, _ = self._train_embeddings(
            self._build_context_pairs, len(self.token_counts), dimension, epoch_count
        )
        return input_embeddings

    def train_paragraph_model(self, dimension: int, epoch_count: int) -> ParagraphModel:
        """Train each text to predict its tokens."""
        _, output_embeddings = self._train_embeddings(
            _build_paragraph_pairs, self._text_count, dimension, epoch_count
        )
        noise_ids = self._sample_noise_ids(INFERENCE_NOISE_TOKEN_COUNT)
        return ParagraphModel(
            output_embeddings=output_embeddings,
            keep_probabilities=self._keep_probabilities,
            noise_embeddings=output_embeddings[noise_ids],
        )

    def _build_context_pairs(
        self, text_indices: Indices, token_ids: Indices
    ) -> tuple[Indices, Indices]:
        """Pair tokens within a window of random size, so that close pairs are more frequent."""
        window_sizes = self._rng.integers(1, WINDOW_SIZE + 1, len(token_ids))
        pairs = []
        for distance in range(1, WINDOW_SIZE + 1):
            is_same_text = text_indices[:-distance] == text_indices[distance:]
            is_pair = is_same_text & (window_sizes[distance:] >= distance)
            pairs.append(np.stack([token_ids[:-distance][is_pair], token_ids[distance:][is_pair]]))
        left_ids, right_ids = np.hstack(pairs)
        return np.concatenate([left_ids, right_ids]), np.concatenate([right_ids, left_ids])

    def _train_embeddings(
        self, build_pairs: PairBuilder, input_count: int, dimension: int, epoch_count: int
    ) -> tuple[Floats, Floats]:
        """Return `input_count` input embeddings, and one output embedding per token."""
        initial_inputs = self._rng.uniform(-1 / dimension, 1 / dimension, (input_count, dimension))
        inputs = _AdaGradTable(initial_inputs)
        outputs = _AdaGradTable(np.zeros((len(self.token_counts), dimension)))
        for epoch in range(epoch_count):
            learning_rate = LEARNING_RATE * (1 - epoch / epoch_count)
            batches = self._sample_batches(build_pairs)
            noise_ids = self._sample_noise_ids(len(batches) * NOISE_TOKENS_PER_BATCH)
            noise_batches = torch.from_numpy(noise_ids).view(-1, NOISE_TOKENS_PER_BATCH)
            for pairs, noise_rows in zip(batches, noise_batches, strict=True):
                _run_step(inputs, outputs, pairs, noise_rows, learning_rate)
        return inputs.embeddings.numpy(), outputs.embeddings.numpy()

    def _sample_batches(self, build_pairs: PairBuilder) -> Sequence[Tensor]:
        """Subsample the corpus, and return its shuffled pairs in batches of shape (2, pairs)."""
        keep_probabilities = self._keep_probabilities[self._token_ids]
        keep_mask = self._rng.random(len(self._token_ids)) < keep_probabilities
        pair_rows = build_pairs(self._text_indices[keep_mask], self._token_ids[keep_mask])
        pairs = torch.from_numpy(np.stack(pair_rows))
        shuffled_pairs = pairs[:, self._rng.permutation(pairs.shape[1])]
        return torch.split(shuffled_pairs, PAIRS_PER_BATCH, dim=1)

    def _sample_noise_ids(self, count: int) -> Indices:
        weights = self.token_counts**NOISE_EXPONENT + NOISE_WEIGHT_EPSILON
        return self._rng.choice(len(weights), count, p=weights / weights.sum())


class _AdaGradTable:
    """Embeddings with one AdaGrad accumulator per row.

    It keeps the update of a token that occurs many times in one batch from overshooting.
    """

    def __init__(self, initial_embeddings: Floats) -> None:
        self.embeddings = torch.tensor(initial_embeddings, dtype=torch.float32)
        self._accumulators = torch.full((len(initial_embeddings),), INITIAL_ACCUMULATOR)

    def apply_gradients(self, rows: Tensor, gradients: Tensor, learning_rate: float) -> None:
        """Take a gradient ascent step on `rows`. `gradients` is overwritten."""
        self._accumulators.index_add_(0, rows, gradients.square().mean(dim=1))
        step_sizes = learning_rate * self._accumulators[rows, None].rsqrt()
        self.embeddings.index_add_(0, rows, gradients.mul_(step_sizes))


def _compute_keep_probabilities(token_counts: Indices) -> Floats:
    """Apply word2vec's formula for the subsampling of frequent tokens."""
    threshold_count = SUBSAMPLING_THRESHOLD * max(int(token_counts.sum()), 1)
    ratios = token_counts.clip(min=1) / threshold_count
    probabilities: Floats = ((np.sqrt(ratios) + 1) / ratios).clip(max=1).astype(np.float32)
    return probabilities


def _build_paragraph_pairs(text_indices: Indices, token_ids: Indices) -> tuple[Indices, Indices]:
    """Pair each text with each of its tokens."""
    return text_indices, token_ids


def _run_step(
    inputs: _AdaGradTable,
    outputs: _AdaGradTable,
    pairs: Tensor,
    noise_rows: Tensor,
    learning_rate: float,
) -> None:
    """Increase the log-likelihood of `pairs`, with shape (2, pairs), against `noise_rows`."""
    input_rows, output_rows = pairs
    sources = inputs.embeddings.index_select(0, input_rows)
    positives = outputs.embeddings.index_select(0, output_rows)
    negatives = outputs.embeddings.index_select(0, noise_rows)
    # The derivatives of the log-likelihood with respect to the dot products.
    positive_slopes = torch.sigmoid(-(sources * positives).sum(dim=1, keepdim=True))
    negative_weight = NEGATIVE_COUNT / NOISE_TOKENS_PER_BATCH
    negative_slopes = torch.sigmoid(sources @ negatives.T) * -negative_weight
    source_gradients = torch.addmm(positive_slopes * positives, negative_slopes, negatives)
    inputs.apply_gradients(input_rows, source_gradients, learning_rate)
    outputs.apply_gradients(output_rows, positive_slopes * sources, learning_rate)
    outputs.apply_gradients(noise_rows, negative_slopes.T @ sources, learning_rate)
