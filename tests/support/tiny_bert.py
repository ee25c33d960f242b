"""A BERT checkpoint that is small enough to train in a test."""

import re
import string

import torch
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
HIDDEN_SIZE = 32


def save_tiny_bert(directory, texts=(), *, initializer_range=0.02):
    """Save a randomly initialized one-layer BERT without dropout, and return `directory`.

    Each word of `texts` is one token, and other words are split into characters. The weights are
    drawn with the standard deviation `initializer_range`.
    """
    characters = string.ascii_lowercase + string.digits
    subword_tokens = [f"##{character}" for character in characters]
    words = sorted({word for text in texts for word in re.findall(r"\w+", text.lower())})
    tokens = dict.fromkeys([*SPECIAL_TOKENS, *characters, *subword_tokens, *words])
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    BertTokenizer(vocabulary).save_pretrained(directory)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=HIDDEN_SIZE,
        intermediate_size=2 * HIDDEN_SIZE,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=initializer_range,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    torch.manual_seed(0)
    BertForMaskedLM(config).save_pretrained(directory)
    return directory
