"""The one front of all replicas. Ray's router cannot see a body, so this reads it first."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any, cast

from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from ray.serve.handle import DeploymentHandle
from starlette.concurrency import run_in_threadpool

from npu_engine import EngineStoppedError
from npu_server.api.openai.realtime import routes as realtime
from npu_server.api.openai.realtime.passes import Heard, Pass
from npu_server.api.openai.realtime.session import Sessions
from npu_server.api.openai.routes import adapters, models
from npu_server.api.operations import Stats
from npu_server.app import base_url_paths, describe_app, guard, model_routes
from npu_server.cluster.messages import AdapterTable, Call, ReplyChunk
from npu_server.cluster.prefixes import GENERATING_PATHS, prefix_keys, previous_response_id
from npu_server.cluster.relay import REPLICA_FAULTS, Relay, read_call, replica_lost
from npu_server.cluster.totals import ReplicaMetrics, total_stats
from npu_server.console import routes as console
from npu_server.http import errors
from npu_server.http.admission import Admission, current_claim
from npu_server.http.dialects import dialect_of
from npu_server.http.middleware.limits import EnforceLimits
from npu_server.settings import Settings

_POLL_SECONDS = 3
_LOAD_SECONDS = 60


class Ingress:
    healthy = True  # Ray replaces the replicas that are not.

    def __init__(self, replicas: DeploymentHandle[Any], settings: Settings) -> None:
        self._replicas, self._settings = replicas, settings
        self._streaming = replicas.options(method_name="reply", stream=True)
        self._relays: set[Relay] = set()
        self._registry = CollectorRegistry()
        self._adapters, self._changing = AdapterTable.at_start(settings), asyncio.Lock()
        self._has_asked_for_adapters = False

    def app(self) -> FastAPI:
        takes_adapters = self._settings.lora_dir is not None
        app = FastAPI(docs_url=None, redoc_url=None)
        app.openapi = describe_app(takes_adapters).openapi  # type: ignore[method-assign]
        for route in model_routes():
            is_for_all = route.path in (models.LOAD_PATH, models.UNLOAD_PATH)
            endpoint = self._forward_to_all if is_for_all else self._forward
            app.add_api_route(route.path, endpoint, methods=list(route.methods or ()))
        for path in (adapters.LOAD_PATH, adapters.UNLOAD_PATH) if takes_adapters else ():
            app.add_api_route(path, self._change_adapters, methods=["POST"])
        app.add_api_route("/health", self._health, methods=["GET", "HEAD"])
        app.add_api_route("/metrics", self._metrics)
        app.add_api_route("/stats", self._stats)
        app.include_router(console.router)
        app.include_router(realtime.router)
        prefix, engines = self._settings.metrics_prefix, self._settings.replicas or 1
        app.state.sessions = Sessions(self._run_pass, self._registry, prefix, engines)
        errors.install(app, base_url_paths())
        app.add_middleware(EnforceLimits, Admission(self._settings))
        guard(app, self._settings, self._registry)
        return app

    def close(self) -> None:
        for relay in self._relays:
            relay.fail(EngineStoppedError("The engine stopped before the request finished."))

    async def _forward(self, request: Request) -> Response:
        path, table = request.scope["path"], await self._table()
        call = await read_call(request, table, is_upload=path.startswith("/v1/audio/"))
        if path == "/v1/responses":
            call = replace(call, previous=await self._previous_response(call))
        prefixes: list[int] = []
        if path in GENERATING_PATHS:
            earlier = call.previous[1] if call.previous else b""
            read = partial(prefix_keys, cast(bytes, call.body[0]), table.sources, earlier)
            prefixes = await current_claim.get().run(read)
        start = partial(self._streaming.remote, call, prefixes=prefixes)
        return Relay(start, dialect_of(path), self._settings, self._relays)

    async def _run_pass(self, asked: Pass) -> Heard:
        """A session lives here, and any replica runs each of its passes."""
        running = self._replicas.run_pass.remote(asked, current_claim.get().client)
        try:
            outcome: Heard | errors.RelayedError = await running
        except REPLICA_FAULTS as error:
            raise replica_lost() from error
        except asyncio.CancelledError:
            running.cancel()  # type: ignore[no-untyped-call]
            raise
        if isinstance(outcome, errors.RelayedError):
            raise outcome
        return outcome

    async def _previous_response(self, call: Call) -> tuple[str, bytes] | None:
        """One replica has stored it, and any may get the call."""
        claim = current_claim.get()
        response_id = await claim.run(partial(previous_response_id, cast(bytes, call.body[0])))
        if response_id is None:
            return None
        found = await self._ask_all("stored_response", call.client, response_id)
        if (chat := next(filter(None, found), None)) is None:
            return None
        claim.hold("history", len(chat))
        return response_id, chat

    async def _forward_to_all(self, request: Request) -> Response:
        """The reply is a success only if each replica's is."""
        call = await read_call(request, await self._table(), is_upload=False)
        asked = self._replicas.broadcast("whole_reply", call)
        try:
            chunks = await asked.results_async(timeout_s=self._settings.request_timeout)
        except TimeoutError:
            raise errors.DeadlineError(self._settings.request_timeout) from None
        except REPLICA_FAULTS as error:
            raise replica_lost() from error
        return _as_response(max(chunks, key=lambda chunk: chunk.status))

    async def _change_adapters(self, request: Request) -> Response:
        """One replica judges the change. The reply waits until the others have made it too."""
        call = await read_call(request, await self._table(), is_upload=False)
        async with self._changing:
            chunk = await self._change(replace(call, adapters=self._adapters))
            await self._ask_all("match_adapters", self._adapters, seconds=_LOAD_SECONDS)
        return _as_response(chunk)

    async def _change(self, call: Call) -> ReplyChunk:
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                chunk, self._adapters = await self._replicas.change_adapters.remote(call)
        except (*REPLICA_FAULTS, TimeoutError) as error:
            raise replica_lost() from error
        return cast(ReplyChunk, chunk)

    async def _table(self) -> AdapterTable:
        """An ingress that was restarted learns it from the replicas."""
        if not self._has_asked_for_adapters:
            tables = await self._ask_all("match_adapters", self._adapters)
            self._adapters = max([self._adapters, *tables], key=lambda table: table.revision)
            self._has_asked_for_adapters = bool(tables)
        return self._adapters

    async def _health(self) -> dict[str, str]:
        if not await self._ask_all("check_health"):
            raise HTTPException(503, "No replica is healthy.")
        return {"status": "ok"}

    async def _metrics(self) -> Response:
        replicas = ReplicaMetrics(self._settings.metrics_prefix, await self._ask_all("metrics"))
        text = generate_latest(self._registry) + generate_latest(replicas)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _stats(self) -> Stats:
        return total_stats(await self._ask_all("stats"))

    async def _ask_all(self, method: str, *args: object, seconds: int = _POLL_SECONDS) -> list[Any]:
        """The answers of those that give one in time."""
        asked = self._replicas.broadcast(method, *args)
        try:
            answers = await run_in_threadpool(
                asked.results, timeout_s=seconds, return_exceptions=True
            )
        except (*REPLICA_FAULTS, TimeoutError):
            return []
        return [each for each in answers if not isinstance(each, BaseException)]


def _as_response(chunk: ReplyChunk) -> Response:
    headers = {name.decode(): value.decode() for name, value in chunk.headers}
    return Response(chunk.body, chunk.status, headers)
