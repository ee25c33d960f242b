"""Verifying and parsing incoming webhook deliveries."""

import hmac
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

import orjson

from threadwise.connectors.http import read_secret
from threadwise.connectors.interface import WHOLE_SITE, Connector
from threadwise.errors import InputError, ThreadwiseError

FORM_FIELD_PREFIX = b"payload="  # GitHub's default content type is a form with this one field.
MAX_THREAD_NUMBER = 2**31 - 1


class InvalidSignatureError(ThreadwiseError):
    """A delivery's signature is missing or wrong, or no secret is set to verify it."""


def verify_signature(
    connector_class: type[Connector], headers: Mapping[str, str], body: bytes
) -> None:
    """Raise `InvalidSignatureError` unless `headers` has the HMAC-SHA256 of `body`."""
    secret_variable = connector_class.secret_variable
    secret = read_secret(secret_variable)
    if not secret:
        raise InvalidSignatureError(f"Webhooks are refused until ${secret_variable} is set.")
    header_name = connector_class.signature_header
    headers_by_name = {name.lower(): value for name, value in headers.items()}
    actual = headers_by_name.get(header_name.lower(), "")
    expected = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    if not hmac.compare_digest(actual.encode(), expected.encode()):
        raise InvalidSignatureError(
            f"{header_name} is missing, or does not match ${secret_variable}."
        )


def parse_thread_id(connector_class: type[Connector], body: bytes) -> str | None:
    """Return the id of the event's thread, `WHOLE_SITE`, or None if it affects no thread."""
    if body.startswith(FORM_FIELD_PREFIX):
        form_value = body.removeprefix(FORM_FIELD_PREFIX)
        body = unquote_to_bytes(form_value.replace(b"+", b" "))
    try:
        event = orjson.loads(body)
    except orjson.JSONDecodeError:
        event = None
    if not isinstance(event, dict):
        raise InputError("The body is not a JSON object.")
    thread_id = connector_class.get_event_thread_id(event)
    is_valid_number = type(thread_id) is int and 0 < thread_id <= MAX_THREAD_NUMBER
    return str(thread_id) if is_valid_number or thread_id == WHOLE_SITE else None
