"""The papers' models. Only this package imports torch."""

from threadwise.extras import require_extra

require_extra(
    "neural", ["torch", "transformers", "accelerate", "onnx", "psutil", "sentence_transformers"]
)
