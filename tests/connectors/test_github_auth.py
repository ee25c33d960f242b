"""GitHub App authentication, and the checks that `doctor` runs on GitHub."""

import time
from contextlib import closing

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.support.connector_helpers import (
    advance_clock,
    build_expert,
    list_doctor_failures,
    read_directory_bytes,
)
from tests.support.fake_github import APP_ID, TOKEN_LIFETIME_SECONDS
from threadwise import Thread, ThreadwiseError
from threadwise.connectors import http
from threadwise.connectors.github import GitHubConnector, api, auth
from threadwise.connectors.results import Connection


def serialize_key(private_key, key_format=serialization.PrivateFormat.PKCS8):
    encryption = serialization.NoEncryption()
    return private_key.private_bytes(serialization.Encoding.PEM, key_format, encryption).decode()


def list_failures(forum, repository):
    return list_doctor_failures(
        forum, repository.repository_url, service="github", method="comment"
    )


@pytest.fixture(scope="module")
def private_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


@pytest.fixture
def app_repository(repository, private_key, monkeypatch):
    """A repository with one discussion, and an installed App as the only credential."""
    pem = serialize_key(private_key, serialization.PrivateFormat.TraditionalOpenSSL)
    monkeypatch.delenv(auth.TOKEN_VARIABLE)
    monkeypatch.setenv(auth.APP_ID_VARIABLE, APP_ID)
    monkeypatch.setenv(auth.PRIVATE_KEY_VARIABLE, pem)
    repository.app_public_key = jwt.Key.load(private_key.public_key(), "RS256")
    repository.create_discussion("Question")
    return repository


@pytest.fixture
def connector(app_repository):
    with closing(GitHubConnector(Connection("github", app_repository.repository_url))) as connector:
        yield connector


def test_sync_authenticates_as_app_and_stores_no_credential(app_repository, forum, caplog):
    caplog.set_level("DEBUG")
    assert forum.sync.sync_site(app_repository.repository_url, service="github").added == 1
    for credential in ("ghs_installation", "PRIVATE KEY"):
        assert credential.encode() not in read_directory_bytes(forum)
        assert credential not in caplog.text


def test_private_key_can_be_a_file(app_repository, forum, private_key, tmp_path, monkeypatch):
    key_path = tmp_path / "app.pem"
    key_path.write_text(serialize_key(private_key))
    monkeypatch.setenv(auth.PRIVATE_KEY_VARIABLE, str(key_path))
    assert list_failures(forum, app_repository) == []


def test_token_is_reused_then_renewed_before_it_expires(app_repository, connector, monkeypatch):
    token_counts = []
    for elapsed_seconds in (0, 3000, 500, 2 * TOKEN_LIFETIME_SECONDS):
        advance_clock(monkeypatch, elapsed_seconds)
        assert connector.fetch_thread("1").thread.title == "Question"
        token_counts.append(len(app_repository.find_requests("access_tokens")))
    assert token_counts == [1, 1, 2, 3]
    assert len(app_repository.find_requests("/api/graphql")) == 4


def test_token_is_renewed_after_a_rate_limit_wait(app_repository, connector, monkeypatch):
    monkeypatch.setattr(http, "sleep", lambda seconds: advance_clock(monkeypatch, seconds))
    rate_limit = {"message": "You have exceeded a secondary rate limit."}
    app_repository.inject_faults(
        "/api/graphql", (403, rate_limit, {"retry-after": TOKEN_LIFETIME_SECONDS})
    )
    assert connector.fetch_thread("1").thread.title == "Question"
    assert len(app_repository.find_requests("access_tokens")) == 2


def test_revoked_token_is_replaced(app_repository, connector):
    connector.fetch_thread("1")
    app_repository.token_expiry_times.clear()
    assert connector.fetch_thread("1").thread.title == "Question"


