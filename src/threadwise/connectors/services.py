"""The registry of forum services. To add one, list its `Connector` subclass in `SERVICES`."""

import re
from urllib.parse import SplitResult, urlsplit

from threadwise.connectors.discourse import DiscourseConnector
from threadwise.connectors.github import GitHubConnector
from threadwise.connectors.interface import Connector
from threadwise.connectors.results import Connection
from threadwise.errors import InputError, NotFoundError

SERVICES: dict[str, type[Connector]] = {"discourse": DiscourseConnector, "github": GitHubConnector}
HOST_PATTERN = re.compile(r"[\w.-]+|[\da-f:]+")  # A name, or an IPv4 or IPv6 address.
REPOSITORY_NAME_PATTERN = re.compile(r"[\w-]+/[\w.-]+")
# The message omits the invalid value, which may contain a password.
INVALID_URL_MESSAGE = "Give a URL such as https://forum.example.org, without a user or password."


def get_connector_class(service: str) -> type[Connector]:
    if service not in SERVICES:
        raise NotFoundError(f"There is no service {service!r}. Choose from {', '.join(SERVICES)}.")
    return SERVICES[service]


def create_connector(connection: Connection) -> Connector:
    return get_connector_class(connection.service)(connection)


def parse_connection(address: str, service: str | None) -> Connection:
    """Parse the URL of any page of a forum, with an optional scheme, or GitHub's OWNER/NAME.

    If `service` is None, it is GitHub for github.com, and Discourse for any other host.
    """
    address = address.strip()
    if REPOSITORY_NAME_PATTERN.fullmatch(address) and service != "discourse":
        address = f"github.com/{address}"
    url = _parse_url(address if "://" in address else f"https://{address}")
    host = url.netloc.lower().replace("www.github.com", "github.com")
    default_service = "github" if host == "github.com" else "discourse"
    service = (service or default_service).lower()
    base_path = get_connector_class(service).get_base_path(url.path)
    return Connection(service, f"{url.scheme}://{host}{base_path}")


def _parse_url(raw_url: str) -> SplitResult:
    try:
        url = urlsplit(raw_url)
        port = url.port
    except ValueError:
        raise InputError(INVALID_URL_MESSAGE) from None
    has_valid_host = HOST_PATTERN.fullmatch(url.hostname or "") is not None
    if url.scheme not in ("http", "https") or not has_valid_host or port == 0 or "@" in url.netloc:
        raise InputError(INVALID_URL_MESSAGE)
    return url
