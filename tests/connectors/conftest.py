"""Fake services, their credentials, and an HTTP client that never sleeps."""

import functools

import pytest

from tests.support.fake_discourse import API_KEY, API_USERNAME, FakeDiscourse
from tests.support.fake_github import TOKEN, FakeGitHub
from threadwise.connectors import discourse, http, webhook_channel
from threadwise.connectors.github import auth
from threadwise.text.encoder import DEFAULT_ENCODER, Encoder

UNSET_VARIABLES = [
    webhook_channel.URL_VARIABLE,
    webhook_channel.SIGNING_SECRET_VARIABLE,
    webhook_channel.FORMAT_VARIABLE,
    auth.APP_ID_VARIABLE,
    auth.PRIVATE_KEY_VARIABLE,
    "DISCOURSE_WEBHOOK_SECRET",
    "GITHUB_WEBHOOK_SECRET",
]

load_new_encoder = Encoder.load
load_cached_encoder = functools.cache(Encoder.load)


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    """Set the fake services' credentials, and unset any from the developer's shell."""
    monkeypatch.setenv(discourse.API_KEY_VARIABLE, API_KEY)
    monkeypatch.setenv(discourse.API_USERNAME_VARIABLE, API_USERNAME)
    monkeypatch.setenv(auth.TOKEN_VARIABLE, TOKEN)
    for variable in UNSET_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    """The seconds of each retry delay, which is recorded and skipped. Throttling is disabled."""
    durations = []
    monkeypatch.setattr(http, "sleep", durations.append)
    monkeypatch.setattr(http.HttpClient, "_throttle_request", lambda self: None)
    return durations


@pytest.fixture(autouse=True)
def shared_default_encoder(monkeypatch):
    """Load the default encoder once per session, instead of once per forum."""

    def load_encoder(name=DEFAULT_ENCODER):
        return load_cached_encoder(name) if name == DEFAULT_ENCODER else load_new_encoder(name)

    monkeypatch.setattr(Encoder, "load", load_encoder)


@pytest.fixture
def site():
    with FakeDiscourse() as server:
        yield server


@pytest.fixture
def repository():
    with FakeGitHub() as server:
        yield server
