"""Background training, routing workers and durability. Every test starts a subprocess."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil
import pytest

from tests.support.web import (
    BRAKES_QUESTION,
    has_exited,
    route_question,
    wait_for_training,
    wait_until,
)

pytestmark = pytest.mark.slow

CLIENT_COUNT = 4
MIN_ACKNOWLEDGED_WRITE_COUNT = 60


def route_until_training_ends(client):
    """Assert that routing works throughout a training job, and return the finished job."""

    def route_and_check_job():
        assert route_question(client)[0] == "ada"
        time.sleep(0.1)
        return client.get("/api/training").json()["state"] in ("done", "failed")

    wait_until(route_and_check_job)
    return client.get("/api/training").json()


def read_log_until(server_process, text):
    return next(line for line in server_process.stderr if text in line)


def wait_for_workers(server_process):
    read_log_until(server_process, "worker processes")
    workers = psutil.Process(server_process.pid).children()
    assert len(workers) == 2
    return workers


def collect_distinct_rankings(client):
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        rankings = executor.map(route_question, [client] * 40)
        return {tuple(ranking) for ranking in rankings}


def get_cpu_seconds(process):
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def test_retrained_model_is_used_and_can_be_rolled_back(forum, client):
    def fetch_model_description():
        return client.post("/api/route", json=BRAKES_QUESTION).json()["basis"]

    forum.train(until="2023-01-15")
    original_description = fetch_model_description()
    assert client.post("/api/training").status_code == 202
    assert route_until_training_ends(client)["result"]["saved"]
    assert fetch_model_description() != original_description
    assert client.post("/api/training/rollback").status_code == 200
    assert fetch_model_description() == original_description


def test_failed_training_reports_error_and_keeps_model(forum, client):
    with forum.directory.store.begin_write() as connection:
        connection.execute("DELETE FROM answers")
    client.post("/api/training")
    assert "nothing to learn" in wait_for_training(client)["error"]
    assert len(forum.directory.get_model_registry("default").list_versions()) == 1


def test_model_older_than_interval_is_retrained_at_startup(forum, start_server):
    os.utime(forum.directory.get_model_registry("default").get_current_version(), (0, 0))
    _, client = start_server("--retrain-every", "24", "--workers", "0")
    assert route_until_training_ends(client)["state"] == "done"


def test_workers_match_forum_and_see_changes(forum, start_server):
    server_process, client = start_server("--workers", "2")
    workers = wait_for_workers(server_process)
    initial_cpu_seconds = {worker: get_cpu_seconds(worker) for worker in workers}

    [ranking] = collect_distinct_rankings(client)
    expected = forum.route(BRAKES_QUESTION["title"], tags=BRAKES_QUESTION["tags"])
    assert ranking == tuple(expert.user for expert in expected.experts)
    for worker in workers:
        assert get_cpu_seconds(worker) > initial_cpu_seconds[worker]

    assert client.delete(f"/api/members/{ranking[0]}").is_success
    [ranking_after_erasure] = collect_distinct_rankings(client)
    assert ranking[0] not in ranking_after_erasure
    assert client.post("/api/route", json=BRAKES_QUESTION | {"ranker": "pmef"}).status_code == 404


def test_dead_worker_is_logged_and_replaced_and_workers_exit_with_server(start_server):
    server_process, client = start_server("--workers", "2")
    killed_worker, surviving_worker = wait_for_workers(server_process)
    expected_rankings = collect_distinct_rankings(client)

    killed_worker.kill()
    assert collect_distinct_rankings(client) == expected_rankings
    log_line = read_log_until(server_process, "was replaced")
    workers = psutil.Process(server_process.pid).children()
    [new_worker] = set(workers) - {surviving_worker}
    assert f"process {new_worker.pid}" in log_line

    server_process.kill()
    wait_until(lambda: all(map(has_exited, workers)), timeout_seconds=30)


def test_acknowledged_writes_survive_sigkill(start_server):
    server_process, client = start_server("--workers", "0")
    acknowledged_ids = []
    min_count_reached = threading.Event()

    def write_until_disconnected(writer_index):
        with suppress(httpx2.TransportError):
            for write_index in itertools.count():
                thread_id = f"{writer_index}-{write_index}"
                thread = {"id": thread_id, "title": "Title", "answers": [{"id": "1"}, {"id": "2"}]}
                assert client.post("/api/threads", json=thread).status_code == 201
                acknowledged_ids.append(thread_id)
                if len(acknowledged_ids) >= MIN_ACKNOWLEDGED_WRITE_COUNT:
                    min_count_reached.set()

    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        writers = executor.map(write_until_disconnected, range(CLIENT_COUNT))
        min_count_reached.wait(timeout=60)
        server_process.kill()
        list(writers)  # Raises the writers' assertion errors.

    _, restarted_client = start_server("--workers", "0")
    assert len(acknowledged_ids) >= MIN_ACKNOWLEDGED_WRITE_COUNT
    for thread_id in acknowledged_ids:
        assert len(restarted_client.get(f"/api/threads/{thread_id}").json()["answers"]) == 2
