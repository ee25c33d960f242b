"""The server under lock contention, with corrupt files, and when it is killed."""

import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import corruption
from tests.support.web import (
    BRAKES_QUESTION,
    has_exited,
    route_question,
    wait_for_training,
    wait_until,
)
from threadwise import Thread, ThreadwiseError, sqlite
from threadwise.checking.classifier import BUNDLED_MODEL_DIRECTORY
from threadwise.web import routing_worker
from threadwise.web.concurrency import SLOT_COUNTS
from threadwise.web.error_status import get_http_status

WRITE_COUNT = 45  # more than the 40 threads that handlers share


@pytest.fixture
def corrupt_database(forum):
    """Request this before `client`, so that the server starts on the corrupt file."""
    corruption.overwrite_table_pages(forum.path / "forum.sqlite")


@pytest.fixture
def corrupt_tags(forum):
    """Request this before `client`, so that the server starts on the corrupt file."""
    corruption.replace_bytes(forum.path / "forum.sqlite", b'["gears"]', bytes(9))


@pytest.fixture
def corrupt_model(forum):
    """Request this before `client`, so that the server starts on the corrupt file."""
    version_directory = forum.directory.get_model_registry("default").get_current_version()
    corruption.empty_file(version_directory / "network.safetensors")


@pytest.fixture
def short_busy_timeout(monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_SECONDS", 0.3)


def test_reads_succeed_while_writes_wait_for_lock(forum, client):
    with ThreadPoolExecutor(WRITE_COUNT) as executor:
        with forum.directory.store.begin_write():
            writes = [
                executor.submit(client.post, "/api/threads", json=BRAKES_QUESTION)
                for _ in range(WRITE_COUNT)
            ]
            time.sleep(1)  # for the writes to reach the server
            assert client.get("/api/threads/t300", timeout=10).status_code == 200
            assert client.get("/members", timeout=10).status_code == 200
            assert client.post("/api/route", json=BRAKES_QUESTION, timeout=10).status_code == 200
            assert not any(write.done() for write in writes)
        assert {write.result().status_code for write in writes} == {201}


def test_waiting_writes_time_out_with_retry_after(forum, short_busy_timeout, client):
    write_count = 3 * SLOT_COUNTS["write"]
    with forum.directory.store.begin_write(), ThreadPoolExecutor(write_count) as executor:
        responses = list(
            executor.map(
                lambda _: client.post("/api/threads", json=BRAKES_QUESTION), range(write_count)
            )
        )
    assert {response.status_code for response in responses} == {503}
    assert all("retry-after" in response.headers for response in responses)
    assert client.post("/api/threads", json=BRAKES_QUESTION).status_code == 201


def test_corrupt_database_gives_503_with_explanation(corrupt_database, client):
    responses = [
        client.get("/api/threads/t300"),
        client.post("/api/threads", json=BRAKES_QUESTION),
        client.post("/api/route", json=BRAKES_QUESTION),
        client.get("/metrics"),
        client.get("/overview"),
        client.get("/api/members", headers={"host": "forum.example"}),
    ]
    for response in responses:
        assert response.status_code == 503
        assert "forum.sqlite is damaged" in response.text


@pytest.mark.slow
def test_corrupt_model_can_be_retrained_through_server(corrupt_model, client):
    response = client.post("/api/route", json=BRAKES_QUESTION)
    assert response.status_code == 409
    assert "Train it again" in response.json()["detail"]
    overview_html = client.get("/overview").text
    assert "not a readable model" in overview_html
    assert 'action="/jobs/train"' in overview_html

    client.post("/api/training")
    job = wait_for_training(client)
    assert job["error"] is None
    assert job["result"]["encoder"] == "none"
    assert route_question(client)[0] == "ada"


def test_ask_page_reports_corrupt_classifier(forum, client):
    with forum.directory.get_model_registry("questions").create_version() as version_directory:
        shutil.copytree(
            BUNDLED_MODEL_DIRECTORY / "questions", version_directory, dirs_exist_ok=True
        )
    assert client.get("/?title=brakes").status_code == 200
    version_directory = forum.directory.get_model_registry("questions").get_current_version()
    corruption.empty_file(version_directory / "head.safetensors")
    response = client.get("/?title=brakes")
    assert response.status_code == 409
    assert "not a readable model" in response.text


def test_retryable_worker_error_keeps_status_and_cause_when_pickled(forum, monkeypatch):
    def run_failing_query(*arguments, **keywords):
        with forum.directory.store.begin_read() as connection:
            connection.execute("SELECT * FROM missing_table")

    monkeypatch.setattr(routing_worker, "_open_forum", lambda *arguments: forum)
    monkeypatch.setattr(forum.routing, "route_thread", run_failing_query)
    with pytest.raises(ThreadwiseError) as error_info:
        routing_worker.route_thread(forum.path, 0, Thread(title="brakes"), 5, "default")
    received_error = pickle.loads(pickle.dumps(error_info.value))
    assert get_http_status(received_error) == 503
    assert "sqlite3.OperationalError: no such table" in received_error.__notes__[0]


def test_edit_of_erased_members_thread_gives_409(client):
    assert client.delete("/api/members/asker-t300").status_code == 200
    assert client.patch("/api/threads/t300", json={"title": "Restored"}).status_code == 409


def test_exception_from_corrupt_value_gives_503(corrupt_tags, client):
    response = client.get("/api/threads/t302")
    assert response.status_code == 503
    assert "invalid JSON in threads.tags" in response.json()["detail"]


@pytest.mark.slow
def test_job_exits_when_server_is_killed(forum, start_server):
    server_process, client = start_server("--workers", "0")
    # The job cannot finish by itself, because saving the model needs this lock.
    with forum.directory.get_model_registry("default").lock_versions():
        client.post("/api/training")
        (job_process,) = psutil.Process(server_process.pid).children()
        server_process.kill()
        wait_until(lambda: has_exited(job_process))
