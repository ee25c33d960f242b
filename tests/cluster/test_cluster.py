"""Bulk jobs on a real two-node Ray cluster. The last test kills a node, so it must stay last."""

import os
import shutil
import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import orjson
import pytest
from typer.testing import CliRunner

from benchmarks.local_cluster import start_local_cluster
from threadwise import Forum, ThreadwiseError
from threadwise.cli import app
from threadwise.sample import SAMPLE_PATH

# Ray is imported inside functions, because `start_local_cluster` must set its environment first.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("ray"), reason="needs the cluster extra"),
]

WAIT_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.05


@pytest.fixture(scope="module")
def ray_cluster():
    with start_local_cluster() as ray_cluster:
        yield ray_cluster


@pytest.fixture(scope="module")
def cluster(ray_cluster):
    from threadwise.cluster import Cluster

    with Cluster(ray_cluster.address) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def threads():
    return list(Forum().read_threads(SAMPLE_PATH))


@pytest.fixture(scope="module")
def reference_forum(tmp_path_factory):
    """The sample forum, for expected results computed without the cluster."""
    with Forum(tmp_path_factory.mktemp("reference")) as forum:
        forum.import_(SAMPLE_PATH)
        yield forum


@pytest.fixture
def forum(tmp_path):
    """The sample forum, with an empty embedding cache."""
    with Forum(tmp_path / "forum") as forum:
        forum.import_(SAMPLE_PATH)
        yield forum


@pytest.fixture
def small_batches(monkeypatch):
    """Split the small sample forum into several windows of several batches."""
    monkeypatch.setattr("threadwise.cluster.connection.WINDOW_BATCHES_PER_WORKER", 2)
    monkeypatch.setattr("threadwise.cluster.distributed_checker.THREADS_PER_BATCH", 8)
    monkeypatch.setattr("threadwise.services.classifiers.BATCH_SIZE", 8)
    monkeypatch.setattr("threadwise.services.embeddings.BATCH_SIZE", 12)


def read_cached_embeddings(forum):
    """Return the forum's serialized embeddings by cache key."""
    with closing(sqlite3.connect(forum.directory.embedding_cache.path)) as connection:
        return dict(connection.execute("SELECT key, vector FROM vectors"))


def assert_embeddings_match(forum, reference_forum):
    """Assert that `reference_forum` has an identical copy of each embedding in `forum`."""
    assert read_cached_embeddings(forum).items() <= read_cached_embeddings(reference_forum).items()


def install_worker_hook(cluster, monkeypatch, hook):
    """Make the workers call `hook()` before each batch."""
    original_map = type(cluster).map

    def map_with_hook(self, job, encoder, batches):
        def run_job_with_hook(*arguments):
            hook()
            return job(*arguments)

        return original_map(self, run_job_with_hook, encoder, batches)

    monkeypatch.setattr(type(cluster), "map", map_with_hook)


def test_encode_fills_cache_that_training_reads(
    cluster, forum, reference_forum, threads, small_batches
):
    assert forum.encode(cluster=cluster) == len(threads)
    embeddings = read_cached_embeddings(forum)
    reference_forum.indexes.get_current()
    assert_embeddings_match(forum, reference_forum)
    forum.indexes.get_current()
    assert read_cached_embeddings(forum) == embeddings
    assert forum.encode(cluster=cluster) == 0


def test_classify_and_check_work_without_forum_directory(cluster, threads, tmp_path, small_batches):
    forum = Forum(tmp_path / "missing")
    input_threads = threads[:12]
    for process_threads in (forum.classify_threads, forum.check_threads):
        expected = list(process_threads(input_threads))
        assert list(process_threads(input_threads, cluster=cluster)) == expected
    assert list(forum.classify_threads([], cluster=cluster)) == []
    assert not forum.path.exists()


def test_check_retrieves_evidence_from_forum_snapshot(
    cluster, forum, reference_forum, threads, small_batches
):
    copied_answers = [replace(answer, author="new") for answer in threads[0].answers]
    duplicate_thread = replace(threads[0], id="new", answers=copied_answers)
    inputs = [*(thread.id for thread in threads[:12]), duplicate_thread]
    verdicts = list(forum.check_threads(inputs, cluster=cluster))
    assert verdicts == list(reference_forum.check_threads(inputs))
    assert any(
        evidence.thread != verdict.thread for verdict in verdicts for evidence in verdict.evidence
    )
    assert read_cached_embeddings(forum)
    assert_embeddings_match(forum, reference_forum)
    assert not list(forum.directory.cache_directory.glob("snapshot-*"))


