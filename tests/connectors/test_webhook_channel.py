"""The outgoing webhook: payload formats, delivery outcomes, signatures and `doctor`."""

import base64
import hmac
import re
import socket
import time
from contextlib import ExitStack, closing

import httpx2
import pytest
from standardwebhooks import Webhook

from tests.support.connector_helpers import (
    build_expert,
    list_doctor_failures,
    read_directory_bytes,
    run_round,
)
from tests.support.fake_chat import FakeDiscord, FakeSlack, FakeTeams
from tests.support.fake_server import (
    PROXY_DENIAL,
    PROXY_LOGIN_PAGE,
    FakeServer,
)
from threadwise import Answer, Member, Thread
from threadwise.connectors import webhook_channel
from threadwise.connectors.http import UnavailableError
from threadwise.connectors.webhook_formats import detect_format_name
from threadwise.store import mutations
from threadwise.timestamps import DAY_SECONDS, HOUR_SECONDS

SIGNING_SECRET = base64.b64encode(b"thirty-two bytes of key material").decode()
MARKUP_TITLE = (
    "Shadows ` @everyone <@1> <!here> <at>Al</at> [x](https://a.example) {{DATE(2020)}}\n# x"
)
THREAD = Thread(id="7", title=MARKUP_TITLE, url="https://forum.example.org/t/7?a=1&b=@here")


@pytest.fixture
def start_receiver(monkeypatch):
    """Return a function that starts a fake receiver and configures the channel for it."""
    monkeypatch.setenv(webhook_channel.SIGNING_SECRET_VARIABLE, SIGNING_SECRET)
    with ExitStack() as stack:

        def start(server_class, url_suffix=""):
            server = stack.enter_context(server_class())
            monkeypatch.setenv(
                webhook_channel.URL_VARIABLE,
                server.url + getattr(server, "path", "/hook") + url_suffix,
            )
            # Slack is detected by its host, which a server on loopback does not have.
            monkeypatch.setenv(
                webhook_channel.FORMAT_VARIABLE, "slack" if server_class is FakeSlack else ""
            )
            return server

        yield start


def send_request(experts=None):
    with closing(webhook_channel.WebhookChannel()) as channel:
        channel.send_request(
            "webhook", THREAD, experts or [build_expert("1", "@here", answered_title=MARKUP_TITLE)]
        )


def act_on_new_question(forum):
    title = "Shadows flicker on terrain"
    history = []
    for index in range(3):
        created = time.time() - (index + 1) * DAY_SECONDS
        answer = Answer(
            id=f"a{index}",
            author="1",
            created=created + HOUR_SECONDS,
            body="Raise the bias.",
            accepted=True,
        )
        history.append(
            Thread(id=f"q{index}", title=title, author="2", created=created, answers=[answer])
        )
    mutations.save_records(
        forum.directory.create_store(),
        [Member(id="1", name="bob"), Member(id="2", name="ann"), *history],
    )
    forum.notifications.update_settings(on=["*"], method="webhook", delay_hours=0, live=True)
    mutations.save_records(
        forum.directory.store, [Thread(id="new", title=f"Why do {title}?", created=time.time())]
    )
    [action] = forum.notifications.dispatch_due_requests()
    return action


def list_failures(forum):
    return list_doctor_failures(forum, method="webhook")


@pytest.mark.parametrize(
    ("server_class", "expected_outcome"),
    [(FakeSlack, "sent"), (FakeDiscord, "sent"), (FakeTeams, "unconfirmed")],
)
def test_each_service_posts_one_message(
    start_receiver, forum, caplog, server_class, expected_outcome
):
    caplog.set_level("DEBUG")
    receiver = start_receiver(server_class)
    action = act_on_new_question(forum)
    assert (action.outcome, action.members) == (expected_outcome, ["bob"])
    assert forum.notifications.dispatch_due_requests() == []
    [message] = receiver.messages
    assert "bob" in str(message)
    assert "hookpassword" not in caplog.text + str(action)
    assert b"hookpassword" not in read_directory_bytes(forum)


def test_message_that_discord_drops_is_refused(start_receiver, forum):
    start_receiver(FakeDiscord).saves_messages = False
    assert act_on_new_question(forum).outcome == "refused"
    assert forum.assignments.list_requests() == []


