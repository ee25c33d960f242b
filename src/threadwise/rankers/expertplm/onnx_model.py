"""The files of a trained ExpertPLM, and inference on them with ONNX Runtime."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from threadwise.rankers.expertplm.inputs import InputBuilder, InputLayout, TokenSequence
from threadwise.rankers.expertplm.settings import ExpertPLMSettings
from threadwise.routing.arrays import Array, Floats

QUESTION_ENCODER_FILENAME = "question.onnx"
EXPERT_ENCODER_FILENAME = "expert.onnx"
HEAD_FILENAME = "head.onnx"
TOKENIZER_FILENAME = "tokenizer.json"
INPUT_CONFIG_FILENAME = "inputs.json"
NETWORK_FILENAMES = (QUESTION_ENCODER_FILENAME, EXPERT_ENCODER_FILENAME, HEAD_FILENAME)
MODEL_FILENAMES = (*NETWORK_FILENAMES, TOKENIZER_FILENAME, INPUT_CONFIG_FILENAME)
DIGEST_LENGTH = 16  # Hexadecimal digits.

ModelFiles = Mapping[str, bytes]
"""The content of each of `MODEL_FILENAMES`."""


def serialize_input_builder(input_builder: InputBuilder) -> dict[str, bytes]:
    """Return the files from which `OnnxModel` restores `input_builder`."""
    config = {
        "settings": input_builder.settings.model_dump(),
        "layout": input_builder.layout._asdict(),
    }
    return {
        TOKENIZER_FILENAME: input_builder.tokenizer.to_str().encode(),
        INPUT_CONFIG_FILENAME: json.dumps(config).encode(),
    }


class OnnxModel:
    """The two encoders and the scoring head, with the builder of their inputs."""

    def __init__(self, files: ModelFiles) -> None:
        self.files = files
        config = json.loads(files[INPUT_CONFIG_FILENAME])
        self.settings = ExpertPLMSettings(**config["settings"])
        tokenizer = Tokenizer.from_buffer(files[TOKENIZER_FILENAME])
        self.input_builder = InputBuilder(tokenizer, InputLayout(**config["layout"]), self.settings)
        self._question_session = _create_session(files[QUESTION_ENCODER_FILENAME])
        self._expert_session = _create_session(files[EXPERT_ENCODER_FILENAME])
        self._head_session = _create_session(files[HEAD_FILENAME])

    @property
    def embedding_dimension(self) -> int:
        """The length of the output of either encoder."""
        _, experts_input, _ = self._head_session.get_inputs()
        return int(experts_input.shape[1])

    def compute_expert_digest(self) -> str:
        """Hash the files that determine the expert embeddings."""
        content = self.files[EXPERT_ENCODER_FILENAME] + self.files[INPUT_CONFIG_FILENAME]
        return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]

    def encode_question(self, sequence: TokenSequence) -> Floats:
        """Return the embedding of a question, with shape (dimension,)."""
        return _encode_sequence(self._question_session, sequence)

    def encode_expert(self, sequence: TokenSequence) -> Floats:
        """Return the embedding of one chunk of a member's answers, with shape (dimension,)."""
        return _encode_sequence(self._expert_session, sequence)

    def score_experts(
        self, question_embedding: Floats, expert_embeddings: Floats, activity_features: Floats
    ) -> Floats:
        """Return a score for each row of `expert_embeddings` and `activity_features`."""
        return _run_session(
            self._head_session,
            questions=question_embedding[None],
            experts=expert_embeddings,
            activity=activity_features[None],
        )


def _create_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # More threads do not speed up inputs this small.
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _encode_sequence(session: onnxruntime.InferenceSession, sequence: TokenSequence) -> Floats:
    """Encode a batch of one, since an int8 model scales its activations over the whole batch."""
    token_ids = np.array([sequence.token_ids])
    vote_levels = np.array([sequence.vote_levels])
    return _run_session(session, ids=token_ids, levels=vote_levels)


def _run_session(session: onnxruntime.InferenceSession, **inputs: Array) -> Floats:
    """Run a batch of one, and return its output without the batch axis."""
    (batch_output,) = session.run(None, inputs)
    output: Floats = batch_output[0]
    return output
