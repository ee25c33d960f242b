"""Payload formats, delivery confirmation and health checks for each kind of webhook receiver."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import quote

import httpx2

from threadwise.connectors.http import HttpClient, RefusedError, Response, UnavailableError
from threadwise.connectors.messages import escape_text, format_member_list
from threadwise.connectors.results import DiagnosticResult
from threadwise.records import Thread
from threadwise.routing.results import Expert

Payload = dict[str, Any]

DISCORD_PATH_PATTERN = re.compile(r"/api(?:/v\d+)?/webhooks/\d+/[^/]+(?:/slack)?/?$")
WORKFLOW_PATH_PATTERN = re.compile(r"/workflows/[^/]+/triggers/[^/]+/paths/invoke")
HTML_DOCUMENT_PATTERN = re.compile(rb"\s*<(!doctype\s+)?html", re.IGNORECASE)
MAX_DISCORD_CONTENT_LENGTH = 2000
DISCORD_SUPPRESS_EMBEDS = 1 << 2
# Adaptive Cards evaluate {{DATE(...)}} and {{TIME(...)}} even in plain text.
FULLWIDTH_BRACES = str.maketrans("{}", "\uff5b\uff5d")


class WebhookFormat:
    """The generic format: `text` for Slack-compatible receivers, and structured keys."""

    name: ClassVar[str] = "generic"
    has_conclusive_check: ClassVar[bool] = False  # whether `check_receiver` can confirm the webhook

    def __init__(self, url: httpx2.URL) -> None:
        self.url = url

    def get_delivery_url(self) -> httpx2.URL:
        return self.url

    def build_payload(self, thread: Thread, experts: Sequence[Expert]) -> Payload:
        link = _get_link(thread).replace("&", "&amp;")
        return {
            "text": _format_message(thread, experts, link),
            "event": "question.unanswered",  # Mattermost has its own use for "type"
            "thread": {"id": thread.id, "title": thread.title, "url": thread.url},
            "experts": [
                {"user": expert.user, "name": expert.name, "probability": expert.probability}
                for expert in experts
            ],
        }

    def confirm_delivery(self, http: HttpClient, response: Response) -> None:
        """Raise an error unless the 2xx `response` confirms the delivery."""
        if response.json.get("ok") is False:  # how Slack's Web API reports a failure
            raise RefusedError(http.describe_error(response))
        # Some frameworks label any short text as HTML, so only a whole document is rejected.
        if HTML_DOCUMENT_PATTERN.match(response.body):
            raise UnavailableError(
                f"{http.host} returned a web page instead of an acknowledgement.",
                may_have_succeeded=True,
            )

    def check_receiver(self, http: HttpClient) -> DiagnosticResult:
        """Test the receiver without delivering a message."""
        try:
            response = http.send("OPTIONS", str(self.url))
        except UnavailableError as error:
            # A handler that expects a POST body may answer OPTIONS with 500, 501 or 502.
            if error.status in (None, httpx2.codes.SERVICE_UNAVAILABLE):
                raise
        else:
            # Other 4xx statuses prove nothing: many receivers route POST requests only.
            if "location" in response.headers or response.status == httpx2.codes.GONE:
                raise RefusedError(http.describe_error(response))
        return DiagnosticResult(
            None, f"{http.host} is reachable. Delivery cannot be tested without posting."
        )


class SlackFormat(WebhookFormat):
    """Slack's incoming webhooks, which take the generic payload."""

    name = "slack"
    has_conclusive_check = True

    def confirm_delivery(self, http: HttpClient, response: Response) -> None:
        super().confirm_delivery(http, response)
        if response.body.strip() != b"ok":
            raise UnavailableError(f'{http.host} did not return "ok".', may_have_succeeded=True)

    def check_receiver(self, http: HttpClient) -> DiagnosticResult:
        # Slack returns 400 for an empty payload, and 403, 404 or 410 for an unusable webhook.
        response = http.send("POST", str(self.url), json={})
        if response.status != httpx2.codes.BAD_REQUEST:
            raise RefusedError(
                f"{http.describe_error(response)} The URL is not an active Slack webhook."
            )
        return DiagnosticResult(True, f"{http.host} recognizes the Slack webhook.")


