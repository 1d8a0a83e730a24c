"""Runs a route once its model is loaded, and keeps the model loaded until the reply has ended."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial, wraps
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from npu_engine import Ability
from npu_server.api.bridge import Bridge, until_deadline
from npu_server.api.openai.schemas.queued import ModelBody
from npu_server.http.admission import LARGE_BYTES, current_claim
from npu_server.http.sending import CancellableResponse, json_response

Route = Callable[[Any, Bridge], Any]


def with_model(ability: Ability | None) -> Callable[[Route], Callable[..., Awaitable[Response]]]:
    """For a route of a body and a bridge. It runs on a thread, and the wait takes none."""

    def decorate(route: Route) -> Callable[..., Awaitable[Response]]:
        @wraps(route)
        async def endpoint(bridge: Bridge, **arguments: ModelBody) -> Response:
            (body,) = arguments.values()
            return LeasedReply(bridge, body, ability, route)

        return endpoint

    return decorate


class LeasedReply(CancellableResponse):
    def __init__(
        self, bridge: Bridge, body: ModelBody, ability: Ability | None, route: Route
    ) -> None:
        super().__init__()
        self._bridge, self._body, self._ability, self._route = bridge, body, ability, route
        self._queueing = body.queueing(bridge.limits)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        bridge, body, queueing = self._bridge, self._body, self._queueing
        async with AsyncExitStack() as held:
            lease = bridge.leasing(
                body.served_name(bridge.engine), self._ability, queueing, body.keep_alive_seconds
            )
            body.model = await held.enter_async_context(lease)
            if self._ability:
                bridge.engine.check_room(body.model, client=current_claim.get().client)
            if has_files := await self._has_files():
                turn = bridge.turn_for_files(body.model, self._ability, queueing)
                await held.enter_async_context(turn)
            reply = await self._prepare(has_files)
            if isinstance(reply, CancellableResponse):
                return await reply.respond(scope, receive, send)
        return await (await json_response(lambda: reply))(scope, receive, send)

    async def _has_files(self) -> bool:
        claim, body = current_claim.get(), self._body
        if claim.nbytes <= LARGE_BYTES:
            return body.has_files
        async with until_deadline(self._queueing):
            return await claim.run(lambda: body.has_files)

    async def _prepare(self, has_files: bool) -> Any:
        """Runs the route. What may be slow waits among its own kind, and not past its deadline."""
        claim, body = current_claim.get(), self._body
        work = partial(self._route, body, self._bridge)
        cost = claim.nbytes * body.choices_per_prompt
        if has_files:
            running = claim.admission.file_lane.run(work, claim.arrival)
        elif claim.nbytes <= LARGE_BYTES and body.may_need_grammar:
            running = claim.admission.grammar_lane.run(work, claim.arrival)
        elif cost > LARGE_BYTES:
            running = claim.run(work, cost)
        else:
            return await claim.run(work, cost)
        async with until_deadline(self._queueing):
            return await running
