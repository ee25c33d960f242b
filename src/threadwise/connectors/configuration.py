"""Validating and updating the settings of acting."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from threadwise.connectors.interface import Channel, Connector
from threadwise.connectors.results import ALL_CATEGORIES, Connection, NotificationSettings
from threadwise.connectors.services import get_connector_class
from threadwise.connectors.webhook_channel import WebhookChannel
from threadwise.errors import InputError


def list_methods(connection: Connection | None) -> list[str]:
    """List the notification methods that are available with `connection`, the default first."""
    service_methods = get_connector_class(connection.service).methods if connection else ()
    return [*service_methods, *WebhookChannel.methods]


def validate_method(method: str, connection: Connection | None) -> str:
    """Return `method` in its normalized spelling. Raises `InputError` if it is not available."""
    available_methods = list_methods(connection)
    normalized_method = method.strip().lower()
    if normalized_method not in available_methods:
        raise InputError(
            f"Method {method!r} is not available for this forum. "
            f"Choose from {', '.join(available_methods)}."
        )
    return normalized_method


@contextmanager
def open_channel(method: str, connector: Connector | None) -> Iterator[Channel]:
    """Yield `connector` if it implements `method`, and otherwise the outgoing webhook."""
    if connector and method in connector.methods:
        yield connector
    else:
        with closing(WebhookChannel()) as channel:
            yield channel


def resolve_category(name: str, names_by_id: Mapping[str, Collection[str]]) -> str:
    """Return the id of the one category whose id, slug or name is `name`, ignoring case."""
    normalized_name = name.strip().casefold()
    if normalized_name == ALL_CATEGORIES or name in names_by_id:
        return name.strip()
    matching_ids = [
        category_id
        for category_id, names in names_by_id.items()
        if normalized_name in map(str.casefold, [category_id, *names])
    ]
    if len(matching_ids) == 1:
        return matching_ids[0]

    choices = []
    for category_id in matching_ids or names_by_id:
        display_name = next(iter(names_by_id[category_id]), category_id)
        choices.append(f"{category_id} ({display_name})")
    cause = "Several categories are" if matching_ids else "No category that threadwise reads is"
    if choices:
        advice = f"Choose from: {', '.join(choices)}, or {ALL_CATEGORIES} for all."
    else:
        advice = f"The forum has no categories, so use {ALL_CATEGORIES} for all."
    raise InputError(f"{cause} named {name!r}. {advice}")


def update_categories(
    settings: NotificationSettings,
    enabled_ids: Sequence[str],
    disabled_ids: Sequence[str],
    live: bool | None,
) -> NotificationSettings:
    """Return `settings` with categories enabled and disabled, and with `live` unless it is None.

    A category starts when it is enabled, and going live restarts every category. Questions from
    before a category's start are backlog.
    """
    if ALL_CATEGORIES in disabled_ids:
        start_times = {}
    elif ALL_CATEGORIES in settings.categories and disabled_ids:
        raise InputError(
            f"Every category is on. Pass --off '{ALL_CATEGORIES}', and --on for each one to keep."
        )
    else:
        start_times = {
            category_id: start_time
            for category_id, start_time in settings.categories.items()
            if category_id not in disabled_ids
        }
    current_time = time.time()
    start_times = dict.fromkeys(enabled_ids, current_time) | start_times
    if live and not settings.live:
        start_times = dict.fromkeys(start_times, current_time)
    return replace(settings, categories=start_times, live=settings.live if live is None else live)
