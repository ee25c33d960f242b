"""Throughput of the bundled question classifier against the paper's two BERT-base encoders.

Run with `python -m benchmarks.orca`. Both sides get preloaded models, the same questions in one
batch, and every core. BERT's heads are untrained, which does not change its speed, and AdaBoost's
time is excluded.
"""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.timing import measure_seconds
from threadwise import Forum, Thread
from threadwise.checking.tasks import Task
from threadwise.experiments.orca.questions import INPUT_BUILDERS
from threadwise.experiments.orca.settings import OrcaSettings
from threadwise.experiments.orca.trainer import OrcaTrainer
from training.examples import load_semeval_threads

REPETITION_COUNT = 5
WARMUP_THREAD_COUNT = 8


def main() -> None:
    threads = load_semeval_threads(Task.QUESTIONS, "dev")
    with tempfile.TemporaryDirectory() as directory, Forum(directory) as forum:
        trainer = OrcaTrainer(Path(directory), OrcaSettings(), corpus=[], usernames_by_id={})
        config = trainer.create_config(
            "cls", epoch_count=1, batch_size=1, learning_rate=1, domain_pretraining=False
        )
        encoders_by_field = {field: config.build_network() for field in INPUT_BUILDERS}

        def classify_with_bert(input_threads: Sequence[Thread], dtype: torch.dtype) -> None:
            posts = Task.QUESTIONS.list_posts(input_threads)
            with torch.no_grad(), torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                for field, (network, tokenizer) in encoders_by_field.items():
                    inputs = [INPUT_BUILDERS[field](post) for post in posts]
                    examples = [config.tokenize_example(tokenizer, segments) for segments in inputs]
                    network.eval().compute_logits(examples)

        def classify_with_bundled_model() -> None:
            list(forum.classify_threads(threads))

        classify_with_bundled_model()  # loads the encoder
        for dtype in (torch.float32, torch.bfloat16):
            classify_with_bert(threads[:WARMUP_THREAD_COUNT], dtype)
            bundled_seconds = statistics.median(
                measure_seconds(classify_with_bundled_model) for _ in range(REPETITION_COUNT)
            )
            bert_seconds = measure_seconds(classify_with_bert, threads, dtype)
            print(
                f"Bundled classifier: {len(threads) / bundled_seconds:.0f} questions/s. "
                f"Two BERT-base encoders in {dtype}: {len(threads) / bert_seconds:.1f} "
                f"questions/s. Speed-up: {bert_seconds / bundled_seconds:.1f}x."
            )


if __name__ == "__main__":
    main()
