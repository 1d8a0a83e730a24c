"""Loading and unloading LoRA adapters, with vLLM's bodies. These exist only with --lora-dir."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.schemas.common import Body
from npu_server.http.json_bodies import JsonRoute

LOAD_PATH, UNLOAD_PATH = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"

router = APIRouter(
    route_class=JsonRoute,
    default_response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)


class UnloadAdapterBody(Body):
    lora_name: str


class LoadAdapterBody(UnloadAdapterBody):
    lora_path: str = Field(max_length=4096, description="A folder inside --lora-dir.")
    load_inplace: bool | None = Field(None, description="Replace an adapter of this name.")
    base_model_name: str | None = Field(None, description="Needed if it fits several models.")


@router.post(LOAD_PATH)
async def load_lora_adapter(
    body: LoadAdapterBody, bridge: BridgeDependency, request: Request
) -> Response:
    """Serve an adapter under a name. This route exists only with --lora-dir."""
    async with bridge.loading_adapter:  # It may wait for its base, so all share one thread.
        await asyncio.to_thread(
            bridge.engine.load_adapter,
            body.lora_name,
            body.lora_path,
            model=body.base_model_name,
            within=request.app.state.lora_dir,
            replace=bool(body.load_inplace),
        )
    return PlainTextResponse(f"Success: LoRA adapter '{body.lora_name}' added successfully.")


@router.post(UNLOAD_PATH)
def unload_lora_adapter(body: UnloadAdapterBody, bridge: BridgeDependency) -> Response:
    """Stop serving an adapter; its live requests finish. This route exists only with --lora-dir."""
    bridge.engine.unload_adapter(body.lora_name)
    return PlainTextResponse(f"Success: LoRA adapter '{body.lora_name}' removed successfully.")
