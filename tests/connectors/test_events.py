"""Incoming webhooks: signatures, the event queue, and refreshing the threads of events."""

import json
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import httpx2
import pytest
import uvicorn

from tests.support.connector_helpers import (
    SIGNATURE_HEADERS,
    WEBHOOK_SECRET,
    list_answer_bodies,
    list_thread_ids,
    read_contents,
    read_directory_bytes,
    sign_event,
    sync_new_forum,
)
from tests.support.fake_discourse import WHISPER_POST
from tests.support.web import wait_until
from threadwise import Forum
from threadwise.store import sync_state
from threadwise.web.app import create_app

MAX_BODY_BYTES = 5 * 2**20


@pytest.fixture(autouse=True)
def webhook_secrets(credentials, monkeypatch):
    monkeypatch.setenv("DISCOURSE_WEBHOOK_SECRET", WEBHOOK_SECRET)
    monkeypatch.setenv("GITHUB_WEBHOOK_SECRET", WEBHOOK_SECRET)


def list_queued_ids(forum):
    events = sync_state.list_due_events(forum.directory.store, due_by=float("inf"))
    return [thread_id for _, thread_id in events]


@contextmanager
def run_server(forum, *, run_scheduler=False):
    """Serve `forum` on a free port, and yield a function that posts an event to it."""
    config = uvicorn.Config(
        create_app(forum), port=0, log_config=None, lifespan="on" if run_scheduler else "off"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run)
    thread.start()
    wait_until(lambda: server.started)
    port = server.servers[0].sockets[0].getsockname()[1]

    def post_event(service, headers, body):
        return httpx2.post(
            f"http://127.0.0.1:{port}/webhooks/{service}", headers=headers, content=body
        )

    try:
        yield post_event
    finally:
        server.should_exit = True
        thread.join()


def test_invalid_deliveries_are_rejected(site, forum, monkeypatch):
    forum.sync.sync_site(site.url)
    event = {"post": {"topic_id": 7}}
    headers, body = sign_event("discourse", event)
    with run_server(forum) as post_event:
        assert post_event("discourse", {}, body).status_code == 401
        assert post_event("discourse", headers, body + b" ").status_code == 401
        assert (
            post_event("discourse", *sign_event("discourse", event, "a guess")).status_code == 401
        )
        assert (
            post_event(
                "discourse", {SIGNATURE_HEADERS["discourse"]: "sha256=é".encode()}, body
            ).status_code
            == 401
        )
        assert post_event("discourse", *sign_event("discourse", b"[1, 2")).status_code == 400
        assert (
            post_event(
                "discourse", *sign_event("discourse", b" " * (MAX_BODY_BYTES + 1))
            ).status_code
            == 413
        )
        assert (
            post_event("github", *sign_event("github", {"discussion": {"number": 7}})).status_code
            == 404
        )
        assert post_event("gitlab", headers, body).status_code == 404
        monkeypatch.setenv("DISCOURSE_WEBHOOK_SECRET", "")
        response = post_event("discourse", *sign_event("discourse", event, ""))
        assert (response.status_code, "DISCOURSE_WEBHOOK_SECRET" in response.text) == (401, True)
    assert list_queued_ids(forum) == []


def test_published_github_signature_is_accepted(repository, forum):
    forum.sync.sync_site(repository.repository_url, service="github")
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    with run_server(forum) as post_event:
        assert (
            "not a JSON object"
            in post_event(
                "github", {SIGNATURE_HEADERS["github"]: f"sha256={digest}"}, b"Hello, World!"
            ).text
        )


def test_event_is_stored_before_response_and_survives_restart(site, forum):
    forum.sync.sync_site(site.url)
    topic_id = site.create_topic("New")
    site.received_requests.clear()
    with run_server(forum) as post_event:
        assert (
            post_event(
                "discourse", *sign_event("discourse", {"post": {"topic_id": topic_id}})
            ).status_code
            == 202
        )
    assert site.received_requests == []
    with Forum(forum.path) as restarted:
        restarted.sync.process_events()
        assert (list_thread_ids(restarted), list_queued_ids(restarted)) == ([topic_id], [])


