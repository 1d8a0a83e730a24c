"""/health, /metrics and /stats. None waits for the engine, or for a free thread."""

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from typing_extensions import TypedDict

from npu_engine import BatchRow, KvBlocks, ModelStats
from npu_server.api.bridge import BridgeDependency

router = APIRouter()


class LiveModel(TypedDict):
    name: str
    state: str
    error: str | None
    memory_bytes: int
    abilities: list[str]
    adapters: list[str]
    running: int
    waiting: int
    prompt_tokens: int
    generated_tokens: int
    preemptions: int
    kv_blocks: KvBlocks
    batch: list[BatchRow]


class Stats(TypedDict):
    models: list[LiveModel]


@router.head("/health", include_in_schema=False)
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


@router.get("/stats")
async def stats(bridge: BridgeDependency) -> Stats:
    """Each model's state, queue, batch and KV blocks at this moment. Tokens count from its load."""
    bridge.start_rescan()  # For the next poll.
    offered, loaded = bridge.engine.offered().values(), bridge.engine.stats()
    models: list[LiveModel] = []
    for model in (each for each in offered if each.name == each.base_name):
        now = loaded.get(model.name, ModelStats(running=0, waiting=0))
        models.append(
            {
                "name": model.name,
                "state": model.state,
                "error": model.error,
                "memory_bytes": model.memory_bytes,
                "abilities": sorted(model.abilities),
                "adapters": [a.name for a in offered if a.base_name == model.name != a.name],
                "running": now.running,
                "waiting": now.waiting + model.waiting + bridge.unprepared(model.name),
                "prompt_tokens": now.prompt_tokens,
                "generated_tokens": now.generated_tokens,
                "preemptions": now.preemptions,
                "kv_blocks": now.kv_blocks,
                "batch": now.batch,
            }
        )
    return {"models": models}
