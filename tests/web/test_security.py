"""Tokens, sessions, CSRF protection and cross-site requests."""

import json
import re
import time

import pytest

from threadwise.services.auth import SESSION_LIFETIME_SECONDS

PAGE_PATHS = ["/", "/waiting", "/review", "/members", "/members/ada", "/overview"]
FORM_PATHS = ["/waiting/ask", "/waiting/pass", "/review", "/members/ada", "/jobs/train"]
READ_ONLY_POST_PREFIXES = ("/api/route", "/api/classify", "/api/check", "/api/requests/preview")


def build_auth_header(token):
    return {"authorization": f"Bearer {token}"}


def fetch_csrf_field(client):
    html = client.get("/members/ada").text
    return {"csrf": re.search('name="csrf" value="(.*?)"', html)[1]}


def test_non_loopback_host_requires_token(forum, cli):
    assert "token add" in cli("serve", "--host", "0.0.0.0", status=1).stderr


def test_every_operation_requires_token_and_writes_require_admin(forum, client):
    read_headers = build_auth_header(forum.auth.add_token("bot"))
    operations_by_path = client.get("/openapi.json").json()["paths"]
    del operations_by_path["/healthz"]
    for path_template, operations in operations_by_path.items():
        path = re.sub("{.*?}", "x", path_template)
        for method in operations:
            for headers in ({}, build_auth_header("tw_wrong")):
                assert client.request(method, path, headers=headers).status_code == 401, path
            is_write = method != "get" and not path.startswith(READ_ONLY_POST_PREFIXES)
            is_forbidden = client.request(method, path, headers=read_headers).status_code == 403
            assert is_forbidden == is_write, path


def test_new_token_applies_immediately_and_is_not_stored(forum, client, cli):
    token = json.loads(cli("token", "add", "ops", "--role", "admin", "--json").stdout)["token"]
    response = client.patch("/api/policy", json={"weekly_cap": 1}, headers=build_auth_header(token))
    assert response.status_code == 200
    assert not any(token.encode() in path.read_bytes() for path in forum.path.glob("forum.sqlite*"))


def test_revoking_last_token_ends_sessions_and_keeps_authentication(forum, client, cli):
    token = forum.auth.add_token("ops", "admin")
    client.post("/login", data={"token": token})
    assert client.get("/members").status_code == 200
    cli("token", "revoke", "ops")
    assert client.get("/api/policy", headers=build_auth_header(token)).status_code == 401
    assert client.get("/api/policy").status_code == 401
    assert client.get("/members").status_code == 303


def test_pages_require_session_and_forms_require_admin(forum, client):
    read_token = forum.auth.add_token("guest")
    assert {client.get(path).headers["location"] for path in PAGE_PATHS} == {"/login"}
    assert client.post("/login", data={"token": "tw_wrong"}).status_code == 401

    cookie = client.post("/login", data={"token": read_token}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert read_token not in cookie
    csrf_field = fetch_csrf_field(client)
    assert {client.post(path, data=csrf_field).status_code for path in FORM_PATHS} == {403}
    assert client.get("/api/policy").status_code == 401


def test_logout_deletes_session(forum, client):
    client.post("/login", data={"token": forum.auth.add_token("guest")})
    [session_secret] = client.cookies.values()
    client.post("/logout", data=fetch_csrf_field(client))
    assert forum.auth.get_role(session_secret) is None


def test_session_expires_but_token_does_not(forum, monkeypatch):
    token = forum.auth.add_token("guest")
    session_secret = forum.auth.create_session(token)
    time_after_expiry = time.time() + SESSION_LIFETIME_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: time_after_expiry)
    assert forum.auth.get_role(session_secret) is None
    assert forum.auth.get_role(token) == "read"


def test_form_requires_csrf_token_of_current_session(forum, client):
    assert {client.post(path).status_code for path in FORM_PATHS} == {403}
    token = forum.auth.add_token("ops", "admin")
    form = {"opted_out": "true"}
    client.post("/login", data={"token": token})
    stale_csrf_field = fetch_csrf_field(client)
    client.post("/login", data={"token": token})

    assert client.post("/members/ada", data=form | stale_csrf_field).status_code == 403
    assert not forum.members.get_preferences("ada").opted_out
    assert client.post("/members/ada", data=form | fetch_csrf_field(client)).status_code == 303
    assert forum.members.get_preferences("ada").opted_out


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:8000"},
        {"host": "localhost.rebound.example"},
        {"origin": "https://foreign.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"x-forwarded-for": "192.0.2.1"},
    ],
    ids=str,
)
def test_server_without_tokens_rejects_remote_and_cross_site_requests(client, headers):
    assert client.get("/members", headers=headers).status_code == 403
    assert client.delete("/api/threads/t300", headers=headers).status_code == 403
    assert client.get("/api/threads/t300").status_code == 200


def test_proxied_requests_are_allowed_with_token_and_for_webhooks(forum, client):
    proxy_headers = {"host": "ask.example", "x-forwarded-for": "192.0.2.1"}
    assert client.post("/webhooks/none", headers=proxy_headers).status_code == 404
    auth_header = build_auth_header(forum.auth.add_token("bot"))
    assert client.get("/api/policy", headers=proxy_headers | auth_header).status_code == 200
    assert client.post("/webhooks/none", headers=proxy_headers).status_code == 404
