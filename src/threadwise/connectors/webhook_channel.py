"""The channel that asks members through an outgoing webhook."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import ClassVar

import httpx2
import orjson
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from threadwise.connectors.http import (
    HttpClient,
    RefusedError,
    Response,
    UnavailableError,
    call_with_retries,
    read_secret,
)
from threadwise.connectors.interface import Channel, RecipientMode, SetupError
from threadwise.connectors.results import DiagnosticResult
from threadwise.connectors.webhook_formats import WEBHOOK_FORMATS, WebhookFormat, detect_format_name
from threadwise.errors import InputError
from threadwise.records import Thread
from threadwise.routing.results import Expert

URL_VARIABLE = "THREADWISE_NOTIFY_URL"
SIGNING_SECRET_VARIABLE = "THREADWISE_NOTIFY_SECRET"
FORMAT_VARIABLE = "THREADWISE_NOTIFY_FORMAT"
MAX_REQUESTS_PER_MINUTE = 60  # Slack's limit
MESSAGE_ID_DIGEST_LENGTH = 32  # hexadecimal digits
# These statuses reject the payload. Any other failure concerns the URL or its credentials.
PAYLOAD_ERROR_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)


class WebhookChannel(Channel):
    """Posts in the receiver's format, with a Standard Webhooks signature."""

    methods: ClassVar[Mapping[str, RecipientMode]] = {"webhook": "group"}

    def __init__(self) -> None:
        raw_url = read_secret(URL_VARIABLE)
        signing_secret = read_secret(SIGNING_SECRET_VARIABLE)
        if not (raw_url and signing_secret):
            raise InputError(
                f"Set ${URL_VARIABLE} to the receiver's URL, "
                f"and ${SIGNING_SECRET_VARIABLE} to the signing secret."
            )
        self._signer = _create_signer(signing_secret)
        self._format = _create_format(_parse_url(raw_url))
        # The path or the query of a chat webhook is its password.
        url = self._format.url
        path, _, query = url.raw_path.decode().partition("?")
        secrets = [str(url), "" if path == "/" else path, query, url.params.get("sig", "")]
        self.http = HttpClient(
            raw_url, per_minute=MAX_REQUESTS_PER_MINUTE, secrets=[*secrets, signing_secret]
        )

    def send_request(self, method: str, thread: Thread, experts: Sequence[Expert]) -> None:
        body = orjson.dumps(self._format.build_payload(thread, experts))
        thread_digest = hashlib.sha256(orjson.dumps([thread.id, thread.url, thread.created]))
        message_id = f"msg_{thread_digest.hexdigest()[:MESSAGE_ID_DIGEST_LENGTH]}"
        response = call_with_retries(
            lambda: self._post_message(message_id, body), is_idempotent=False
        )
        if response.status in PAYLOAD_ERROR_STATUSES:
            raise RefusedError(self.http.describe_error(response))
        if response.status == HTTPStatus.FORBIDDEN:
            raise UnavailableError(self.http.describe_error(response))
        if not response.ok:
            raise SetupError(self.http.describe_error(response))
        self._format.confirm_delivery(self.http, response)

    def run_diagnostics(self, method: str | None) -> Iterator[DiagnosticResult]:
        yield DiagnosticResult(
            True, f"Requests go to {self.http.host} in the {self._format.name} format."
        )
        yield self._format.check_receiver(self.http)

    def check_permissions(self, method: str) -> Iterator[DiagnosticResult]:
        if self._format.has_conclusive_check:
            yield self._format.check_receiver(self.http)

    def _post_message(self, message_id: str, body: bytes) -> Response:
        now = datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body),
        }
        url = str(self._format.get_delivery_url())
        return self.http.send("POST", url, content=body, headers=headers)


def _create_signer(signing_secret: str) -> Webhook:
    try:
        return Webhook(signing_secret)
    except ValueError, EmptyWebhookSecretError:
        raise InputError(
            f"${SIGNING_SECRET_VARIABLE} must be base64, with or without the prefix whsec_. "
            "Generate one with `openssl rand -base64 32`."
        ) from None


def _parse_url(raw_url: str) -> httpx2.URL:
    invalid_url_error = InputError(f"${URL_VARIABLE} must be a URL that starts with https://.")
    try:
        url = httpx2.URL(raw_url)
    except httpx2.InvalidURL:
        raise invalid_url_error from None
    if url.scheme not in ("http", "https") or not url.host:
        raise invalid_url_error
    return url


def _create_format(url: httpx2.URL) -> WebhookFormat:
    name = read_secret(FORMAT_VARIABLE).lower() or detect_format_name(url)
    if name not in WEBHOOK_FORMATS:
        raise InputError(f"${FORMAT_VARIABLE} must be one of {', '.join(WEBHOOK_FORMATS)}.")
    return WEBHOOK_FORMATS[name](url)
