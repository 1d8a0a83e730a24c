"""/v1/models"""

import time
from typing import Literal

from fastapi import APIRouter
from typing_extensions import TypedDict

from npu_engine import ServedModel
from npu_server.api.bridge import BridgeDependency

router = APIRouter()

_STARTED = int(time.time())


class ModelCard(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int
    parent: str | None  # An adapter's base model.


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


@router.get("/v1/models")
async def list_models(bridge: BridgeDependency) -> ModelList:
    """The models served, and then their adapters."""
    served = [*bridge.engine.models.values(), *bridge.engine.adapters.values()]
    return {"object": "list", "data": list(map(_card, served))}


@router.get("/v1/models/{model:path}")
async def retrieve_model(model: str, bridge: BridgeDependency) -> ModelCard:
    """One model. Its id may hold slashes."""
    return _card(bridge.engine.any_model(model))


def _card(model: ServedModel) -> ModelCard:
    return {
        "id": model.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "npuserve",
        "max_model_len": model.max_model_len,
        "parent": model.base_name if model.base_name != model.name else None,
    }
