"""/v1/models, and llama.cpp's routes that load and unload a model."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Literal, NotRequired

from fastapi import APIRouter, Response
from starlette.types import Receive, Scope, Send
from typing_extensions import TypedDict

from npu_engine import ModelStatus
from npu_server.api.bridge import BridgeDependency, until_deadline
from npu_server.api.openai.schemas.queued import ModelBody
from npu_server.http.json_bodies import JsonRoute
from npu_server.http.sending import CancellableResponse

LOAD_PATH, UNLOAD_PATH = "/models/load", "/models/unload"

router = APIRouter(route_class=JsonRoute)

_STARTED = int(time.time())


class LoadStatus(TypedDict):
    value: Literal["unloaded", "loading", "loaded", "unloading"]
    failed: NotRequired[bool]
    error: NotRequired[str]


class ModelCard(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int | None
    parent: str | None  # An adapter's base model.
    abilities: list[str]
    status: LoadStatus


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


class NamedModelBody(ModelBody):
    model: str


class Success(TypedDict):
    success: Literal[True]


@router.get("/models", name="list_models_as_llama_cpp")
@router.get("/v1/models")
async def list_models(bridge: BridgeDependency) -> ModelList:
    """The models offered, loaded or not, and then their adapters."""
    await bridge.rescan()
    return {"object": "list", "data": list(map(_card, bridge.engine.offered().values()))}


@router.get("/v1/models/{model:path}")
async def retrieve_model(model: str, bridge: BridgeDependency) -> ModelCard:
    """One model. Its id may hold slashes."""
    await bridge.rescan()
    return _card(bridge.engine.status(model))


@router.post(LOAD_PATH, response_model=Success)
async def load_model(body: NamedModelBody, bridge: BridgeDependency) -> Response:
    """Load a model that is offered. The reply comes when it is ready."""
    queueing = body.queueing(bridge.limits)

    async def load() -> None:
        async with bridge.leasing(body.model, None, queueing):
            pass

    return _SuccessAfter(load)


@router.post(UNLOAD_PATH, response_model=Success)
async def unload_model(body: NamedModelBody, bridge: BridgeDependency) -> Response:
    """Give a model's memory back. The reply comes when its live requests have finished."""
    queueing = body.queueing(bridge.limits)

    async def unload() -> None:
        unloaded = await bridge.finding(lambda: bridge.engine.unload(body.model))
        async with until_deadline(queueing):
            await asyncio.wrap_future(unloaded)

    return _SuccessAfter(unload)


class _SuccessAfter(CancellableResponse):
    """If the client leaves, the change is still made."""

    def __init__(self, change: Callable[[], Awaitable[None]]) -> None:
        super().__init__()
        self._change = change

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._change()
        await Response(b'{"success":true}', media_type="application/json")(scope, receive, send)


def _card(model: ModelStatus) -> ModelCard:
    status: LoadStatus = {"value": model.state}
    if model.error:
        status |= {"failed": True, "error": model.error}
    return {
        "id": model.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "npuserve",
        "max_model_len": model.max_model_len,
        "parent": model.base_name if model.base_name != model.name else None,
        "abilities": sorted(model.abilities),
        "status": status,
    }