@pytest.mark.parametrize(
    ("server_class", "response", "expected_outcome"),
    [
        (FakeDiscord, (204, ""), "unconfirmed"),
        (FakeSlack, (200, "Sign in"), "unconfirmed"),
        (FakeServer, PROXY_LOGIN_PAGE, "unconfirmed"),
        (FakeServer, (200, {"ok": False, "error": "not_authed"}), "refused"),
    ],
)
def test_success_status_alone_is_not_sent(
    start_receiver, forum, server_class, response, expected_outcome
):
    start_receiver(server_class).inject_faults("No answer yet", response)
    assert act_on_new_question(forum).outcome == expected_outcome


@pytest.mark.parametrize(
    ("response", "expected_outcome", "is_retried"),
    [
        (PROXY_DENIAL, "postponed", True),
        ((404, ""), "refused", True),
        ((400, ""), "refused", False),
    ],
)
def test_only_rejected_payload_uses_up_question(
    start_receiver, forum, response, expected_outcome, is_retried
):
    start_receiver(FakeServer).inject_faults("POST", response)
    assert act_on_new_question(forum).outcome == expected_outcome
    assert run_round(forum) == ([("sent", ["bob"])] if is_retried else [])


def test_slack_text_has_no_mention_or_foreign_link(start_receiver):
    receiver = start_receiver(FakeSlack)
    send_request()
    [text] = receiver.messages
    assert re.findall(r"<[^>]*>|@", text) == ["<https://forum.example.org/t/7?a=1&amp;b=%40here>"]


@pytest.mark.parametrize("url_suffix", ["?thread_id=5", "/slack?thread_id=5&wait=false"])
def test_discord_message_disables_mentions_and_keeps_the_thread(start_receiver, url_suffix):
    receiver = start_receiver(FakeDiscord, url_suffix)
    send_request()
    [message] = receiver.messages
    assert message["allowed_mentions"] == {"parse": []}
    links = re.findall(r"<[^>]*>|@", message["content"])
    assert links == ["<https://forum.example.org/t/7?a=1&b=%40here>"]
    assert receiver.received_requests[0].query == {"thread_id": ["5"], "wait": ["true"]}


def test_long_discord_message_names_every_member(start_receiver):
    receiver = start_receiver(FakeDiscord)
    experts = [
        build_expert(str(index), f"member{index}", answered_title="x" * 200) for index in range(20)
    ]
    send_request(experts)
    names = re.findall(r"member\d+", receiver.messages[0]["content"])
    assert names == [member.name for member in experts]


def test_teams_card_holds_user_text_in_plain_text_runs(start_receiver):
    receiver = start_receiver(FakeTeams)
    with pytest.raises(UnavailableError, match="run history"):
        send_request()
    [card] = receiver.messages
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
    text = "".join(text_run["text"] for block in card["body"] for text_run in block["inlines"])
    assert text.startswith("No answer yet: Shadows")
    assert re.findall(r"[@<\[{`]|://", text) == []
    assert [action["url"] for action in card["actions"]] == [
        "https://forum.example.org/t/7?a=1&b=%40here"
    ]
    assert receiver.received_requests[0].json["thread"]["title"] == MARKUP_TITLE


@pytest.mark.parametrize(
    ("url", "expected_name"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack"),
        ("https://hooks.slack.com/triggers/T0/1/x", "generic"),
        ("https://discord.com/api/webhooks/1/x", "discord"),
        ("https://discordapp.com/api/v10/webhooks/1/x/slack", "discord"),
        ("https://a.logic.azure.com/workflows/1/triggers/manual/paths/invoke?sig=x", "teams"),
        ("https://chat.example.org/hooks/x", "generic"),
        ("https://example.org/api/webhooks/threadwise", "generic"),
    ],
)
def test_format_is_detected_from_the_url(url, expected_name):
    assert detect_format_name(httpx2.URL(url)) == expected_name