def test_worker_rejects_encoder_with_different_digest(cluster, reference_forum):
    modified_encoder = replace(reference_forum.encoders.load_encoder(), digest="other")
    with pytest.raises(ThreadwiseError, match=r"On node .*differs from the one on the node"):
        list(cluster.map(lambda *_: None, modified_encoder, [0]))


def test_worker_reports_missing_snapshot(cluster, forum, threads, monkeypatch):
    cache_directory = forum.directory.cache_directory

    def delete_snapshot():
        shutil.rmtree(next(cache_directory.glob("snapshot-*")))

    install_worker_hook(cluster, monkeypatch, delete_snapshot)
    with pytest.raises(ThreadwiseError, match="every node must mount the forum directory"):
        list(forum.check_threads([threads[0].id], cluster=cluster))


def test_thread_removed_during_job_is_not_cached(cluster, forum, threads, monkeypatch):
    original_map = cluster.map

    def map_and_remove_thread(*arguments):
        for result in original_map(*arguments):
            forum.posts.remove_thread(threads[0].id)
            yield result

    monkeypatch.setattr(cluster, "map", map_and_remove_thread)
    forum.encode(cluster=cluster)
    assert len(read_cached_embeddings(forum)) == len(threads) - 1


def test_invalid_or_unreachable_address_fails_immediately():
    from threadwise.cluster.connection import connect_to_ray

    for address in ("", "local", "ray://127.0.0.1:1", "127.0.0.1:99999"):
        with pytest.raises(ThreadwiseError, match="Use HOST:PORT or auto"):
            connect_to_ray(address)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        _, port = non_listening_socket.getsockname()
        with pytest.raises(ThreadwiseError, match="Cannot connect"):
            connect_to_ray(f"127.0.0.1:{port}")


def test_cli_output_is_unchanged_when_worker_is_killed(
    cluster, forum, reference_forum, tmp_path, monkeypatch
):
    pid_path = tmp_path / "killed.pid"

    def kill_first_worker():
        if not pid_path.exists():
            pid_path.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)

    install_worker_hook(cluster, monkeypatch, kill_first_worker)
    arguments = ["check", "--cluster", "auto", "--json", "--forum", str(forum.path)]
    result = CliRunner().invoke(app, arguments)
    assert int(pid_path.read_text()) != os.getpid()
    expected = orjson.loads(orjson.dumps(reference_forum.review()))
    assert expected
    assert [orjson.loads(line) for line in result.stdout.splitlines()] == expected
    assert_embeddings_match(forum, reference_forum)


def test_embeddings_are_unchanged_when_node_is_killed(
    ray_cluster, cluster, forum, reference_forum, threads, tmp_path, monkeypatch, small_batches
):
    import ray

    [worker_node] = ray_cluster.worker_nodes
    worker_node_id = worker_node.node_id
    task_started_path = tmp_path / "task-started"

    # These are local functions, so that Ray serializes them by value.
    def wait_until_task_starts():
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not task_started_path.exists() and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_SECONDS)

    def block_on_worker_node():
        if ray.get_runtime_context().get_node_id() == worker_node_id:
            task_started_path.touch()
            time.sleep(2 * WAIT_TIMEOUT_SECONDS)
        # The head node waits, so that it cannot finish every batch by itself.
        wait_until_task_starts()

    install_worker_hook(cluster, monkeypatch, block_on_worker_node)
    with ThreadPoolExecutor() as executor:
        encode_future = executor.submit(forum.encode, cluster=cluster)
        wait_until_task_starts()
        assert task_started_path.exists()
        ray_cluster.remove_node(worker_node, allow_graceful=False)
        assert encode_future.result() == len(threads)
    reference_forum.indexes.get_current()
    assert len(read_cached_embeddings(forum)) == len(threads)
    assert_embeddings_match(forum, reference_forum)
