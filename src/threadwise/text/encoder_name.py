"""The syntax of an encoder's name: `SOURCE[#pooling=MODE][#prompt=TEXT]`."""

import re
from dataclasses import dataclass
from typing import Self

from threadwise.errors import InputError
from threadwise.text.pooling import POOLING_MODES

# Use the sentence embedding that the ONNX graph computes itself.
GRAPH_POOLING = "graph"
# Compute embeddings as threadwise 0.1.0 did, for the models that it trained.
LEGACY_POOLING = "legacy"

_OPTION_PATTERN = re.compile(r"#(pooling|prompt)=")


@dataclass(frozen=True)
class EncoderName:
    """A parsed encoder name. An option that is None is taken from the model's own files."""

    source: str  # a directory, or a hub repository with an optional `@revision`
    pooling: str | None = None
    prompt: str | None = None

    @classmethod
    def parse(cls, name: str) -> Self:
        """Split `name` into its source and options, and validate the pooling."""
        source, *parts = _OPTION_PATTERN.split(name)
        options = dict(zip(parts[::2], parts[1::2], strict=True))
        pooling = options.get("pooling")
        is_mode_list = pooling not in (None, GRAPH_POOLING, LEGACY_POOLING)
        if is_mode_list and not set(options["pooling"].split("+")) <= set(POOLING_MODES):
            raise InputError(
                f"Unknown pooling {pooling!r} in the encoder name {name}. "
                f"Use one of {', '.join(POOLING_MODES)}, or join several with '+'."
            )
        if pooling == LEGACY_POOLING and options.get("prompt"):
            raise InputError(
                f"The encoder name {name} cannot have both legacy pooling and a prompt."
            )
        return cls(source, pooling, options.get("prompt"))

    def __str__(self) -> str:
        name = self.source
        if self.pooling is not None:
            name += f"#pooling={self.pooling}"
        if self.prompt is not None:
            name += f"#prompt={self.prompt}"
        return name
