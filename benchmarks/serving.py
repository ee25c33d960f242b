"""Load-test `threadwise serve` on the Gis forum: peak throughput, steady load, then SIGKILL."""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.forums import GIS
from threadwise import Forum
from threadwise.timestamps import format_timestamp

ROUTES_PER_SECOND = 75
WRITES_PER_SECOND = 5
PEAK_CLIENT_COUNT = 4
PEAK_DURATION_SECONDS = 15
STEADY_CLIENT_COUNT = 32
MEMORY_INTERVAL_COUNT = 10
KILL_DELAY_SECONDS = 1
KILL_TIMEOUT_SECONDS = 10
REQUEST_TIMEOUT_SECONDS = 120
MAX_IDLE_SECONDS = 4  # The server closes a connection that has been idle for five seconds.


class Measurement(NamedTuple):
    """The outcome of one request."""

    is_success: bool
    latency_ms: float


class Client(threading.local):
    """One keep-alive connection per thread. `http.client` leaves most CPU time to the server."""

    def __init__(self, port, token):
        self._connection = HTTPConnection("127.0.0.1", port, timeout=REQUEST_TIMEOUT_SECONDS)
        self._headers = {"content-type": "application/json", "authorization": f"Bearer {token}"}
        self._last_response_time = 0.0

    def send_request(self, method, path, body=None):
        """Send `body` as JSON, and return whether the response has a success status."""
        if time.monotonic() - self._last_response_time > MAX_IDLE_SECONDS:
            self._connection.close()
        content = None if body is None else json.dumps(body).encode()
        try:
            self._connection.request(method, path, content, self._headers)
            response = self._connection.getresponse()
            response.read()
        except OSError, HTTPException:
            self._connection.close()
            return False
        self._last_response_time = time.monotonic()
        return HTTPStatus(response.status).is_success


class Workload:
    """Requests that cycle through the titles and tags of real threads."""

    def __init__(self, forum):
        self._threads = list(forum.read_threads(GIS.files[-1]))
        self._latest_post_time = forum.indexes.get_current().latest_post_time
        self._route_counter = itertools.count()
        self._write_counter = itertools.count()
        self.acknowledged_ids = []

    def route_question(self, client):
        """Route a question. It has no id, so the server has to encode its title."""
        thread = self._threads[next(self._route_counter) % len(self._threads)]
        body = {"title": thread.title, "tags": thread.tags}
        return client.send_request("POST", "/api/route", body)

    def add_thread(self, client):
        """Add a question with an answer. Its title is unique, so it misses the embedding cache."""
        write_index = next(self._write_counter)
        thread = self._threads[write_index % len(self._threads)]
        created = format_timestamp(self._latest_post_time + write_index + 1)
        body = {
            "id": f"load-{write_index}",
            "title": f"{thread.title} ({write_index})",
            "tags": thread.tags,
            "created": created,
            "answers": [{"author": thread.answers[0].author, "created": created}],
        }
        is_success = client.send_request("POST", "/api/threads", body)
        if is_success:
            self.acknowledged_ids.append(body["id"])
        return is_success


