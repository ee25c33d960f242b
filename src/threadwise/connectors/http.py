"""An HTTP client for one origin, with rate limiting, retries and redaction of secrets."""

import ipaddress
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from time import sleep
from typing import Any, ClassVar

import httpx2
import orjson
import tenacity

from threadwise.errors import InputError, ThreadwiseError

logger = logging.getLogger(__name__)

MAX_ATTEMPT_COUNT = 6
TIMEOUT_SECONDS = 30
MAX_READ_DELAY_SECONDS = 3700  # GitHub's rate limit resets every hour.
MAX_WRITE_DELAY_SECONDS = 120  # After a longer delay, the question may have been answered.
DEFAULT_RETRY_AFTER_SECONDS = 60
MAX_REDIRECT_COUNT = 5
MAX_RESPONSE_BYTES = 100 * 2**20
MAX_ERROR_TEXT_LENGTH = 300
DEFAULT_HEADERS = {"Accept": "application/json", "User-Agent": "threadwise"}


@dataclass(frozen=True, slots=True)
class Response:
    """A complete HTTP response. `json` is empty unless `body` is a JSON object."""

    status: int
    headers: Mapping[str, str]
    body: bytes
    json: dict[str, Any]

    @property
    def ok(self) -> bool:
        return httpx2.codes.is_success(self.status)

    @property
    def retry_after(self) -> float | None:
        """The delay in seconds that the Retry-After header requests, if it is valid."""
        header_value = self.headers.get("retry-after", "")
        if header_value.isdecimal():
            return float(header_value)
        with suppress(ValueError):
            return parsedate_to_datetime(header_value).timestamp() - time.time()
        return None


