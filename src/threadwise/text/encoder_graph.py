"""Running an encoder's ONNX graph."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CPU_PROVIDER = "CPUExecutionProvider"
GPU_PROVIDER = "CUDAExecutionProvider"

_INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_INPUT_DTYPES = {
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(float)": np.float32,
    "tensor(bool)": np.bool_,
}
# Outputs are recognized by these conventional names. The first output may have any other name.
_TOKEN_OUTPUT_NAMES = ("token_embeddings", "last_hidden_state")
_SENTENCE_OUTPUT_NAME = "sentence_embedding"
_TASK_OUTPUT_NAMES = ("logits", "start_logits", "pooler_output")
_TOKEN_OUTPUT_RANK = 3  # (texts, tokens, dimension)
_SENTENCE_OUTPUT_RANK = 2  # (texts, dimension)


class EncoderGraph:
    """An ONNX Runtime session whose inputs are token ids and whose outputs are embeddings.

    `token_output` and `sentence_output` name the outputs with one embedding per token and one per
    text. Either is None if the graph has no such output. `first_output` names its first output.
    """

    def __init__(self, path: Path, *, allow_gpu: bool, first_position: int = 0) -> None:
        import onnxruntime  # Commands that encode nothing start faster without it.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the encoder runs one text per core instead
        providers: list[object] = [CPU_PROVIDER]
        if allow_gpu and GPU_PROVIDER in onnxruntime.get_available_providers():
            # Without TF32, GPU and CPU embeddings differ only by rounding, and can share a cache.
            providers.insert(0, (GPU_PROVIDER, {"use_tf32": 0}))
        self._session = onnxruntime.InferenceSession(path, options, providers=providers)
        self._input_dtypes = self._get_input_dtypes()
        self.first_position = first_position

        outputs = self._session.get_outputs()
        names = [output.name for output in outputs]
        self.first_output: str = names[0]
        self.token_output = next((name for name in _TOKEN_OUTPUT_NAMES if name in names), None)
        self.sentence_output = _SENTENCE_OUTPUT_NAME if _SENTENCE_OUTPUT_NAME in names else None
        if self.first_output not in _TASK_OUTPUT_NAMES:
            rank = len(outputs[0].shape) or self._measure_rank(self.first_output)
            if rank == _TOKEN_OUTPUT_RANK and self.token_output is None:
                self.token_output = self.first_output
            elif rank == _SENTENCE_OUTPUT_RANK and self.sentence_output is None:
                self.sentence_output = self.first_output

    @property
    def prefers_batches(self) -> bool:
        """Whether the graph runs on a GPU, and takes a mask and any number of rows."""
        if GPU_PROVIDER not in self._session.get_providers():
            return False
        return any(
            graph_input.name == "attention_mask" and not isinstance(graph_input.shape[0], int)
            for graph_input in self._session.get_inputs()
        )

    def compute_output(
        self, output_name: str, token_ids: NDArray[np.int64], mask: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Run the graph on right-padded (texts, tokens) arrays."""
        positions = np.arange(token_ids.shape[1]) + self.first_position
        values = {
            "input_ids": token_ids,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(token_ids),
            "position_ids": positions * mask,
        }
        inputs = {
            name: values[name].astype(dtype, copy=False)
            for name, dtype in self._input_dtypes.items()
        }
        [output] = self._session.run([output_name], inputs)
        return np.asarray(output, np.float32)

    def _get_input_dtypes(self) -> dict[str, type[np.generic]]:
        dtypes = {}
        for graph_input in self._session.get_inputs():
            if graph_input.name not in _INPUT_NAMES or graph_input.type not in _INPUT_DTYPES:
                raise ValueError(
                    f"its input {graph_input.name!r} of type {graph_input.type} is not supported. "
                    f"The supported inputs are {', '.join(_INPUT_NAMES)}. "
                    "Convert the original model with `threadwise export-encoder`"
                )
            dtypes[graph_input.name] = _INPUT_DTYPES[graph_input.type]
        return dtypes

    def _measure_rank(self, output_name: str) -> int:
        """Return the number of axes of an output whose shape the graph does not declare."""
        ones = np.ones((1, 2), np.int64)
        return self.compute_output(output_name, ones, ones).ndim
