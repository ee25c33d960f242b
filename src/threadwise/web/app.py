"""Assembling the FastAPI application for one forum."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path

from anyio import create_task_group
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from threadwise.forum import Forum
from threadwise.web import api, operations, webhooks
from threadwise.web.concurrency import create_semaphores
from threadwise.web.error_handlers import register_error_handlers
from threadwise.web.jobs import JobManager
from threadwise.web.metrics import MetricsMiddleware, create_metrics_registry
from threadwise.web.pages import ask, login, members, overview, review, waiting
from threadwise.web.paths import EncodedPathMiddleware
from threadwise.web.routing_pool import RoutingPool
from threadwise.web.schemas import MAX_REQUEST_BYTES
from threadwise.web.security import SecurityMiddleware

STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(
    forum: Forum, *, retrain_interval_hours: float | None = None, worker_count: int = 0
) -> FastAPI:
    """Create the application. Its background tasks run only during its lifespan.

    With a `worker_count` of 0, API requests are routed in the server process.
    """
    job_manager = JobManager(forum)
    routing_pool = RoutingPool(forum, worker_count)
    metrics_registry = create_metrics_registry(forum)

    @asynccontextmanager
    async def run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
        if retrain_interval_hours:
            job_manager.schedule_retraining(retrain_interval_hours)
        with closing(job_manager), forum.scheduler.run_in_background():
            async with create_task_group() as task_group:
                task_group.start_soon(routing_pool.supervise_workers)
                yield
                task_group.cancel_scope.cancel()

    app = FastAPI(
        title="threadwise",
        version=version("threadwise"),
        lifespan=run_background_tasks,
        max_body_size=MAX_REQUEST_BYTES,
        # A route's name is public: it is the operationId, and the `handler` label of the metrics.
        generate_unique_id_function=lambda route: route.name,
        # Swagger UI and ReDoc load their scripts from another site.
        docs_url=None,
        redoc_url=None,
    )
    app.state.forum = forum
    app.state.job_manager = job_manager
    app.state.routing_pool = routing_pool
    app.state.metrics_registry = metrics_registry
    app.state.semaphores = create_semaphores()

    # The middleware that is added last runs first.
    app.add_middleware(SecurityMiddleware, forum)
    app.add_middleware(MetricsMiddleware, metrics_registry)
    app.add_middleware(EncodedPathMiddleware)
    register_error_handlers(app)

    app.include_router(operations.router)
    app.include_router(api.router)
    app.include_router(webhooks.router)
    for page_module in (login, ask, waiting, review, members, overview):
        app.include_router(page_module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    return app
