"""The ASGI application."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.routing import APIRoute
from prometheus_client import CollectorRegistry
from starlette.middleware.cors import CORSMiddleware

from npu_engine import Engine
from npu_server.api import operations
from npu_server.api.anthropic import routes as anthropic
from npu_server.api.bridge import Bridge
from npu_server.api.cohere import routes as cohere
from npu_server.api.ollama import embeddings as ollama_embeddings
from npu_server.api.ollama import generation as ollama_generation
from npu_server.api.ollama import models as ollama_models
from npu_server.api.openai.realtime import routes as realtime
from npu_server.api.openai.realtime.passes import run_pass
from npu_server.api.openai.realtime.session import Sessions
from npu_server.api.openai.replies import OMITTED_HEADER, UNENFORCED_HEADER
from npu_server.api.openai.routes import (
    adapters,
    audio,
    chat,
    classify,
    completions,
    embeddings,
    forecast,
    images,
    infill,
    models,
    rerank,
    responses,
    tokens,
    vision,
)
from npu_server.api.tei import routes as tei
from npu_server.console import routes as console
from npu_server.http import errors
from npu_server.http.admission import Admission
from npu_server.http.dialects import OPENAI
from npu_server.http.metrics import http_counter
from npu_server.http.middleware.access_log import AccessLog
from npu_server.http.middleware.keys import RequireKey
from npu_server.http.middleware.limits import EnforceLimits
from npu_server.http.middleware.origins import RefuseForeignPages
from npu_server.http.websockets import WEBSOCKET_PATH
from npu_server.settings import AppSettings

_MODEL_ROUTES = (
    chat,
    completions,
    responses,
    audio,
    embeddings,
    rerank,
    classify,
    vision,
    images,
    forecast,
    models,
    tokens,
    infill,
    anthropic,
    ollama_generation,
    ollama_embeddings,
    ollama_models,
    tei,
    cohere,
)
_NEEDS_NO_KEY = {"/health", "/metrics", *console.PATHS}


def create_app(
    engine: Engine, lora_dir: Path | None = None, settings: AppSettings | None = None
) -> FastAPI:
    settings = settings or AppSettings()
    app = engine_app(engine, lora_dir, settings)
    bridge: Bridge = app.state.bridge
    registry = bridge.metrics.registry
    app.state.sessions = Sessions(partial(run_pass, bridge), registry, settings.metrics_prefix)
    guard(app, settings, registry)
    return app


def engine_app(engine: Engine, lora_dir: Path | None, settings: AppSettings) -> FastAPI:
    """The routes, behind nothing but their limits."""
    app = describe_app(adapter_routes=lora_dir is not None)
    admission = Admission(settings, lambda: engine.spare_bytes)
    app.state.lora_dir = lora_dir
    app.state.bridge = Bridge(engine, admission, settings.metrics_prefix)
    app.add_middleware(EnforceLimits, admission)
    return app


def guard(app: FastAPI, settings: AppSettings, registry: CollectorRegistry) -> None:
    """Adds what must stand between clients and the limits."""
    posted = [route.path for route in model_routes() if route.methods == {"POST"}]
    # From the innermost out.
    app.add_middleware(RefuseForeignPages, settings.allowed_origins)
    if settings.api_key:
        app.add_middleware(RequireKey, settings.api_key, _NEEDS_NO_KEY)
    app.add_middleware(AccessLog, http_counter(registry, settings.metrics_prefix, posted))
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[
                "x-request-id",
                "retry-after",
                "x-should-retry",
                "request-id",
                UNENFORCED_HEADER,
                OMITTED_HEADER,
            ],
        )


def describe_app(adapter_routes: bool = True) -> FastAPI:
    """The routes with no engine behind them, which is enough to generate openapi.yaml."""
    app = FastAPI(
        title="npuserve",
        version=version("npuserve"),
        summary="The APIs of OpenAI, Anthropic, Ollama and TEI, served from an emulated NPU.",
        description="With `--api-key`, all but /health and /metrics need it as a bearer token.",
        responses=OPENAI.documented_errors,
        generate_unique_id_function=lambda route: route.name,
        # These pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
    )
    for routes in (*_MODEL_ROUTES, realtime, operations, console):
        app.include_router(routes.router)
    if adapter_routes:
        app.include_router(adapters.router)
    errors.install(app, base_url_paths())
    return app


def base_url_paths() -> set[str]:
    return {WEBSOCKET_PATH, *(route.path for route in model_routes())}


def model_routes() -> list[APIRoute]:
    routes = (route for module in _MODEL_ROUTES for route in module.router.routes)
    return [route for route in routes if isinstance(route, APIRoute)]