class RefusedError(ThreadwiseError):
    """The service rejected a request. An immediate retry would fail too."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(ThreadwiseError):
    """A request failed temporarily.

    `retry_after` is the delay in seconds that the service requested. `may_have_succeeded` is true
    if the request can have taken effect despite the failure.
    """

    def __init__(
        self,
        message: str,
        *,
        retry_after: float = 0,
        may_have_succeeded: bool = False,
        response: Response | None = None,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.may_have_succeeded = may_have_succeeded
        self.response = response
        self.status = response.status if response else None


def read_secret(variable: str) -> str:
    """Return the credential in the environment variable `variable`, or "" if it is unset."""
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"${variable} contains a line break or another invalid character.")
    return value


def call_with_retries[Result](
    send_request: Callable[[], Result], *, is_idempotent: bool = True
) -> Result:
    """Call `send_request`, and retry after `UnavailableError` with exponential backoff.

    A request that is not idempotent is retried only if it certainly had no effect.
    """
    max_delay_seconds = MAX_READ_DELAY_SECONDS if is_idempotent else MAX_WRITE_DELAY_SECONDS

    def is_retryable(error: BaseException) -> bool:
        if not isinstance(error, UnavailableError):
            return False
        if is_idempotent:
            error.may_have_succeeded = False  # A read has no effect for callers to account for.
        return not error.may_have_succeeded and error.retry_after <= max_delay_seconds

    retry_policy = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_retryable),
        wait=_compute_retry_delay,
        stop=tenacity.stop_after_attempt(MAX_ATTEMPT_COUNT),
        before_sleep=_log_retry,
        sleep=sleep,
        reraise=True,
    )
    return retry_policy(send_request)


def _get_last_error(state: tenacity.RetryCallState) -> UnavailableError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, UnavailableError)
    return error


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    backoff_seconds = 2.0 ** (state.attempt_number - 1)
    return max(_get_last_error(state).retry_after, backoff_seconds)


def _log_retry(state: tenacity.RetryCallState) -> None:
    logger.warning("%s Retrying in %.0f s.", _get_last_error(state), state.upcoming_sleep)


class HttpClient:
    """Sends at most `per_minute` requests, and follows no redirect off the origin of `base_url`.

    The values in `secrets` are removed from error messages and logs.
    """

    # Shared between instances, because each server thread has its own client for the same host.
    _next_request_times: ClassVar[dict[str, float]] = {}
    _throttle_lock = threading.Lock()

    def __init__(
        self,
        base_url: str,
        *,
        per_minute: float,
        headers: Mapping[str, str] | None = None,
        secrets: Collection[str] = (),
    ) -> None:
        self._base_url = httpx2.URL(base_url)
        self.host = self._base_url.netloc.decode()
        self._interval_seconds = 60 / per_minute
        self._precondition: Callable[[], None] | None = None
        self._secrets = [value for value in secrets if value]
        is_secure = self._base_url.scheme == "https" or is_loopback_host(self._base_url.host)
        if self._secrets and not is_secure:
            raise InputError(
                f"Credentials would be sent to {self.host} unencrypted. Use an https URL."
            )
        all_headers = {**DEFAULT_HEADERS, **(headers or {})}
        self._client = httpx2.Client(headers=all_headers, timeout=TIMEOUT_SECONDS)
        # The library logs every URL, and the URL of a chat webhook is its password.
        logging.getLogger("httpx2").addFilter(self._is_safe_to_log)

    def close(self) -> None:
        self._client.close()
        logging.getLogger("httpx2").removeFilter(self._is_safe_to_log)

    @contextmanager
    def use_precondition(self, precondition: Callable[[], None] | None) -> Iterator[None]:
        """Call `precondition` just before each request in the block. It raises to cancel one."""
        previous_precondition = self._precondition
        self._precondition = precondition
        try:
            yield
        finally:
            self._precondition = previous_precondition

    def send(self, method: str, url: str, **options: Any) -> Response:
        """Make one attempt. Raises `UnavailableError` for a network error, 408, 429 or 5xx.

        A GET follows redirects within the origin. Any other redirect is returned as the response.
        """
        request = self._client.build_request(method, url, **options)
        for _ in range(MAX_REDIRECT_COUNT + 1):
            response, redirect = self._send_once(request)
            if method != "GET" or redirect is None or redirect.url.origin != self._base_url.origin:
                break
            request = redirect
        self._raise_if_unavailable(response)
        return response

    def describe_error(self, response: Response) -> str:
        """Return a redacted message with the status of `response` and the service's error text."""
        if location := response.headers.get("location"):
            target_url = location.partition("?")[0]
            return self.redact_secrets(
                f"{self.host} redirects to {target_url}, which threadwise does not follow."
            )
        error_text = self.redact_secrets(_extract_error_text(response.json))
        error_text = error_text[:MAX_ERROR_TEXT_LENGTH].rstrip(".") or "no reason given"
        return f"{self.host} returned {response.status}: {error_text}."

    def redact_secrets(self, text: str) -> str:
        """Return `text` without secrets and unprintable characters."""
        for value in self._secrets:
            text = text.replace(value, "[secret]")
        return "".join(filter(str.isprintable, text))

    def _raise_if_unavailable(self, response: Response) -> None:
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            body_delay = (response.json.get("extras") or {}).get("wait_seconds")  # Discourse
            delay_seconds = response.retry_after or body_delay or DEFAULT_RETRY_AFTER_SECONDS
            raise UnavailableError(
                f"{self.host} requests a pause of {delay_seconds:.0f} s.",
                retry_after=delay_seconds,
                response=response,
            )
        is_server_error = response.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        if is_server_error or response.status == HTTPStatus.REQUEST_TIMEOUT:
            raise UnavailableError(
                self.describe_error(response),
                retry_after=response.retry_after or 0,
                may_have_succeeded=True,
                response=response,
            )

    def _send_once(self, request: httpx2.Request) -> tuple[Response, httpx2.Request | None]:
        """Return the response to `request`, and the request that it redirects to, if any."""
        self._throttle_request()
        if self._precondition:
            self._precondition()
        try:
            with closing(self._client.send(request, stream=True)) as stream:
                body = self._read_body(stream)
        except httpx2.RequestError as error:
            is_unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            cause = self.redact_secrets(str(error)).rstrip(".") or type(error).__name__
            raise UnavailableError(
                f"Cannot reach {self.host}: {cause}.", may_have_succeeded=not is_unsent
            ) from None
        response = Response(stream.status_code, stream.headers, body, _parse_json_object(body))
        return response, stream.next_request

    def _read_body(self, stream: httpx2.Response) -> bytes:
        body = bytearray()
        for chunk in stream.iter_bytes():
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES:
                raise UnavailableError(
                    f"A response from {self.host} exceeds {MAX_RESPONSE_BYTES:,} bytes.",
                    may_have_succeeded=True,
                )
        return bytes(body)

    def _throttle_request(self) -> None:
        """Sleep until the rate limit allows the next request to the host."""
        with self._throttle_lock:
            current_time = time.monotonic()
            send_time = max(current_time, self._next_request_times.get(self.host, current_time))
            self._next_request_times[self.host] = send_time + self._interval_seconds
        if send_time > current_time:
            sleep(send_time - current_time)

    def _is_safe_to_log(self, record: logging.LogRecord) -> bool:
        return not any(value in record.getMessage() for value in self._secrets)


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _parse_json_object(body: bytes) -> dict[str, Any]:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return {}
    return document if isinstance(document, dict) else {}


def _extract_error_text(body: Mapping[str, Any]) -> str:
    """Join the error messages in `body`, which are strings or objects with a `message`."""
    errors = body.get("errors") or body.get("error") or body.get("message") or []
    if not isinstance(errors, list):
        errors = [errors]
    messages = [error.get("message") if isinstance(error, dict) else error for error in errors]
    return " ".join(map(str, messages))
