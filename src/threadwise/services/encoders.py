"""Loading each text encoder once."""

from threadwise.text.encoder import DEFAULT_ENCODER, Encoder


class EncoderLoader:
    """Loads encoders by name, and keeps them in memory."""

    def __init__(self) -> None:
        self._encoders_by_name: dict[str, Encoder] = {}

    def load_encoder(self, name: str = DEFAULT_ENCODER) -> Encoder:
        """Return the encoder `name`, which is a hub name or a directory."""
        if name not in self._encoders_by_name:
            encoder = Encoder.load(name)
            self._encoders_by_name[name] = encoder
            self._encoders_by_name[encoder.name] = encoder
        return self._encoders_by_name[name]
