"""Runs a route once its model is loaded, and keeps the model loaded until the reply has ended."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from fastapi import Response
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from npu_engine import Ability
from npu_server.api.bridge import Bridge
from npu_server.api.openai.schemas.queued import ModelBody
from npu_server.http.sending import CancellableResponse, json_response

Route = Callable[[Any, Bridge], Any]


def with_model(ability: Ability | None) -> Callable[[Route], Callable[..., Awaitable[Response]]]:
    """For a route of a body and a bridge. It runs on a thread, and the wait takes none."""

    def decorate(route: Route) -> Callable[..., Awaitable[Response]]:
        @wraps(route)
        async def endpoint(bridge: Bridge, **arguments: ModelBody) -> Response:
            (body,) = arguments.values()
            return _LeasedReply(bridge, body, ability, route)

        return endpoint

    return decorate


class _LeasedReply(CancellableResponse):
    def __init__(
        self, bridge: Bridge, body: ModelBody, ability: Ability | None, route: Route
    ) -> None:
        super().__init__()
        self._bridge, self._body, self._ability, self._route = bridge, body, ability, route
        self._queueing = body.queueing(bridge.limits)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        bridge, body = self._bridge, self._body
        async with bridge.leasing(body.model, self._ability, self._queueing) as body.model:
            reply = await run_in_threadpool(self._route, body, bridge)
            if isinstance(reply, CancellableResponse):
                return await reply.respond(scope, receive, send)
        return await (await json_response(lambda: reply))(scope, receive, send)
