"""The checks of `doctor` that contact the connected site or the webhook receiver."""

from collections.abc import Collection, Iterator
from contextlib import closing

from threadwise.connectors.http import read_secret
from threadwise.connectors.interface import Channel, Connector
from threadwise.connectors.results import (
    ALL_CATEGORIES,
    Connection,
    DiagnosticResult,
    NotificationSettings,
)
from threadwise.connectors.services import create_connector, get_connector_class
from threadwise.connectors.webhook_channel import WebhookChannel
from threadwise.errors import ThreadwiseError
from threadwise.store import Store, sync_state


def check_remote_setup(connection: Connection | None, method: str | None) -> list[DiagnosticResult]:
    """Test the connection, its webhook secret and the permissions for `method`.

    The first error ends the checks, and becomes the last result.
    """
    results: list[DiagnosticResult] = []
    try:
        if connection:
            results.extend(_check_channel(create_connector(connection), method))
            results.append(_check_webhook_secret(connection.service))
        if method in WebhookChannel.methods:
            results.extend(_check_channel(WebhookChannel(), method))
    except ThreadwiseError as error:
        results.append(DiagnosticResult(False, str(error)))
    return results


def list_coverage_failures(
    store: Store,
    connection: Connection,
    settings: NotificationSettings,
    unavailable_ids: Collection[str],
) -> list[str]:
    """Describe why `settings.method` cannot serve an enabled category, or can notify nobody."""
    failures: list[str] = []
    try:
        with closing(create_connector(connection)) as connector:
            failures.extend(_check_categories_exist(connector, settings))
            if settings.method in connector.methods:
                failures.extend(_check_reply_permissions(store, connector, settings))
                failures.extend(_check_recipients(store, connector, settings, unavailable_ids))
    except ThreadwiseError as error:
        failures.append(str(error))
    return failures


def _check_channel(channel: Channel, method: str | None) -> Iterator[DiagnosticResult]:
    with closing(channel):
        yield from channel.run_diagnostics(method if method in channel.methods else None)


def _check_webhook_secret(service: str) -> DiagnosticResult:
    variable = get_connector_class(service).secret_variable
    if read_secret(variable):
        return DiagnosticResult(True, f"`serve` accepts events at /webhooks/{service}.")
    return DiagnosticResult(None, f"`serve` refuses webhooks until ${variable} is set.")


def _check_categories_exist(connector: Connector, settings: NotificationSettings) -> Iterator[str]:
    enabled_ids = settings.categories.keys() - {ALL_CATEGORIES}
    if not enabled_ids:
        return
    for category_id in sorted(enabled_ids - connector.list_categories().keys()):
        yield f"Category {category_id} is deleted or restricted. Run `acting --off {category_id}`."


def _check_reply_permissions(
    store: Store, connector: Connector, settings: NotificationSettings
) -> Iterator[str]:
    """Test the newest open thread of each category.

    Each category that is enabled by name must allow the method. Otherwise one suffices, since most
    sites have read-only categories, such as announcements.
    """
    method = settings.method
    thread_ids = sync_state.get_newest_open_thread_ids(store, connector.site)
    enabled_ids = settings.categories.keys() - {ALL_CATEGORIES}
    if enabled_ids:
        for category_id in sorted(enabled_ids & thread_ids.keys()):
            if connector.is_thread_forbidden(method, thread_ids[category_id]):
                yield f"The API user may not reply in category {category_id}, as {method} requires."
    elif thread_ids and all(
        connector.is_thread_forbidden(method, thread_id) for thread_id in thread_ids.values()
    ):
        yield f"The API user may not reply in any category, as {method} requires."


def _check_recipients(
    store: Store,
    connector: Connector,
    settings: NotificationSettings,
    unavailable_ids: Collection[str],
) -> Iterator[str]:
    allowed_ids = connector.fetch_allowed_recipient_ids(settings.method)
    if allowed_ids is None:
        return
    if not sync_state.has_answer_by(store, allowed_ids.difference(unavailable_ids)):
        yield (
            f"The site allows {settings.method} for no available member who has answered a "
            "question. Add such members to an allowed group, or choose another --method."
        )
