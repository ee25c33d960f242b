"""Requests to the JSON API of one Discourse site."""

from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from threadwise.connectors.http import (
    HttpClient,
    RefusedError,
    Response,
    UnavailableError,
    call_with_retries,
    read_secret,
)
from threadwise.connectors.interface import SetupError
from threadwise.connectors.results import Connection
from threadwise.errors import InputError
from threadwise.sources.field_parsers import JsonObject

API_KEY_VARIABLE = "DISCOURSE_API_KEY"
API_USERNAME_VARIABLE = "DISCOURSE_API_USERNAME"
# Slightly below the default rate limits of a site, which other clients share.
AUTHENTICATED_REQUESTS_PER_MINUTE = 50
ANONYMOUS_REQUESTS_PER_MINUTE = 180
DENIAL_STATUSES = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
REDIRECT_STATUSES = (HTTPStatus.MOVED_PERMANENTLY, HTTPStatus.FOUND)
AUTH_ERROR_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
# Without this cookie, Discourse serves anonymous requests from a cache that is up to a minute old.
ANONYMOUS_HEADERS = {"Cookie": "_bypass_cache=true"}


class ReadOnlyError(UnavailableError):
    """The site is in read-only mode, and rejects every write before it has any effect."""


def has_error_body(response: Response) -> bool:
    """Return whether `response` has the error body of Discourse, and so is not from a proxy."""
    match response.json:
        case {"errors": [str(), *_]} | {"error_type": str()}:
            return True
    # The assign plugin has its own format.
    return response.status == HTTPStatus.BAD_REQUEST and "error" in response.json


def is_denial(response: Response) -> bool:
    """Return whether Discourse itself reports that the resource is missing or forbidden."""
    return response.status in DENIAL_STATUSES and has_error_body(response)


class DiscourseApi:
    """An HTTP client for the site of `connection`, with the credentials from the environment."""

    def __init__(self, connection: Connection) -> None:
        api_key = read_secret(API_KEY_VARIABLE)
        username = read_secret(API_USERNAME_VARIABLE)
        if api_key and not username:
            raise InputError(
                f"Set ${API_USERNAME_VARIABLE} to the user who owns ${API_KEY_VARIABLE}."
            )
        if connection.restricted and not api_key:
            raise InputError(
                f"Set ${API_KEY_VARIABLE}. Without it, the restricted categories appear deleted."
            )
        self.base_url = connection.address
        self.is_authenticated = bool(api_key)
        if self.is_authenticated:
            headers = {"Api-Key": api_key, "Api-Username": username}
            default_rate = AUTHENTICATED_REQUESTS_PER_MINUTE
        else:
            headers = ANONYMOUS_HEADERS
            default_rate = ANONYMOUS_REQUESTS_PER_MINUTE
        self.http = HttpClient(
            self.base_url,
            per_minute=connection.per_minute or default_rate,
            headers=headers,
            secrets=[api_key],
        )

    def fetch_json(self, path: str, required_key: str, **query: Any) -> JsonObject:
        """GET `path`. Raises `RefusedError` if that fails, or the body lacks `required_key`."""
        return self.validate_response(self.send_get(path, **query), required_key)

    def fetch_optional_json(self, path: str, required_key: str, **query: Any) -> JsonObject | None:
        """Like `fetch_json`, but return None if the site or a proxy does not offer the endpoint.

        None does not prove that a resource is absent. Use `fetch_unless_denied` for that.
        """
        response = self.send_get(path, **query)
        if response.status in DENIAL_STATUSES + REDIRECT_STATUSES:
            return None
        return self.validate_response(response, required_key)

    def fetch_unless_denied(self, path: str, required_key: str) -> JsonObject | None:
        """Like `fetch_json`, but return None if Discourse reports it as missing or forbidden."""
        response = self.send_get(path)
        if is_denial(response):
            return None
        return self.validate_response(response, required_key)

    def fetch_latest_topic_id(self) -> int | None:
        """Return the id of the first listed topic, if any. Raises if the key has been revoked."""
        topics = self.fetch_json("/latest.json", "topic_list", per_page=1)["topic_list"]["topics"]
        return topics[0]["id"] if topics else None

    def fetch_current_user(self) -> JsonObject:
        user: JsonObject = self.fetch_json("/session/current.json", "current_user")["current_user"]
        return user

    def fetch_profile(self, username: str) -> JsonObject | None:
        body = self.fetch_unless_denied(f"/u/{quote(username, safe='')}.json", "user")
        return body["user"] if body else None

    def require_writable(self) -> None:
        """Raise `ReadOnlyError` if the site is in read-only mode."""
        if self.send_get("/session/current.json").headers.get("discourse-readonly"):
            raise ReadOnlyError(f"{self.http.host} is in read-only mode.")

    def send_get(self, path: str, **query: Any) -> Response:
        return call_with_retries(lambda: self.http.send("GET", self.base_url + path, params=query))

    def send_mutation(self, http_method: str, path: str, **fields: object) -> JsonObject:
        """Send a request that changes the site. It is retried only if it certainly had no effect.

        Raises a plain `RefusedError` only if Discourse rejects `fields`. Other errors do not
        depend on the recipient, so they must not use up a question.
        """
        try:
            response = call_with_retries(
                lambda: self.http.send(http_method, self.base_url + path, json=fields),
                is_idempotent=False,
            )
        except UnavailableError as error:
            if error.response and error.response.json.get("error_type") == "read_only":
                raise ReadOnlyError(str(error)) from error
            raise
        if response.ok:
            return response.json
        message = self.http.describe_error(response)
        if not has_error_body(response):
            raise UnavailableError(f"{message} A proxy or firewall may be blocking the request.")
        if response.status in AUTH_ERROR_STATUSES:
            raise SetupError(message)
        raise RefusedError(message, status=response.status)

    def validate_response(self, response: Response, required_key: str) -> JsonObject:
        """Return the body of a successful `response` that has `required_key`."""
        if not response.ok:
            message = self.http.describe_error(response)
            raise RefusedError(f"{message} {_get_error_hint(response)}", status=response.status)
        if required_key not in response.json:
            raise RefusedError(
                f"{self.base_url} is not the base URL of a Discourse site: "
                f"its response lacks {required_key!r}."
            )
        return response.json


def _get_error_hint(response: Response) -> str:
    if response.status not in AUTH_ERROR_STATUSES:
        return "Check the URL."
    if has_error_body(response):
        return f"Check ${API_KEY_VARIABLE} and ${API_USERNAME_VARIABLE}."
    return "A proxy or firewall may be blocking the request."