def test_server_processes_events_in_background(site, forum, monkeypatch):
    monkeypatch.setattr("threadwise.services.scheduler.EVENT_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(forum, "route", lambda title: None)  # Skips loading the encoder.
    topic_id = site.create_topic("Question")
    forum.sync.sync_site(site.url)
    with run_server(forum, run_scheduler=True) as post_event:
        post_event(
            "discourse",
            *sign_event(
                "discourse", {"post": site.create_post(topic_id, "bob", "An old-dated reply")}
            ),
        )
        wait_until(lambda: list_answer_bodies(forum, topic_id) == ["An old-dated reply"])


def test_duplicate_and_reordered_events_yield_current_state(site, forum):
    retained_id = site.create_topic("Kept")
    deleted_id = site.create_topic("Deleted")
    forum.sync.sync_site(site.url)
    post = site.create_post(retained_id, "bob", "First wording")
    events = [{"post": dict(post)}, {"topic": {"id": deleted_id, "title": "Deleted"}}]
    post.update(cooked="<p>Second wording</p>", accepted_answer=True)
    site.delete_topic(deleted_id)
    events += [{"solved": dict(post)}, {"like": {"post": dict(post)}}]
    for event in [*reversed(events), *events]:
        assert forum.sync.receive_event("discourse", *sign_event("discourse", event))
        forum.sync.process_events()
        assert list_answer_bodies(forum, retained_id) == ["Second wording"]
    assert read_contents(forum) == sync_new_forum(site.url)


def test_event_received_during_fetch_stays_queued(site, forum):
    forum.sync.sync_site(site.url)
    event = sign_event("discourse", {"post": {"topic_id": site.create_topic("New")}})
    for _ in range(3):
        forum.sync.receive_event("discourse", *event)

    def deliver_event():
        forum.sync.receive_event("discourse", *event)

    site.inject_faults("/t/1.json", deliver_event)
    forum.sync.process_events()
    assert (len(site.find_requests("/t/1.json")), list_queued_ids(forum)) == (1, ["1"])


def test_event_for_failing_topic_is_postponed(site, forum):
    forum.sync.sync_site(site.url)
    for title in ("Broken", "Fine"):
        forum.sync.receive_event(
            "discourse", *sign_event("discourse", {"topic": {"id": site.create_topic(title)}})
        )
    site.inject_faults("/t/1.json", *[(500, "Oops")] * 6)
    forum.sync.process_events()
    forum.sync.process_events()
    assert (list_thread_ids(forum), list_queued_ids(forum)) == ([2], ["1"])


def test_private_posts_in_events_are_not_stored(site, forum):
    site.create_category(3, "beta")
    public_id = site.create_topic("Public")
    site.create_topic("In a category that becomes private", category_id=3)
    forum.sync.sync_site(site.url)
    site.categories[3]["read_restricted"] = True
    private_ids = [
        site.create_topic("xyzzy", archetype="private_message", category_id=None),
        site.create_topic("xyzzy", category_id=2),
    ]
    posts = [site.create_post(topic_id, "sam", "xyzzy") for topic_id in private_ids]
    posts.append(site.create_post(public_id, "sam", "xyzzy", post_type=WHISPER_POST))
    for event in [*({"post": post} for post in posts), {"category": site.categories[3]}]:
        forum.sync.receive_event("discourse", *sign_event("discourse", event))
    assert b"xyzzy" not in read_directory_bytes(forum)
    forum.sync.process_events()
    assert list_thread_ids(forum) == [public_id]
    assert b"xyzzy" not in read_directory_bytes(forum)


@pytest.mark.parametrize(
    "event", [{"ping": "OK"}, {"post": {"topic_id": "../admin"}}, {"topic": {"id": True}}]
)
def test_event_without_valid_topic_id_is_ignored(site, forum, event):
    forum.sync.sync_site(site.url)
    assert not forum.sync.receive_event("discourse", *sign_event("discourse", event))


def test_github_sample_events_are_parsed_in_both_content_types(repository, forum, data):
    forum.sync.sync_site(repository.repository_url, service="github")
    samples = sorted((data / "github" / "webhooks").glob("*/*.json"))
    for path in samples:
        body = path.read_bytes()
        number = json.loads(body).get("discussion", {}).get("number")
        for encoded_body in (body, urlencode({"payload": body}).encode()):
            title = f"{path.name} {len(encoded_body)}"
            if number:
                repository.create_discussion(title, number=number)
            is_queued = forum.sync.receive_event("github", *sign_event("github", encoded_body))
            assert is_queued == (path.parent.name != "ping")
            forum.sync.process_events()
            if number:
                assert forum.posts.get_thread(str(number)).title == title
    assert len(samples) == 20
