"""The HTTP client's retries, throttling, redirects and secrets, and the parsing of URLs."""

import logging
import time
from email.utils import formatdate

import pytest

from tests.support.connector_helpers import (
    list_thread_ids,
    read_directory_bytes,
)
from tests.support.fake_discourse import (
    API_KEY,
)
from tests.support.fake_server import (
    CONNECTION_RESET,
    FakeServer,
)
from threadwise import ThreadwiseError
from threadwise.connectors import discourse, http
from threadwise.connectors.github.api import get_graphql_url
from threadwise.connectors.results import Connection
from threadwise.connectors.services import create_connector, parse_connection

# The original method, which a fixture replaces in every test.
THROTTLE_REQUEST = http.HttpClient._throttle_request


def test_retry_delay_follows_header_body_or_default(site, forum, sleep_durations):
    site.create_topic("Question")
    site.inject_faults(
        "/latest.json",
        (429, "Slow down, too many requests from this IP address.", {"Retry-After": 9}),
        (429, {"errors": ["Too often."], "extras": {"wait_seconds": 17}}),
        (429, "<html>nginx</html>"),
        (503, "", {"Retry-After": formatdate(time.time() + 300, usegmt=True)}),
    )
    assert forum.sync.sync_site(site.url).added == 1
    assert sleep_durations == [9, 17, 60, pytest.approx(300, abs=5)]


def test_resets_and_server_errors_are_retried_with_bounded_backoff(site, forum, sleep_durations):
    site.create_topic("Question")
    site.inject_faults("/posts.json", CONNECTION_RESET, (502, "Bad gateway"), CONNECTION_RESET)
    assert forum.sync.sync_site(site.url).added == 1
    assert sleep_durations == [1, 2, 4]
    site.inject_faults("/latest.json", *[CONNECTION_RESET] * http.MAX_ATTEMPT_COUNT)
    with pytest.raises(ThreadwiseError, match=r"Cannot reach 127\.0\.0\.1"):
        forum.sync.sync_site()


def test_excessive_retry_after_raises_without_sleeping(site, forum, sleep_durations):
    site.inject_faults("/site.json", (429, "", {"Retry-After": 80000}))
    with pytest.raises(ThreadwiseError, match="80000 s"):
        forum.sync.sync_site(site.url)
    assert sleep_durations == []


@pytest.mark.parametrize(("per_minute", "interval_seconds"), [(None, 1.2), (120, 0.5)])
def test_requests_are_throttled_to_rate_limit(
    site, forum, sleep_durations, monkeypatch, per_minute, interval_seconds
):
    monkeypatch.setattr(http.HttpClient, "_throttle_request", THROTTLE_REQUEST)
    monkeypatch.setattr(http.HttpClient, "_next_request_times", {})
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    forum.sync.sync_site(site.url, per_minute=per_minute)
    assert sleep_durations == pytest.approx(
        [interval_seconds * index for index in range(1, len(site.received_requests))]
    )


def test_redirects_are_followed_on_the_same_host_only(site, repository, forum):
    site.create_topic("Question")
    site.inject_faults("/site.json", (301, "", {"Location": "/site.json?moved=1"}))
    assert forum.sync.sync_site(site.url).added == 1
    with FakeServer() as other_server:
        site.inject_faults(
            "/site.json", (302, "", {"Location": f"{other_server.url}/site.json?key={API_KEY}"})
        )
        with pytest.raises(ThreadwiseError, match=f"redirects to {other_server.url}/site.json, "):
            forum.sync.sync_site()
        repository.inject_faults("POST", (307, "", {"Location": other_server.url}))
        assert not forum.notifications.run_diagnostics(repository.repository_url, service="github")[
            0
        ].ok
        assert other_server.received_requests == []


def test_topic_that_redirects_to_another_is_excluded(site, forum):
    site.muted_topic_ids = {site.create_topic("Merged"), site.create_topic("Kept")}
    site.inject_faults("/t/1.json", (301, "", {"Location": "/t/2.json"}))
    forum.sync.sync_site(site.url)
    assert list_thread_ids(forum) == [2]


def test_api_key_is_absent_from_errors_logs_and_files(site, forum, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    site.create_topic("Question")
    site.inject_faults("/latest.json", (500, {"errors": [f"Cannot look up {API_KEY}\x1b[2J"]}))
    forum.sync.sync_site(site.url)
    site.inject_faults("/site.json", (403, {"errors": [f"{API_KEY} is revoked"]}))
    with pytest.raises(ThreadwiseError, match="is revoked") as error_info:
        forum.sync.sync_site()
    monkeypatch.setenv(discourse.API_KEY_VARIABLE, f"{API_KEY}\nmore")
    with pytest.raises(ThreadwiseError, match="line break") as invalid_key_error_info:
        forum.sync.sync_site()
    assert "Cannot look up [secret][2J" in caplog.text
    assert API_KEY not in f"{caplog.text} {error_info.value} {invalid_key_error_info.value}"
    assert API_KEY.encode() not in read_directory_bytes(forum)


def test_non_discourse_site_is_rejected(forum):
    with FakeServer() as other_server, pytest.raises(ThreadwiseError, match="Discourse site"):
        forum.sync.sync_site(other_server.url)
    assert not forum.directory.exists


def test_oversized_response_is_rejected(site, forum, monkeypatch):
    monkeypatch.setattr(http, "MAX_RESPONSE_BYTES", 10)
    with pytest.raises(ThreadwiseError, match="exceeds 10 bytes"):
        forum.sync.sync_site(site.url)


# The tests below only parse URLs, and send no request.


@pytest.mark.parametrize(
    ("raw_url", "service", "expected_url"),
    [
        (" Forum.Example.org/ ", "discourse", "https://forum.example.org"),
        ("https://example.org/forum/latest?page=2", "discourse", "https://example.org/forum"),
        ("https://forum.example.org/t/a-topic/12/3", "discourse", "https://forum.example.org"),
        ("example.org/community", "discourse", "https://example.org/community"),
        ("acme/widgets.js", "github", "https://github.com/acme/widgets.js"),
        ("www.github.com/acme/widgets/discussions/7", "github", "https://github.com/acme/widgets"),
        ("https://github.com/acme/widgets.git", "github", "https://github.com/acme/widgets"),
    ],
)
def test_page_urls_are_normalized_to_base_url(raw_url, service, expected_url):
    assert parse_connection(raw_url, None) == Connection(service, expected_url)


@pytest.mark.parametrize(
    "raw_url",
    [
        "https://me:hunter2@example.org",
        "ftp://example.org",
        "https://",
        "example.org:x",
        "github.com/acme",
        "a b\x07",
    ],
)
def test_invalid_url_is_rejected_without_echoing_password(raw_url):
    with pytest.raises(ThreadwiseError) as error_info:
        parse_connection(raw_url, None)
    assert "hunter2" not in str(error_info.value)


def test_credentials_require_https():
    with pytest.raises(ThreadwiseError, match="https"):
        create_connector(Connection("discourse", "http://forum.invalid"))


def test_graphql_url_of_each_github_product():
    assert get_graphql_url("https://github.com/a/b") == "https://api.github.com/graphql"
    assert get_graphql_url("https://git.example.org/a/b") == "https://git.example.org/api/graphql"
