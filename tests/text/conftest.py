import json

import numpy as np
import pytest

from threadwise.text.encoder import Encoder

# Each token's output includes the sum over the unmasked tokens, so that leaked padding would show.
GRAPH_TEMPLATE = """
    <ir_version: 9, opset_import: ["": 17]>
    tiny (int64[rows, n] input_ids, int64[rows, n] attention_mask {inputs}) => ({outputs})
    <int64[1] second_axis = {{1}}> {{
        words = Gather(table, input_ids)
        mask = Cast<to = 1>(attention_mask)
        weights = Unsqueeze(mask, second_axis)
        context = MatMul(weights, words)
        hidden = Add(words, context)
        {nodes}
    }}"""


@pytest.fixture(scope="session")
def default_encoder():
    return Encoder.load()


@pytest.fixture
def create_encoder(default_encoder, tmp_path):
    """Return a function that writes a tiny float encoder and returns its directory as a string.

    `configs` maps file names to JSON values. `weight_file` moves the weights out of the graph.
    """
    onnx = pytest.importorskip("onnx")

    def write_encoder(
        configs=None,
        *,
        directory=tmp_path / "encoder",
        inputs="",
        outputs="float[rows, n, 8] hidden",
        nodes="",
        weight_file=None,
        seed=0,
    ):
        directory.mkdir(parents=True)
        graph_text = GRAPH_TEMPLATE.format(inputs=inputs, outputs=outputs, nodes=nodes)
        model = onnx.parser.parse_model(graph_text)
        shape = (default_encoder.tokenizer.get_vocab_size(), 8)
        table = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        model.metadata_props.add(key="location", value="not a weight file")
        onnx.save(
            model,
            directory / "model.onnx",
            save_as_external_data=weight_file is not None,
            location=weight_file,
        )
        default_encoder.tokenizer.save(str(directory / "tokenizer.json"))
        for file_name, config in (configs or {}).items():
            path = directory / file_name
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(config))
        return str(directory)

    return write_encoder
