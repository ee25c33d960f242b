"""Bulk throughput on one and two Ray workers, and encoder throughput against sentence-transformers.

Run with `python -m benchmarks.bulk [--questions N]`. It also extrapolates to Stack Overflow's size.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from benchmarks.forums import BEER
from benchmarks.local_cluster import start_local_cluster
from benchmarks.timing import measure_seconds
from threadwise import Forum, Thread
from threadwise.routing.index import build_embedding_text
from threadwise.text.encoder import MAX_TOKEN_COUNT, Encoder

if TYPE_CHECKING:
    from threadwise.cluster import Cluster

STACK_OVERFLOW_QUESTION_COUNT = 24_000_000
SECONDS_PER_HOUR = 3600
REPETITION_COUNT = 3
WARMUP_THREAD_COUNT = 512
WARMUP_TEXT_COUNT = 8
SLOW_JOB_INPUT_DIVISOR = 8  # slow jobs get this many times fewer threads
TEXT_BUILDERS = {
    "Questions, as routing encodes them": build_embedding_text,
    "Titles": attrgetter("title"),
}

type BulkJob = Callable[[Forum, list[Thread], Cluster | None], object]


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    driver_cpu_seconds: float  # of this process, excluding the Ray workers
    result: object


def encode_threads(forum: Forum, _threads: list[Thread], cluster: Cluster | None) -> object:
    return forum.encode(cluster=cluster)


def classify_threads(forum: Forum, threads: list[Thread], cluster: Cluster | None) -> object:
    return list(forum.classify_threads(threads, cluster=cluster))


def check_threads(forum: Forum, threads: list[Thread], cluster: Cluster | None) -> object:
    return forum.review(len(threads), cluster=cluster)


def measure_job(job: BulkJob, threads: list[Thread], cluster: Cluster | None) -> Measurement:
    """Time `job` on a new forum that contains `threads`, so that nothing is cached."""
    with tempfile.TemporaryDirectory() as directory, Forum(Path(directory)) as forum:
        with forum.directory.create_store().begin_write():
            for thread in threads:
                forum.posts.add_thread(thread)
        forum.encoders.load_encoder()
        start_wall_time = time.perf_counter()
        start_cpu_time = time.process_time()
        result = job(forum, threads, cluster)
        return Measurement(
            wall_seconds=time.perf_counter() - start_wall_time,
            driver_cpu_seconds=time.process_time() - start_cpu_time,
            result=result,
        )


def benchmark_cluster_scaling(threads: list[Thread]) -> None:
    """Print each job's throughput by worker count, and its estimated cost on Stack Overflow."""
    jobs: list[tuple[str, BulkJob, list[Thread]]] = [
        ("encode", encode_threads, threads),
        ("classify", classify_threads, threads),
        # Checking also encodes every answer, so it is slow.
        ("check", check_threads, threads[: len(threads) // SLOW_JOB_INPUT_DIVISOR]),
    ]
    estimate_rows = []
    with start_local_cluster() as ray_cluster:
        from threadwise.cluster import Cluster  # Ray reads its environment when it is imported

        with Cluster(ray_cluster.address) as cluster:
            warm_up_workers(cluster)
            print("| Threads a second | One process | One worker | Two workers | Gain |")
            print("|---|--:|--:|--:|--:|")
            for name, job, job_threads in jobs:
                local = measure_job(job, job_threads, None)
                one_worker = measure_job(job, job_threads, Cluster(workers=1))
                two_workers = measure_job(job, job_threads, cluster)
                if not local.result == one_worker.result == two_workers.result:
                    raise SystemExit(f"The results of {name} differ on the cluster.")

                thread_count = len(job_threads)
                throughputs = " | ".join(
                    f"{thread_count / measurement.wall_seconds:.0f}"
                    for measurement in (local, one_worker, two_workers)
                )
                speedup = one_worker.wall_seconds / two_workers.wall_seconds
                print(f"| `{name}`, {thread_count:,} threads | {throughputs} | {speedup:.2f} |")

                scale = STACK_OVERFLOW_QUESTION_COUNT / thread_count
                worker_hours = scale * one_worker.wall_seconds / SECONDS_PER_HOUR
                driver_hours = scale * two_workers.driver_cpu_seconds / SECONDS_PER_HOUR
                estimate_rows.append(f"| `{name}` | {worker_hours:,.0f} | {driver_hours:,.1f} |")
    print(f"\nAn estimate for {STACK_OVERFLOW_QUESTION_COUNT:,} questions, not a measurement:\n")
    print("| Job | Worker hours | CPU hours of the command itself |")
    print("|---|--:|--:|")
    print(*estimate_rows, sep="\n")


def warm_up_workers(cluster: Cluster) -> None:
    """Make each worker start and load the encoder, and print how long that takes."""
    threads = [
        Thread(id=str(index), title="Why?", created=0) for index in range(WARMUP_THREAD_COUNT)
    ]
    startup = measure_job(classify_threads, threads, cluster)
    print(f"\nWorker startup: {startup.wall_seconds:.0f} s, excluded below.\n")


def benchmark_encoder(threads: Sequence[Thread]) -> None:
    """Print our encoder's throughput beside that of sentence-transformers.

    Both use the same model and token limit. sentence-transformers keeps its defaults: float32,
    and batches of 32.
    """
    import torch
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    reference.max_seq_length = MAX_TOKEN_COUNT
    default_encoder = Encoder.load()
    print("| Texts a second | Cores | threadwise | sentence-transformers | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for core_count in (default_encoder.worker_count, 1):
        torch.set_num_threads(core_count)
        encoder = replace(default_encoder, worker_count=core_count)
        for name, build_text in TEXT_BUILDERS.items():
            texts = [build_text(thread) for thread in threads]
            rate, reference_rate = measure_throughputs([encoder.encode, reference.encode], texts)
            ratio = rate / reference_rate
            print(f"| {name} | {core_count} | {rate:.0f} | {reference_rate:.0f} | {ratio:.1f} |")


def measure_throughputs(
    encode_functions: Sequence[Callable[[list[str]], object]], texts: list[str]
) -> list[float]:
    """Return the median texts per second of each function."""
    for encode in encode_functions:
        encode(texts[:WARMUP_TEXT_COUNT])
    # The repetitions are interleaved, so that background load affects each function equally.
    durations_by_repetition = [
        [measure_seconds(encode, texts) for encode in encode_functions]
        for _ in range(REPETITION_COUNT)
    ]
    durations_by_function = zip(*durations_by_repetition, strict=True)
    return [len(texts) / median(durations) for durations in durations_by_function]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=1024)
    arguments = parser.parse_args()
    threads = list(islice(Forum().read_threads(BEER.files[0]), arguments.questions))
    benchmark_cluster_scaling(threads)
    print()
    benchmark_encoder(threads[: len(threads) // SLOW_JOB_INPUT_DIVISOR])


if __name__ == "__main__":
    main()
