"""Prometheus metrics for requests, the forum and the server process."""

import time
from collections.abc import Iterator
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadwise.forum import Forum

UNMATCHED_HANDLER_LABEL = "none"


class ForumCountCollector(Collector):
    """Reports each count of `Forum.status` as a gauge, queried on every scrape."""

    def __init__(self, forum: Forum) -> None:
        self._forum = forum

    def collect(self) -> Iterator[Metric]:
        for name, count in self._forum.status().items():
            yield GaugeMetricFamily(f"threadwise_{name}", f"The forum's count of {name}.", count)


def create_metrics_registry(forum: Forum) -> CollectorRegistry:
    """Create a registry with the collectors for this process and for `forum`."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(ForumCountCollector(forum))
    return registry


class MetricsMiddleware:
    """Counts and times requests by route name. A path label would expose member ids."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._request_counter = Counter(
            "threadwise_http_requests",
            "Completed HTTP requests.",
            ["handler", "status"],
            registry=registry,
        )
        self._duration_histogram = Histogram(
            "threadwise_http_request_seconds",
            "Duration of HTTP requests, in seconds.",
            ["handler"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        status_code = HTTPStatus.INTERNAL_SERVER_ERROR.value  # Applies if no response is sent.
        start_time = time.perf_counter()

        async def send_and_record_status(message: Message) -> None:
            nonlocal status_code
            if message["type"] == "http.response.start":
                status_code = message["status"]
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            route_name = getattr(scope.get("route"), "name", UNMATCHED_HANDLER_LABEL)
            self._request_counter.labels(route_name, status_code).inc()
            self._duration_histogram.labels(route_name).observe(time.perf_counter() - start_time)
