"""The `sync`, `acting`, `act` and `doctor` commands."""

import json

from tests.support.connector_helpers import list_doctor_failures
from tests.support.fake_discourse import API_KEY, FORBIDDEN


def test_sync_acting_and_act_report_their_results(cli, site):
    site.create_post(site.create_topic("Question"), "bob", "Answer")
    site.create_topic("For staff", category_id=2)
    result = cli("sync", site.url)
    assert "1 threads added" in result.stdout
    assert "Left out: 1 topics in restricted categories." in result.stdout
    assert API_KEY not in result.stdout + result.stderr
    assert json.loads(cli("sync", "--include-restricted", "staff", "--json").stdout)["added"] == 1
    result = cli("acting", "--on", "support", "--method", "message")
    assert "Dry run: by message, after 2 hours." in result.stdout
    assert json.loads(cli("act", "--json").stdout) == {"actions": []}


def test_doctor_reports_missing_permission_without_writing(cli, site):
    site.create_topic("Question")
    cli("sync", site.url)
    site.api_user["whisperer"] = False
    report = cli("doctor", "--method", "whisper", status=1).stdout
    assert "MISSING That user may not whisper. Add it to `whispers allowed groups`." in report
    assert "DISCOURSE_WEBHOOK_SECRET" in report
    assert {request.method for request in site.received_requests} == {"GET"}


def test_doctor_checks_discourse_credentials(site, forum, monkeypatch):
    def get_failure_text(**options):
        return " ".join(list_doctor_failures(forum, site.url, **options))

    site.create_topic("Question")
    assert get_failure_text(method="assign") == ""
    assert "THREADWISE_NOTIFY_URL" in get_failure_text(method="webhook")
    site.inject_faults("/t/1.json", FORBIDDEN)
    assert "scope" in get_failure_text()
    monkeypatch.setenv("DISCOURSE_API_USERNAME", "nobody")
    assert "403" in get_failure_text()
    monkeypatch.delenv("DISCOURSE_API_USERNAME")
    assert "DISCOURSE_API_USERNAME" in get_failure_text()
    monkeypatch.delenv("DISCOURSE_API_KEY")
    assert get_failure_text() == ""
    assert "DISCOURSE_API_KEY" in get_failure_text(method="message")
    assert not forum.directory.exists


def test_doctor_checks_github_token_scopes(repository, forum, monkeypatch):
    def get_token_result():
        results = forum.notifications.run_diagnostics(
            repository.repository_url, service="github", method="comment"
        )
        return next(result for result in reversed(results) if "webhooks" not in result.text)

    assert get_token_result().ok is None
    repository.response_headers = {"x-oauth-scopes": "gist, public_repo"}
    assert get_token_result().ok is True
    repository.response_headers = {"x-oauth-scopes": "read:user"}
    assert get_token_result().ok is False
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "Set $GITHUB_TOKEN" in get_token_result().text
