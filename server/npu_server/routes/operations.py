"""/health and /metrics. Neither waits for the engine, or for a free thread."""

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from npu_server.bridge import BridgeDependency

router = APIRouter()


@router.get("/health")
async def health(bridge: BridgeDependency) -> dict[str, str]:
    """200 while requests can be served, and otherwise 503."""
    if not bridge.engine.healthy:
        raise HTTPException(503, "The engine has stopped.")
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(bridge: BridgeDependency) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(bridge.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
