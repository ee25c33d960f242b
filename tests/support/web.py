"""Helpers for the tests of the HTTP server."""

import time

import psutil

from tests.support.community_forum import LATEST_POST_TIME
from threadwise import Answer, Thread

BRAKES_QUESTION = {"title": "brake pads squeal", "tags": ["brakes"]}
POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} seconds"
        time.sleep(POLL_INTERVAL_SECONDS)


def has_exited(process):
    """Return whether a `psutil.Process` has exited, even if its parent has not reaped it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def route_question(client, question=BRAKES_QUESTION):
    """Return the ids of the members that the API suggests for `question`."""
    response = client.post("/api/route", json=question)
    assert response.status_code == 200, response.text
    return [expert["user"] for expert in response.json()["experts"]]


def wait_for_training(client):
    """Return the training job when it is no longer running."""
    wait_until(lambda: client.get("/api/training").json()["state"] != "running")
    return client.get("/api/training").json()


def add_disputed_thread(forum, title="How much can a rear rack carry?"):
    """Add the thread `rack`, in which the answer `gus` contradicts `wes` and `wyn`."""
    loads_by_author = {"wes": "25 kg", "wyn": "25 kg", "gus": "90 kg"}
    answers = [
        Answer(
            id=author,
            author=author,
            created=LATEST_POST_TIME + 60,
            body=f"The maximum load of a rear rack is {load}.",
        )
        for author, load in loads_by_author.items()
    ]
    forum.posts.add_thread(
        Thread(id="rack", title=title, created=LATEST_POST_TIME, answers=answers)
    )
