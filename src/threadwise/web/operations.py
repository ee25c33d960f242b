"""The health check and the metrics endpoint."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from threadwise.web.dependencies import READ_ACCESS

router = APIRouter(tags=["operations"])


@router.get("/healthz", name="health")
async def get_health() -> dict[str, str]:
    """Report that the server is running. No token is required."""
    return {"status": "ok"}


@router.get("/metrics", name="metrics", dependencies=READ_ACCESS, response_class=PlainTextResponse)
def export_metrics(request: Request) -> Response:
    """Return the metrics in the Prometheus text format."""
    exposition = generate_latest(request.app.state.metrics_registry)
    return Response(exposition, media_type=CONTENT_TYPE_LATEST)