@contextmanager
def run_server(forum, token):
    """Start a server with two workers, and yield its process and a client when they are ready."""
    command = [sys.executable, "-m", "threadwise", "serve", "--forum", forum.path]
    command += ["--port", "0", "--workers", "2"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url_line = next(line for line in server.stderr if "http://" in line)
            port = int(re.search(r"http://.*:(\d+)", url_line)[1])
            next(line for line in server.stderr if "worker processes" in line)
            # Forward the rest of the log, so that the server never blocks on a full pipe.
            threading.Thread(
                target=sys.stderr.writelines, args=(server.stderr,), daemon=True
            ).start()
            yield server, Client(port, token)
        finally:
            with suppress(psutil.NoSuchProcess):
                server.terminate()


def measure_rss_megabytes(server):
    """Return the resident memory of `server` and its workers. Shared pages count once for each."""
    processes = [server, *server.children()]
    return sum(process.memory_info().rss for process in processes) // 10**6


def run_closed_loop(send_request, client, duration_seconds):
    """Send requests back to back from several threads. A thread stops at its first failure."""

    def send_until_failure(_):
        outcomes = []
        while time.perf_counter() < start_time + duration_seconds:
            is_success = send_request(client)
            outcomes.append(is_success)
            if not is_success:
                break
        return outcomes

    start_time = time.perf_counter()
    with ThreadPoolExecutor(PEAK_CLIENT_COUNT) as executor:
        outcomes_by_thread = executor.map(send_until_failure, range(PEAK_CLIENT_COUNT))
        outcomes = list(itertools.chain.from_iterable(outcomes_by_thread))
    elapsed_seconds = time.perf_counter() - start_time
    return {"a_second": round(sum(outcomes) / elapsed_seconds), "errors": outcomes.count(False)}


def run_open_loop(workload, client, server, duration_seconds):
    """Send requests at fixed rates, and report their latencies and the server's memory.

    Latency is measured from a request's scheduled time, which avoids coordinated omission.
    """
    senders = {"route": workload.route_question, "write": workload.add_thread}
    rates = {"route": ROUTES_PER_SECOND, "write": WRITES_PER_SECOND}
    schedule = sorted(
        (request_index / rate, request_type)
        for request_type, rate in rates.items()
        for request_index in range(duration_seconds * rate)
    )

    def measure_request(request_type, scheduled_time):
        is_success = senders[request_type](client)
        return Measurement(is_success, 1000 * (time.perf_counter() - scheduled_time))

    futures_by_type = defaultdict(list)
    memory_samples_by_interval = defaultdict(list)
    start_time = time.perf_counter()
    with ThreadPoolExecutor(STEADY_CLIENT_COUNT) as executor:
        for offset_seconds, request_type in schedule:
            scheduled_time = start_time + offset_seconds
            time.sleep(max(0, scheduled_time - time.perf_counter()))
            future = executor.submit(measure_request, request_type, scheduled_time)
            futures_by_type[request_type].append(future)
            if offset_seconds.is_integer():
                interval_index = int(MEMORY_INTERVAL_COUNT * offset_seconds / duration_seconds)
                memory_samples_by_interval[interval_index].append(measure_rss_megabytes(server))

    report = {
        request_type: summarize_measurements([future.result() for future in futures])
        for request_type, futures in futures_by_type.items()
    }
    report["most_megabytes_in_each_tenth"] = list(map(max, memory_samples_by_interval.values()))
    return report


def summarize_measurements(measurements):
    """Return the request count, the error count and the latency percentiles."""
    latencies_ms = [measurement.latency_ms for measurement in measurements]
    p50_ms, p99_ms, max_ms = np.percentile(latencies_ms, [50, 99, 100]).round(1).tolist()
    return {
        "sent": len(measurements),
        "errors": sum(not measurement.is_success for measurement in measurements),
        "p50_ms": p50_ms,
        "p99_ms": p99_ms,
        "max_ms": max_ms,
    }


def run_benchmark(forum, steady_seconds):
    """Print the peak throughput, the steady-load latencies, and the writes lost to SIGKILL."""
    workload = Workload(forum)
    token = forum.auth.add_token("benchmark", "admin")
    with run_server(forum, token) as (server, client):
        peak_seconds = min(PEAK_DURATION_SECONDS, steady_seconds)
        print("peak", run_closed_loop(workload.route_question, client, peak_seconds), flush=True)
        print("steady", run_open_loop(workload, client, server, steady_seconds), flush=True)
        threading.Timer(KILL_DELAY_SECONDS, server.kill).start()
        run_closed_loop(workload.add_thread, client, KILL_TIMEOUT_SECONDS)
    with run_server(forum, token) as (_, client):
        lost_count = sum(
            not client.send_request("GET", f"/api/threads/{thread_id}")
            for thread_id in workload.acknowledged_ids
        )
    print("killed", {"acknowledged_writes": len(workload.acknowledged_ids), "lost": lost_count})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forum", help="a trained Gis forum to copy, instead of importing one")
    parser.add_argument("--seconds", type=int, default=600, help="the duration of the steady load")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Forum(Path(temporary_directory, "gis")) as forum,
    ):
        if arguments.forum:
            Forum(arguments.forum).backups.create_backup(forum.path)
        else:
            forum.import_(*GIS.files)
            forum.train()
        run_benchmark(forum, arguments.seconds)


if __name__ == "__main__":
    main()