@pytest.mark.parametrize(
    "signing_secret",
    [SIGNING_SECRET, f"whsec_{SIGNING_SECRET}", SIGNING_SECRET.rstrip("="), "0123456789abcdef" * 2],
)
def test_standard_webhooks_library_verifies_with_the_same_secret(
    start_receiver, monkeypatch, signing_secret
):
    receiver = start_receiver(FakeServer)
    monkeypatch.setenv(webhook_channel.SIGNING_SECRET_VARIABLE, signing_secret)
    send_request()
    [request] = receiver.received_requests
    assert Webhook(signing_secret).verify(request.body, request.headers)["thread"]["id"] == "7"


def test_base64_encoded_raw_secret_keeps_its_signatures(start_receiver, monkeypatch):
    receiver = start_receiver(FakeServer)
    monkeypatch.setenv(
        webhook_channel.SIGNING_SECRET_VARIABLE, base64.b64encode(b"raw secret").decode()
    )
    send_request()
    [request] = receiver.received_requests
    prefix = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}."
    digest = hmac.digest(b"raw secret", prefix.encode() + request.body, "sha256")
    assert request.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


@pytest.mark.parametrize(
    ("variable", "value", "expected_message"),
    [
        (webhook_channel.SIGNING_SECRET_VARIABLE, "hunter2hunter", "must be base64"),
        (webhook_channel.SIGNING_SECRET_VARIABLE, "whsec_!?!", "must be base64"),
        (webhook_channel.URL_VARIABLE, "hooks.example.org/hookpassword", "starts with https://"),
        (webhook_channel.FORMAT_VARIABLE, "telegram", "generic, slack, discord, teams"),
    ],
)
def test_doctor_names_an_invalid_setting(
    start_receiver, forum, monkeypatch, variable, value, expected_message
):
    start_receiver(FakeServer)
    monkeypatch.setenv(variable, value)
    [failure] = list_failures(forum)
    assert variable in failure
    assert expected_message in failure
    assert value not in failure


@pytest.mark.parametrize("server_class", [FakeSlack, FakeDiscord])
def test_doctor_detects_a_revoked_webhook_without_posting(start_receiver, forum, server_class):
    receiver = start_receiver(server_class)
    assert list_failures(forum) == []
    receiver.is_revoked = True
    [failure] = list_failures(forum)
    assert "404" in failure
    assert receiver.messages == []


def test_question_is_retried_after_a_revoked_webhook_is_replaced(start_receiver, forum):
    receiver = start_receiver(FakeDiscord)
    # Going live sends the first GET.
    receiver.inject_faults("GET", None, (404, {"message": "Unknown Webhook"}))
    assert act_on_new_question(forum).outcome == "refused"
    assert [action.outcome for action in forum.notifications.dispatch_due_requests()] == ["sent"]


def test_doctor_fails_for_a_workflow_that_requires_a_login(start_receiver, forum, monkeypatch):
    receiver = start_receiver(FakeTeams)
    assert list_failures(forum) == []
    monkeypatch.setenv(
        webhook_channel.URL_VARIABLE, receiver.url + receiver.path.partition("&sig=")[0]
    )
    [failure] = list_failures(forum)
    assert "Anyone" in failure


@pytest.mark.parametrize(
    ("response", "failure_count"),
    [
        ((204, ""), 0),
        ((405, ""), 0),
        ((410, ""), 1),
        ((500, ""), 0),
        ((503, ""), 1),
        ((308, "", {"Location": "/moved"}), 1),
    ],
)
def test_doctor_probes_a_generic_receiver(start_receiver, forum, response, failure_count):
    receiver = start_receiver(FakeServer)
    receiver.inject_faults("OPTIONS", response)
    assert len(list_failures(forum)) == failure_count
    assert [request.method for request in receiver.received_requests] == ["OPTIONS"]


def test_doctor_fails_if_the_receiver_is_down(forum, monkeypatch):
    with socket.socket() as reserved_socket:  # bound but not listening, so connections are refused
        reserved_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            webhook_channel.URL_VARIABLE,
            f"http://127.0.0.1:{reserved_socket.getsockname()[1]}/hook",
        )
        monkeypatch.setenv(webhook_channel.SIGNING_SECRET_VARIABLE, SIGNING_SECRET)
        [failure] = list_failures(forum)
    assert "Cannot reach" in failure