class DiscordFormat(WebhookFormat):
    """Discord's channel webhooks."""

    name = "discord"
    has_conclusive_check = True

    def __init__(self, url: httpx2.URL) -> None:
        # The Slack-compatible endpoint has no `allowed_mentions`, so the native one is used.
        super().__init__(url.copy_with(path=url.path.rstrip("/").removesuffix("/slack")))

    def get_delivery_url(self) -> httpx2.URL:
        # Without `wait`, Discord reports success even for a message that it does not save.
        return self.url.copy_set_param("wait", "true")

    def build_payload(self, thread: Thread, experts: Sequence[Expert]) -> Payload:
        link = _get_link(thread)
        content = _format_message(thread, experts, link)
        if len(content.encode("utf-16-le")) // 2 > MAX_DISCORD_CONTENT_LENGTH:
            # Every member counts as asked, so titles of past answers are dropped, never names.
            experts_without_reasons = [replace(expert, reasons=[]) for expert in experts]
            content = _format_message(thread, experts_without_reasons, link)
        return {
            "content": content,
            "allowed_mentions": {"parse": []},
            "flags": DISCORD_SUPPRESS_EMBEDS,
        }

    def confirm_delivery(self, http: HttpClient, response: Response) -> None:
        if "id" not in response.json:
            raise UnavailableError(
                f"{http.host} did not return the message's id.", may_have_succeeded=True
            )

    def check_receiver(self, http: HttpClient) -> DiagnosticResult:
        response = http.send("GET", str(self.url))
        if not response.ok or "channel_id" not in response.json:
            raise RefusedError(
                f"{http.describe_error(response)} The URL is not an active Discord webhook."
            )
        return DiagnosticResult(True, f"{http.host} recognizes the Discord webhook.")


class TeamsFormat(WebhookFormat):
    """Microsoft Teams Workflows, which post each Adaptive Card in `attachments`."""

    name = "teams"

    def build_payload(self, thread: Thread, experts: Sequence[Expert]) -> Payload:
        lines = _format_message(thread, experts, link="").splitlines()
        card: Payload = {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [_build_rich_text_block(line) for line in lines],
        }
        if link := _get_link(thread):
            card["actions"] = [
                {"type": "Action.OpenUrl", "title": "Open the question", "url": link}
            ]
        attachment = {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": None,
            "content": card,
        }
        # Custom workflows have the same kind of URL, and read the generic keys.
        return super().build_payload(thread, experts) | {
            "type": "message",
            "attachments": [attachment],
        }

    def confirm_delivery(self, http: HttpClient, response: Response) -> None:
        raise UnavailableError(
            "Teams accepted the request, but does not report whether the workflow posted it. "
            "See the workflow's run history.",
            may_have_succeeded=True,
        )

    def check_receiver(self, http: HttpClient) -> DiagnosticResult:
        if WORKFLOW_PATH_PATTERN.search(self.url.path) and "sig" not in self.url.params:
            raise RefusedError(
                "The workflow's URL has no `sig` parameter, so Teams would require a login. "
                'Set "Who can trigger the flow" to "Anyone", and copy the whole URL.'
            )
        return super().check_receiver(http)


WEBHOOK_FORMATS = {
    format_class.name: format_class
    for format_class in (WebhookFormat, SlackFormat, DiscordFormat, TeamsFormat)
}


def detect_format_name(url: httpx2.URL) -> str:
    """Return the key of `WEBHOOK_FORMATS` for `url`. Teams and Discord each have several hosts."""
    if DISCORD_PATH_PATTERN.match(url.path):
        return DiscordFormat.name
    if WORKFLOW_PATH_PATTERN.search(url.path):
        return TeamsFormat.name
    if url.host == "hooks.slack.com" and url.path.startswith("/services/"):
        return SlackFormat.name
    return WebhookFormat.name


def _get_link(thread: Thread) -> str:
    """Return the percent-encoded URL of `thread`, or "" unless it is an HTTP(S) URL."""
    if thread.url and thread.url.startswith(("https://", "http://")):
        return quote(thread.url, safe=":/?=&%#")
    return ""


def _format_message(thread: Thread, experts: Sequence[Expert], link: str) -> str:
    """Return the message, with each title and name escaped and enclosed in backticks."""
    member_list = format_member_list(experts, [escape_text(expert.name) for expert in experts])
    link_markup = f" <{link}>" if link else ""
    heading = f"No answer yet: {escape_text(thread.title)}{link_markup}"
    return f"{heading}\nThese members may know one:\n{member_list}"


def _build_rich_text_block(line: str) -> Payload:
    """Convert a line of the message to `TextRun` elements, which are not parsed as Markdown."""
    segments = line.translate(FULLWIDTH_BRACES).split("`")  # odd indices hold titles and names
    text_runs = [
        {"type": "TextRun", "text": segment, "weight": "bolder" if index % 2 else "default"}
        for index, segment in enumerate(segments)
        if segment
    ]
    return {"type": "RichTextBlock", "inlines": text_runs}
