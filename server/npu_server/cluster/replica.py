"""One engine behind the usual routes, which are called through Ray and not a socket."""

import asyncio
import json
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import cast

import ray
from prometheus_client.core import Metric
from ray import serve
from starlette.concurrency import run_in_threadpool
from starlette.types import Message

from npu_engine import EngineError
from npu_server.api import operations
from npu_server.api.openai.realtime.passes import Heard, Pass, run_pass
from npu_server.api.openai.routes.adapters import LOAD_PATH, LoadAdapterBody
from npu_server.app import engine_app
from npu_server.cluster.messages import AdapterTable, Call, ReplyChunk
from npu_server.http import logs
from npu_server.http.admission import claiming
from npu_server.http.connections import ARRIVAL
from npu_server.http.errors import RelayedError, describe, error_response
from npu_server.http.middleware.keys import CLIENT
from npu_server.settings import LoraModule, Settings
from npu_server.startup import load_engine, tune_interpreter

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 10


class Replica:
    def __init__(self, settings: Settings) -> None:
        logs.configure(settings.log_format)
        reserved = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        self._engine = load_engine(settings.model_copy(update={"threads": max(1, int(reserved))}))
        self._app = engine_app(self._engine, settings.lora_dir, settings)
        self._lora_dir = settings.lora_dir
        self._adapters, self._changing = AdapterTable.at_start(settings), asyncio.Lock()
        self._failed: set[str] = set()  # Adapters that it could not load.
        self._retry_at = 0.0
        tune_interpreter()

    async def reply(self, call: Call, prefixes: Sequence[int] = ()) -> AsyncIterator[ReplyChunk]:
        """`prefixes` are for the router. Cancelling this is a disconnect."""
        await self.match_adapters(call.adapters)
        if call.previous:
            self._app.state.bridge.responses.put(call.client, *call.previous)
        exchange = _Exchange(call)
        running = asyncio.create_task(self._run(exchange))
        try:
            while not (chunk := await exchange.take()).is_last:
                yield chunk
            yield chunk
        finally:
            exchange.left.set()
            await asyncio.shield(running)

    async def whole_reply(self, call: Call) -> ReplyChunk:
        """For a call that does not stream."""
        (chunk,) = [each async for each in self.reply(call)]
        return chunk

    async def run_pass(self, asked: Pass, client: int) -> Heard | RelayedError:
        """For a live session. An error is returned, since Ray would wrap one that was raised."""
        bridge = self._app.state.bridge
        try:
            with claiming(bridge.admission, client, time.monotonic()):
                return await run_pass(bridge, asked)
        except EngineError as error:
            return RelayedError(*describe(error))

    async def change_adapters(self, call: Call) -> tuple[ReplyChunk, AdapterTable]:
        """Loads or unloads one here. If that works, the new table tells the other replicas."""
        chunk = await self.whole_reply(call)
        if chunk.status == 200:
            fields, module = json.loads(cast(bytes, call.body[0])), None
            if call.path == LOAD_PATH:
                ask = LoadAdapterBody(**fields)
                module = LoraModule(
                    name=ask.lora_name, path=ask.lora_path, base_model_name=ask.base_model_name
                )
            self._adapters = self._adapters.changed(fields["lora_name"], module)
        return chunk, self._adapters

    async def match_adapters(self, table: AdapterTable) -> AdapterTable:
        """Returns the newest table that it knows."""
        if self._is_behind(table):
            async with self._changing:
                if self._is_behind(table):
                    newest = max(table, self._adapters, key=lambda each: each.revision)
                    await run_in_threadpool(self._adopt, newest)
        return self._adapters

    async def stored_response(self, client: int, response_id: str) -> bytes | None:
        return cast(bytes | None, self._app.state.bridge.responses.get(client, response_id))

    async def check_health(self) -> None:
        """Ray replaces a replica that raises here."""
        if not self._engine.healthy:
            raise RuntimeError("The engine has stopped.")

    async def stats(self) -> operations.Stats:
        return await operations.stats(self._app.state.bridge)

    async def metrics(self) -> tuple[str, list[Metric]]:
        name = serve.get_replica_context().replica_id.unique_id
        return name, list(self._app.state.bridge.metrics.registry.collect())

    async def _run(self, exchange: "_Exchange") -> None:
        logs.request_fields.set(exchange.log_fields)
        arguments = (exchange.scope, exchange.receive, exchange.send)
        try:
            await self._app(*arguments)
        except Exception as error:
            await error_response(error, cast(str, exchange.scope["path"]))(*arguments)

    def _is_behind(self, table: AdapterTable) -> bool:
        is_due = bool(self._failed) and time.monotonic() > self._retry_at
        return is_due or table.revision > self._adapters.revision

    def _adopt(self, table: AdapterTable) -> None:
        retried, self._failed = self._failed, set()
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        held = {name for name, each in self._engine.offered().items() if each.base_name != name}
        stale = held - table.sources.keys()
        for name, source in table.sources.items():
            if name in retried or source != self._adapters.sources.get(name):
                module = source.module
                try:
                    self._engine.load_adapter(
                        name,
                        module.path,
                        model=module.base_model_name,
                        within=self._lora_dir if source.revision else None,
                        replace=True,
                        lazy=True,
                    )
                except EngineError as error:  # Better unknown here than served from old weights.
                    logger.error("This replica lacks an adapter: %s", error)
                    self._failed.add(name)
                    stale |= held & {name}
        for name in stale:
            self._engine.unload_adapter(name)
        self._adapters = table


class _Exchange:
    """The server's side of ASGI for one call. What is sent together crosses Ray as one chunk."""

    def __init__(self, call: Call) -> None:
        self.scope = {
            "type": "http",
            "method": call.method,
            "path": call.path,
            "query_string": b"",
            "headers": [(b"content-type", call.content_type.encode("latin-1"))],
            CLIENT: call.client,
            ARRIVAL: time.monotonic() - max(time.time() - call.arrival, 0),
        }
        self.log_fields = {"request_id": call.request_id}
        self.left, self._has_news = asyncio.Event(), asyncio.Event()
        self._body, self._chunk = deque(call.body), ReplyChunk()

    async def receive(self) -> Message:
        if not self._body:
            await self.left.wait()
            return {"type": "http.disconnect"}
        part = self._body.popleft()
        data = part if isinstance(part, bytes) else await part
        return {"type": "http.request", "body": data, "more_body": bool(self._body)}

    async def send(self, message: Message) -> None:
        chunk = self._chunk
        if message["type"] == "http.response.start":
            chunk.status, chunk.headers = message["status"], message["headers"]
        else:
            chunk.body += message["body"]
            chunk.is_last = not message.get("more_body")
        self._has_news.set()

    async def take(self) -> ReplyChunk:
        await self._has_news.wait()
        self._has_news.clear()
        chunk, self._chunk = self._chunk, ReplyChunk()
        chunk.log_fields = self.log_fields if chunk.is_last else {}
        return chunk
