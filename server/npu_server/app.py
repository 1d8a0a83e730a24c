"""The ASGI application."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI

from npu_engine import Engine
from npu_server import errors
from npu_server.bridge import Bridge
from npu_server.middleware import BodyLimit, RequestId
from npu_server.routes import (
    adapters,
    audio,
    chat,
    classify,
    completions,
    embeddings,
    models,
    operations,
    rerank,
    responses,
    tokens,
)
from npu_server.settings import Limits


def create_app(
    engine: Engine, lora_dir: Path | None = None, limits: Limits | None = None
) -> FastAPI:
    limits = limits or Limits()
    app = describe_app(adapter_routes=lora_dir is not None)
    app.state.lora_dir = lora_dir
    app.state.bridge = Bridge(engine, limits)
    app.add_middleware(BodyLimit, limits)
    app.add_middleware(RequestId)
    return app


def describe_app(adapter_routes: bool = True) -> FastAPI:
    """The routes with no engine behind them, which is enough to generate openapi.yaml."""
    app = FastAPI(
        title="npuserve",
        version=version("npuserve"),
        summary="The OpenAI API, served from an emulated NPU.",
        responses=errors.DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
        # These pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
    )
    for routes in (
        chat,
        completions,
        responses,
        audio,
        embeddings,
        rerank,
        classify,
        models,
        tokens,
        operations,
    ):
        app.include_router(routes.router)
    if adapter_routes:
        app.include_router(adapters.router)
    errors.install(app)
    return app
