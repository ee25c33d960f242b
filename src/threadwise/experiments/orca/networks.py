"""The paper's classifiers: a BERT encoder with one of three heads, and the Text-CNN baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import torch
from torch import nn
from transformers import PreTrainedModel

from threadwise.neural.pretrained import apply_mean_pooling, build_attention_mask, pad_sequences

HeadType = Literal["cls", "avg", "lstm", "cnn"]

CLASS_COUNT = 3
MAX_CPU_MICROBATCH_TOKENS = 640  # padding included
MAX_GPU_MICROBATCH_TOKENS = 16 * MAX_CPU_MICROBATCH_TOKENS
HEAD_DROPOUT_RATE = 0.1
LSTM_HIDDEN_SIZE = 128
CNN_DROPOUT_RATE = 0.4
CNN_FILTER_COUNT = 100  # per kernel size
CNN_KERNEL_SIZES = (3, 4, 5)


class TokenizedExample(NamedTuple):
    token_ids: list[int]
    token_type_ids: list[int]
    label_index: int = 0


class SequenceClassifier(nn.Module):
    """The base class of the networks. Calling one returns its mean loss, as `train` requires."""

    head: nn.Module  # the randomly initialized layers, which use a higher learning rate

    def forward(self, examples: Sequence[TokenizedExample]) -> torch.Tensor:
        logits = self.compute_logits(examples)
        labels = torch.tensor([example.label_index for example in examples], device=logits.device)
        return nn.functional.cross_entropy(logits, labels)

    def compute_logits(self, examples: Sequence[TokenizedExample]) -> torch.Tensor:
        """Return float32 logits of shape (examples, CLASS_COUNT), in the order of `examples`.

        Examples of similar length share a microbatch, which avoids most padding.
        """
        order = sorted(range(len(examples)), key=lambda index: len(examples[index].token_ids))
        microbatches = _split_microbatches([examples[index] for index in order])
        sorted_logits = torch.cat([self._classify_microbatch(batch) for batch in microbatches])
        inverse_order = torch.tensor(order).argsort()
        return sorted_logits[inverse_order].float()

    def _classify_microbatch(self, examples: Sequence[TokenizedExample]) -> torch.Tensor:
        """Return the logits of one padded forward pass."""
        raise NotImplementedError


class EncoderClassifier(SequenceClassifier):
    """A BERT encoder, a pooling method and a linear output layer.

    `head_type` selects the CLS token's state ("cls"), the mean token state ("avg"), or the mean
    output of a bidirectional LSTM over the frozen encoder ("lstm").
    """

    def __init__(self, encoder: PreTrainedModel, head_type: HeadType) -> None:
        super().__init__()
        self.encoder = encoder
        self.head_type = head_type
        self.head = nn.ModuleDict()
        dimension = encoder.config.hidden_size
        if head_type == "lstm":
            encoder.requires_grad_(False)
            self.head["lstm"] = nn.LSTM(
                dimension, LSTM_HIDDEN_SIZE, batch_first=True, bidirectional=True
            )
            dimension = 2 * LSTM_HIDDEN_SIZE
        self.head["output"] = nn.Sequential(
            nn.Dropout(HEAD_DROPOUT_RATE), nn.Linear(dimension, CLASS_COUNT)
        )

    def _classify_microbatch(self, examples: Sequence[TokenizedExample]) -> torch.Tensor:
        token_ids = [example.token_ids for example in examples]
        mask = build_attention_mask(token_ids)
        inputs = {"input_ids": pad_sequences(token_ids), "attention_mask": mask}
        if getattr(self.encoder.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = pad_sequences(
                [example.token_type_ids for example in examples]
            )
        if self.head_type == "lstm":
            nn.Module.eval(self.encoder)  # a frozen encoder runs without dropout
        hidden_states = self.encoder(**inputs).last_hidden_state
        if self.head_type == "cls":
            pooled = hidden_states[:, 0]
        elif self.head_type == "lstm":
            pooled = apply_mean_pooling(self._run_lstm(hidden_states, mask), mask)
        else:
            pooled = apply_mean_pooling(hidden_states, mask)
        logits: torch.Tensor = self.head.get_submodule("output")(pooled)
        return logits

    def _run_lstm(self, hidden_states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return the LSTM outputs, of shape (batch, length, 2 * LSTM_HIDDEN_SIZE)."""
        # Packing keeps the backward direction from starting in the padding.
        lengths = mask.sum(dim=1).cpu()
        packed_inputs = nn.utils.rnn.pack_padded_sequence(
            hidden_states, lengths, batch_first=True, enforce_sorted=False
        )
        packed_outputs, _ = self.head.get_submodule("lstm")(packed_inputs)
        outputs, _ = nn.utils.rnn.pad_packed_sequence(packed_outputs, batch_first=True)
        return outputs


class TextCNN(SequenceClassifier):
    """Kim's convolutional text classifier, over the checkpoint's frozen token embeddings."""

    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__()
        self.embeddings = encoder.get_input_embeddings().requires_grad_(False)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(encoder.config.hidden_size, CNN_FILTER_COUNT, kernel_size)
            for kernel_size in CNN_KERNEL_SIZES
        )
        self.output = nn.Sequential(
            nn.Dropout(CNN_DROPOUT_RATE),
            nn.Linear(CNN_FILTER_COUNT * len(CNN_KERNEL_SIZES), CLASS_COUNT),
        )
        self.head = nn.ModuleList([self.convolutions, self.output])

    def _classify_microbatch(self, examples: Sequence[TokenizedExample]) -> torch.Tensor:
        token_ids = [example.token_ids for example in examples]
        mask = build_attention_mask(token_ids).unsqueeze(1)  # (batch, 1, length)
        embeddings = self.embeddings(pad_sequences(token_ids)).transpose(1, 2) * mask
        pooled_features = []
        for convolution, kernel_size in zip(self.convolutions, CNN_KERNEL_SIZES, strict=True):
            # One window starts at each token, so batch padding does not change the result.
            extended_embeddings = nn.functional.pad(embeddings, (0, kernel_size - 1))
            activations = convolution(extended_embeddings).relu() * mask
            pooled_features.append(activations.amax(dim=2))
        logits: torch.Tensor = self.output(torch.cat(pooled_features, dim=1))
        return logits


def _split_microbatches(examples: list[TokenizedExample]) -> Iterator[list[TokenizedExample]]:
    """Split `examples`, sorted by increasing length, into batches within the token limit."""
    has_gpu = torch.accelerator.is_available()
    max_token_count = MAX_GPU_MICROBATCH_TOKENS if has_gpu else MAX_CPU_MICROBATCH_TOKENS
    microbatch: list[TokenizedExample] = []
    for example in examples:
        padded_token_count = (len(microbatch) + 1) * len(example.token_ids)
        if microbatch and padded_token_count > max_token_count:
            yield microbatch
            microbatch = []
        microbatch.append(example)
    yield microbatch
