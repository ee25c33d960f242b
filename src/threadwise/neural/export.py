"""ONNX export, so that trained networks run without torch."""

import logging
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from onnxruntime.quantization import quantize_dynamic

ExampleInput = tuple[torch.Tensor, Mapping[int, str]]
"""An example tensor for one input, and the names of its dynamic axes by axis index."""


def export_onnx(
    network: torch.nn.Module, path: Path, inputs: Mapping[str, ExampleInput], *, int8: bool = False
) -> None:
    """Write `network`, which has one output, to the ONNX file `path`.

    `inputs` are keyed by ONNX input name, in the order of the arguments of `network.forward`.
    With `int8`, the weights are quantized.
    """
    with warnings.catch_warnings():
        # The tracer warns about each shape check in transformers, and about its own deprecation.
        warnings.simplefilter("ignore")
        if not int8:
            _trace_network(network, path, inputs)
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            float_path = Path(temporary_directory, "model.onnx")
            _trace_network(network, float_path, inputs)
            _quantize_weights(float_path, path)


def _trace_network(
    network: torch.nn.Module, path: Path, inputs: Mapping[str, ExampleInput]
) -> None:
    torch.onnx.export(
        network.cpu().eval(),
        tuple(tensor for tensor, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes={name: dict(axes) for name, (_, axes) in inputs.items()},
        dynamo=False,  # TorchScript tracing takes a tenth of the time of `torch.export`
    )


def _quantize_weights(float_path: Path, quantized_path: Path) -> None:
    # ONNX Runtime logs a recommendation for a preprocessing step that does not help these models.
    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(float_path, quantized_path, per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)
