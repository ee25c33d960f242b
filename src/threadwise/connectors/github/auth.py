"""Credentials for GitHub's API: a static token, or installation tokens of a GitHub App."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from threadwise.connectors.http import (
    HttpClient,
    RefusedError,
    Response,
    UnavailableError,
    read_secret,
)
from threadwise.errors import InputError
from threadwise.timestamps import parse_timestamp

if TYPE_CHECKING:
    import jwt

TOKEN_VARIABLE = "GITHUB_TOKEN"
APP_ID_VARIABLE = "GITHUB_APP_ID"
PRIVATE_KEY_VARIABLE = "GITHUB_APP_PRIVATE_KEY"

# GitHub rejects a JWT that is issued in its future or expires over 600 seconds into it.
MAX_CLOCK_SKEW_SECONDS = 60
JWT_LIFETIME_SECONDS = 600 - MAX_CLOCK_SKEW_SECONDS
RENEWAL_MARGIN_SECONDS = 300
DEFAULT_RATE_LIMIT_WAIT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class AccessToken:
    """A bearer token. Only installation tokens have `expires_at` and `permissions`."""

    value: str = field(repr=False)
    expires_at: float = float("inf")
    permissions: Mapping[str, str] | None = None


class TokenProvider(Protocol):
    """A source of bearer tokens for one repository."""

    variable: str  # the environment variable to name in error messages
    secret_value: str

    def get_token(self, http: HttpClient) -> AccessToken:
        """Return a token that is valid now, requesting one through `http` if necessary."""

    def discard_token(self) -> bool:
        """Drop a token that GitHub rejected, and return whether another can be obtained."""


class StaticTokenProvider:
    """A personal access token, or the token of a GitHub Actions job."""

    variable = TOKEN_VARIABLE

    def __init__(self, token: str) -> None:
        self.secret_value = token

    def get_token(self, http: HttpClient) -> AccessToken:
        return AccessToken(self.secret_value)

    def discard_token(self) -> bool:
        return False


class InstallationTokenProvider:
    """Creates a GitHub App's installation tokens, which last an hour, and renews them."""

    variable = APP_ID_VARIABLE

    def __init__(self, app_id: str, private_key_pem: str, api_url: str, repository: str) -> None:
        """`api_url` is the root of the REST API, and `repository` is "OWNER/NAME"."""
        self.secret_value = private_key_pem
        self._app_id = app_id
        self._private_key = _parse_private_key(private_key_pem)
        self._api_url = api_url
        self._repository = repository
        self._token: AccessToken | None = None

    def get_token(self, http: HttpClient) -> AccessToken:
        if self._token is None or self._token.expires_at - time.time() < RENEWAL_MARGIN_SECONDS:
            self._token = self._create_token(http)
        return self._token

    def discard_token(self) -> bool:
        self._token = None
        return True

    def _create_token(self, http: HttpClient) -> AccessToken:
        installation = self._send_as_app(http, "GET", f"/repos/{self._repository}/installation")
        token_path = f"/app/installations/{installation.json['id']}/access_tokens"
        token = self._send_as_app(http, "POST", token_path).json
        return AccessToken(
            token["token"], parse_timestamp(token["expires_at"]), token.get("permissions")
        )

    def _send_as_app(self, http: HttpClient, method: str, path: str) -> Response:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self._create_jwt()}",
        }
        try:
            response = http.send(method, self._api_url + path, headers=headers)
        except UnavailableError as error:
            # The request that needs the token was not sent, so it is safe to retry.
            raise UnavailableError(str(error), retry_after=error.retry_after) from None
        if response.ok:
            return response
        message = http.describe_error(response)
        raise_if_rate_limited(response, message)
        if response.status == 404:
            advice = f"Install GitHub App {self._app_id} on {self._repository}."
        else:
            advice = (
                f"Check ${APP_ID_VARIABLE}, ${PRIVATE_KEY_VARIABLE}, the App's installation "
                "and the system clock."
            )
        raise RefusedError(f"{message} {advice}")

    def _create_jwt(self) -> str:
        import jwt

        now = int(time.time())
        claims = {
            "iss": self._app_id,
            "iat": now - MAX_CLOCK_SKEW_SECONDS,
            "exp": now + JWT_LIFETIME_SECONDS,
        }
        return jwt.encode(claims, self._private_key)


def create_token_provider(api_url: str, repository: str) -> TokenProvider:
    """Read credentials from the environment. An App's credentials take precedence over a token."""
    app_id = read_secret(APP_ID_VARIABLE)
    private_key = os.environ.get(PRIVATE_KEY_VARIABLE, "").strip()
    if app_id and private_key:
        return InstallationTokenProvider(app_id, _read_pem(private_key), api_url, repository)
    if app_id or private_key:
        raise InputError(f"Set both ${APP_ID_VARIABLE} and ${PRIVATE_KEY_VARIABLE}, or neither.")
    if token := read_secret(TOKEN_VARIABLE):
        return StaticTokenProvider(token)
    raise InputError(
        f"Set ${TOKEN_VARIABLE}, or ${APP_ID_VARIABLE} and ${PRIVATE_KEY_VARIABLE}. "
        "GitHub's GraphQL API needs a token even for a public repository."
    )


def raise_if_rate_limited(response: Response, message: str) -> None:
    """Raise `UnavailableError` with GitHub's delay if `response` reports a rate limit.

    GitHub reports limits with status 200 or 403, so the error text `message` is checked.
    """
    errors = response.json.get("errors") or []
    has_limit_error = any(error.get("type") in ("RATE_LIMITED", "RATE_LIMIT") for error in errors)
    if not (has_limit_error or "rate limit" in message or "too quickly" in message):
        return
    wait_seconds: float = DEFAULT_RATE_LIMIT_WAIT_SECONDS
    if response.headers.get("x-ratelimit-remaining") == "0":
        wait_seconds = float(response.headers.get("x-ratelimit-reset", 0)) - time.time() + 1
    raise UnavailableError(message, retry_after=response.retry_after or wait_seconds)


def _read_pem(pem_or_path: str) -> str:
    if "-----BEGIN" in pem_or_path:
        return pem_or_path
    try:
        return Path(pem_or_path).expanduser().read_text(errors="replace")
    except OSError as error:
        # The value may be a malformed key, so the message omits it.
        raise InputError(
            f"${PRIVATE_KEY_VARIABLE} is neither a PEM key nor the path of a readable file: "
            f"{error.strerror}."
        ) from None


def _parse_private_key(pem: str) -> jwt.Key:
    import jwt

    if "PRIVATE KEY-----" in pem:  # `Key.load` takes public keys too
        with suppress(jwt.InvalidKeyError):
            return jwt.Key.load(pem, "RS256")
    raise InputError(
        f"${PRIVATE_KEY_VARIABLE} is not an unencrypted RSA private key in PEM format. "
        "Generate one in the App's settings."
    )
