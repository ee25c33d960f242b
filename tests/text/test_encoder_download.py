"""Downloading an encoder, with the real hub client and a local server."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from threadwise.errors import ThreadwiseError
from threadwise.text.encoder import Encoder

COMMIT = "c" * 40
LOAD_SCRIPT = (
    "from threadwise.text.encoder import Encoder; "
    "encoder = Encoder.load('owner/model'); "
    "print(encoder.name, encoder.digest)"
)


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as one commit of one repository."""

    def do_HEAD(self):
        self.send_headers(self.build_body())

    def do_GET(self):
        body = self.build_body()
        self.send_headers(body)
        self.wfile.write(body)

    def build_body(self):
        path = unquote(urlsplit(self.path).path)
        files = self.server.files
        if "/resolve/" in path:
            _revision, _, file_name = path.partition("/resolve/")[2].partition("/")
            return files[file_name]
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(body), "oid": hash_body(body)}
                for name, body in files.items()
            ]
            return json.dumps(entries).encode()
        siblings = [{"rfilename": name} for name in files]
        return json.dumps({"id": "owner/model", "sha": COMMIT, "siblings": siblings}).encode()

    def send_headers(self, body):
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'"{hash_body(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()


def hash_body(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture
def hub_server():
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.slow
def test_weights_and_config_are_downloaded_and_then_load_offline(
    create_encoder, hub_server, tmp_path
):
    configs = {
        "1_Pooling/config.json": {"pooling_mode": "lasttoken"},
        "sentence_bert_config.json": {"max_seq_length": 16},
    }
    directory = Path(create_encoder(configs, weight_file="model.onnx_data"))
    hub_server.files = {
        name: (directory / name).read_bytes() for name in [*configs, "tokenizer.json"]
    }
    for name in ["model.onnx", "model.onnx_data"]:
        hub_server.files[f"onnx/{name}"] = (directory / name).read_bytes()
    hub_server.files["onnx/model_fp16.onnx_data"] = b"weights of another graph"
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub_server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": "30",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }

    def load_in_subprocess(is_offline):
        variables = environment | {"HF_HUB_OFFLINE": str(int(is_offline))}
        command = [sys.executable, "-c", LOAD_SCRIPT]
        return subprocess.check_output(command, env=variables, text=True).split()

    expected = [f"owner/model@{COMMIT}#pooling=lasttoken", Encoder.load(str(directory)).digest]
    assert load_in_subprocess(is_offline=False) == expected
    assert load_in_subprocess(is_offline=True) == expected
    snapshot = tmp_path / "hub" / "models--owner--model" / "snapshots" / COMMIT
    assert not (snapshot / "onnx" / "model_fp16.onnx_data").exists()

    # Version 0.1.0 did not download this file, so its caches must be completed.
    (snapshot / "sentence_bert_config.json").unlink()
    assert load_in_subprocess(is_offline=False) == expected


def test_damaged_hub_blob_is_reported(create_encoder):
    directory = Path(create_encoder({"1_Pooling/config.json": {"pooling_mode": "mean"}}))
    graph_path = directory / "model.onnx"
    graph_bytes = graph_path.read_bytes()
    blob_path = graph_path.rename(directory / hashlib.sha256(graph_bytes).hexdigest())
    graph_path.symlink_to(blob_path)
    Encoder.load(str(directory))

    blob_path.write_bytes(graph_bytes[:-1] + bytes([graph_bytes[-1] ^ 1]))
    with pytest.raises(ThreadwiseError, match=f"damaged. Delete .*{blob_path.name}"):
        Encoder.load(str(directory))
