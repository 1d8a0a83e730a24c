"""/api/tags, /api/ps, /api/show and /api/version. None loads a model."""

import hashlib
import time
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Self

from fastapi import APIRouter
from pydantic import Field, model_validator
from typing_extensions import TypedDict

from npu_engine import ModelStatus, TextModel
from npu_server.api.bridge import BridgeDependency
from npu_server.api.ollama.bodies import OllamaBody
from npu_server.api.openai.schemas.common import JsonObject
from npu_server.http.dialects import OLLAMA
from npu_server.http.json_bodies import AnyTypeJsonRoute

router = APIRouter(route_class=AnyTypeJsonRoute, responses=OLLAMA.documented_errors)

# Clients choose their routes by the version, so it is that of the API which is followed.
_VERSIONS = {"version": "0.13.0", "npuserve": version("npuserve")}
_STARTED = datetime.now(UTC).isoformat()
_FOR_GOOD = timedelta(days=36500).total_seconds()
_CAPABILITIES = {"generate": ["completion", "tools"], "see": ["vision"], "embed": ["embedding"]}


class ShowBody(OllamaBody):
    name: str | None = Field(None, description="The older `model`.")

    @model_validator(mode="after")
    def _take_name(self) -> Self:
        self.model = self.model or self.name  # Ollama's own command sends an empty `model`.
        return self


class Details(TypedDict):
    parent_model: str
    format: str
    family: str
    families: list[str]
    parameter_size: str
    quantization_level: str


class Tagged(TypedDict):
    name: str
    model: str
    modified_at: str
    size: int  # In memory, so 0 until it is loaded.
    digest: str  # Of its name, since clients tell models apart by it.
    details: Details


class Running(Tagged):
    expires_at: str
    size_vram: int
    context_length: int | None


class TagList(TypedDict):
    models: list[Tagged]


class RunningList(TypedDict):
    models: list[Running]


class Shown(TypedDict):
    modified_at: str
    details: Details
    model_info: JsonObject
    capabilities: list[str]


@router.get("/api/tags")
async def ollama_tags(bridge: BridgeDependency) -> TagList:
    """The models and adapters that can chat or embed, loaded or not."""
    await bridge.rescan()
    return {"models": [_tagged(m) for m in bridge.engine.offered().values() if _capabilities(m)]}


@router.get("/api/ps")
async def ollama_ps(bridge: BridgeDependency) -> RunningList:
    """The models that are loaded."""

    def running(model: ModelStatus) -> Running:
        left = timedelta(seconds=min(max(model.unloads_at - time.monotonic(), 0), _FOR_GOOD))
        expiry = (datetime.now(UTC) + left).isoformat()
        return {
            **_tagged(model),
            "expires_at": expiry,
            "size_vram": 0,
            "context_length": model.max_model_len,
        }

    offered = bridge.engine.offered().values()
    return {
        "models": [running(m) for m in offered if m.state == "loaded" and m.name == m.base_name]
    }


@router.post("/api/show")
async def ollama_show(body: ShowBody, bridge: BridgeDependency) -> Shown:
    """A model's context and capabilities. `thinking` and `insert` are known once it is loaded."""
    engine = bridge.engine
    model = await bridge.finding(lambda: engine.status(body.served_name(engine) or ""))
    capabilities = _capabilities(model)
    if isinstance(loaded := engine.models.get(model.base_name), TextModel):
        capabilities += ["thinking"] * loaded.thinks + ["insert"] * bool(loaded.infill_end_tokens)
    facts = {
        "general.architecture": model.model_type,
        "general.basename": model.name,
        f"{model.model_type}.context_length": model.max_model_len,
    }
    return {
        "modified_at": _STARTED,
        "details": _details(model),
        "model_info": facts,
        "capabilities": capabilities,
    }


@router.get("/api/version")
async def ollama_version() -> dict[str, str]:
    """The version of Ollama's API that is followed, and the server's own."""
    return _VERSIONS


def _capabilities(model: ModelStatus) -> list[str]:
    return [
        each
        for ability, names in _CAPABILITIES.items()
        if ability in model.abilities
        for each in names
    ]


def _tagged(model: ModelStatus) -> Tagged:
    return {
        "name": model.name,
        "model": model.name,
        "modified_at": _STARTED,
        "size": model.memory_bytes,
        "digest": hashlib.sha256(ascii(model.name).encode()).hexdigest(),
        "details": _details(model),
    }


def _details(model: ModelStatus) -> Details:
    """Clients need every key, though some are not known here."""
    return {
        "parent_model": "" if model.base_name == model.name else model.base_name,
        "format": "",
        "family": model.model_type,
        "families": [model.model_type],
        "parameter_size": "",
        "quantization_level": "",
    }