def test_failed_renewal_does_not_lose_or_repeat_a_comment(app_repository, connector):
    connector.fetch_thread("1")
    app_repository.inject_faults("mutation", app_repository.token_expiry_times.clear)
    app_repository.inject_faults(
        "access_tokens", (502, "Bad gateway"), (403, {"message": "API rate limit exceeded"})
    )
    connector.send_request("comment", Thread(id="1"), [build_expert("2", "bob")])
    assert len(app_repository.posted_comments) == 1


def test_doctor_fails_if_the_app_cannot_write_discussions(app_repository, connector, forum):
    app_repository.app_permissions["discussions"] = "read"
    [failure] = list_failures(forum, app_repository)
    assert "Discussions: read and write" in failure
    with pytest.raises(ThreadwiseError, match="not accessible by integration"):
        connector.send_request("comment", Thread(id="1"), [build_expert("2", "bob")])


def test_doctor_fails_if_the_app_is_not_installed(app_repository, forum):
    app_repository.is_app_installed = False
    [failure] = list_failures(forum, app_repository)
    assert f"Install GitHub App {APP_ID} on acme/widgets" in failure


@pytest.mark.parametrize(
    ("variable", "value", "expected_message"),
    [
        (auth.APP_ID_VARIABLE, "999", "401"),
        (auth.APP_ID_VARIABLE, "", "Set both"),
        (auth.PRIVATE_KEY_VARIABLE, "", "Set both"),
        (auth.PRIVATE_KEY_VARIABLE, "KeyMaterial" * 150, "readable file"),
        (auth.PRIVATE_KEY_VARIABLE, "-----BEGIN KeyMaterial", "not an unencrypted RSA"),
        (
            auth.PRIVATE_KEY_VARIABLE,
            "-----BEGIN RSA PRIVATE KEY-----KeyMaterial",
            "not an unencrypted RSA",
        ),
        (
            auth.PRIVATE_KEY_VARIABLE,
            serialize_key(ed25519.Ed25519PrivateKey.generate()),
            "not an unencrypted RSA",
        ),
    ],
    ids=["other-app", "no-id", "no-key", "no-header", "not-private", "truncated", "not-rsa"],
)
def test_doctor_names_invalid_credentials(
    app_repository, forum, monkeypatch, variable, value, expected_message
):
    monkeypatch.setenv(variable, value)
    [failure] = list_failures(forum, app_repository)
    assert expected_message in failure
    assert "KeyMaterial" not in failure


def test_doctor_rejects_a_static_installation_token_outside_actions(repository, forum, monkeypatch):
    repository.token_expiry_times["ghs_static"] = time.time() + TOKEN_LIFETIME_SECONDS
    monkeypatch.setenv(auth.TOKEN_VARIABLE, "ghs_static")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert list_failures(forum, repository) == []
    monkeypatch.delenv("GITHUB_ACTIONS")
    [failure] = list_failures(forum, repository)
    assert "cannot be renewed" in failure


@pytest.mark.parametrize("state", ["archived", "disabled", "locked"])
def test_doctor_fails_for_a_read_only_repository(repository, forum, state):
    repository.settings[f"is{state.title()}"] = True
    assert list_failures(forum, repository) == [
        f"The repository is {state}, so nobody can comment."
    ]


@pytest.mark.parametrize(("permission", "failure_count"), [("READ", 1), ("WRITE", 0)])
def test_doctor_applies_interaction_limits(repository, forum, permission, failure_count):
    repository.settings["interactionAbility"] = {"limit": "COLLABORATORS_ONLY"}
    repository.settings["viewerPermission"] = permission
    assert len(list_failures(forum, repository)) == failure_count


@pytest.mark.parametrize(
    ("repository_url", "expected_url"),
    [
        ("https://github.com/a/b", "https://api.github.com"),
        ("https://acme.ghe.com/a/b", "https://api.acme.ghe.com"),
        ("https://git.example.org/a/b", "https://git.example.org/api/v3"),
    ],
)
def test_rest_api_url_of_each_github_product(repository_url, expected_url):
    assert api.get_rest_api_url(api.get_graphql_url(repository_url)) == expected_url
