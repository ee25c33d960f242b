"""Connects to a Ray cluster, and maps a function over batches on it."""

import logging
import pickle
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from itertools import batched
from typing import Any, Self

import ray
import ray.data

from threadwise.errors import InputError, ThreadwiseError
from threadwise.text.encoder import Encoder

# The driver reads the input, so it submits a window of batches at a time to bound its memory.
WINDOW_BATCHES_PER_WORKER = 16
CONNECT_TIMEOUT_SECONDS = 10
MAX_PORT = 65535

DatasetRow = dict[str, Any]
"""A Ray Data row: a batch's "index" in its window, and the pickled batch or result as "payload"."""


class Cluster:
    """A connection to a running Ray cluster, of which this machine must be a node.

    `address` is `HOST:PORT` or `auto`; it is ignored if this process is already connected to Ray.
    `workers` limits the number of batches that run concurrently.
    """

    def __init__(self, address: str = "auto", *, workers: int | None = None) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers must be at least 1, not {workers}.")
        self.workers = workers
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            connect_to_ray(address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect from the cluster, which keeps running."""
        if self._owns_connection:
            self._owns_connection = False
            ray.shutdown()

    def map[T, R](
        self, job: Callable[[Encoder, T], R], encoder: Encoder, batches: Iterable[T]
    ) -> Iterator[R]:
        """Yield `job(encoder, batch)` for each batch, in order.

        Each worker loads its own copy of `encoder`. Ray retries the batch of a worker that dies.
        """
        if not ray.is_initialized():
            raise InputError("This Cluster is closed. Consume all results before closing it.")
        resources = ray.cluster_resources()
        use_gpu = encoder.supports_gpu and bool(resources.get("GPU"))
        available_worker_count = int(resources.get("GPU" if use_gpu else "CPU", 0))
        worker_count = self.workers or max(available_worker_count, 1)
        process_row = partial(_process_row, job, encoder.name, encoder.digest)

        # While one window runs, the next is read and the results of the previous one are yielded.
        with ThreadPoolExecutor(max_workers=1) as executor:
            pending_window: Future[list[R]] | None = None
            for window in batched(batches, WINDOW_BATCHES_PER_WORKER * worker_count):
                previous_results = pending_window.result() if pending_window else []
                pending_window = executor.submit(self._run_window, process_row, window, use_gpu)
                yield from previous_results
            if pending_window:
                yield from pending_window.result()

    def _run_window(
        self, process_row: Callable[[DatasetRow], DatasetRow], window: Sequence[Any], use_gpu: bool
    ) -> list[Any]:
        """Run the batches of `window` as one Ray dataset, and return their results in order."""
        input_rows = [
            {"index": index, "payload": pickle.dumps(batch)} for index, batch in enumerate(window)
        ]
        # Without max_calls=0, Ray would start a process and load the encoder for each GPU task.
        remote_options: dict[str, Any] = {"num_gpus": 1, "max_calls": 0} if use_gpu else {}
        try:
            dataset = ray.data.from_items(input_rows, override_num_blocks=len(input_rows))
            task_pool = ray.data.TaskPoolStrategy(self.workers)
            output_rows = dataset.map(process_row, compute=task_pool, **remote_options).take_all()
        except ray.exceptions.RayError as error:
            raise ThreadwiseError(f"The Ray job failed: {error}") from error
        output_rows.sort(key=lambda row: row["index"])
        results = [pickle.loads(row["payload"]) for row in output_rows]
        for result in results:
            if isinstance(result, ThreadwiseError):
                raise result
        return results


def connect_to_ray(address: str) -> None:
    """Connect this process to the cluster at `address`, with Ray's own output turned off."""
    host_and_port = None if address == "auto" else _parse_address(address)
    try:
        if host_and_port:
            # Fail fast: `ray.init` retries an unreachable address for many minutes.
            socket.create_connection(host_and_port, timeout=CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        cause = str(error).partition("\n")[0]
        raise ThreadwiseError(
            f"Cannot connect to the Ray cluster at {address} ({cause}). "
            "Start a cluster with `ray start`, and run this command on one of its nodes."
        ) from error
    # The caller reports progress.
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    ray.data.DataContext.get_current().enable_progress_bars = False


def _parse_address(address: str) -> tuple[str, int]:
    """Split `HOST:PORT`. An IPv6 host may be in brackets."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > MAX_PORT:
        raise InputError(f"Invalid cluster address {address!r}. Use HOST:PORT or auto.")
    return host.strip("[]"), int(port)


def _process_row(
    job: Callable[[Encoder, Any], Any], encoder_name: str, encoder_digest: str, row: DatasetRow
) -> DatasetRow:
    """Run `job` on one batch, in a worker process."""
    try:
        encoder = _load_worker_encoder(encoder_name, encoder_digest)
        result = job(encoder, pickle.loads(row["payload"]))
    except ThreadwiseError as error:
        # Returned as a value, because Ray would wrap a raised error's message in a traceback.
        result = type(error)(f"On node {socket.gethostname()}: {error}")
    return {"index": row["index"], "payload": pickle.dumps(result)}


@lru_cache(1)
def _load_worker_encoder(name: str, expected_digest: str) -> Encoder:
    encoder = Encoder.load(name)
    if encoder.digest != expected_digest:
        raise InputError(
            f"Encoder {name} differs from the one on the node that started the job. "
            "Copy that node's encoder to this node."
        )
    return replace(encoder, worker_count=1)  # Ray runs one worker per core
