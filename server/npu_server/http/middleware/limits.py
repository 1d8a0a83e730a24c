"""Admits a request, and refuses it as soon as it is known to pass a limit, before it is parsed."""

import asyncio
import time
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_engine import OverloadedError
from npu_server.http.admission import Admission, Claim, claiming
from npu_server.http.connections import ARRIVAL
from npu_server.http.errors import error_response
from npu_server.http.json_bodies import count_values, parsing_bytes
from npu_server.http.middleware.keys import CLIENT
from npu_server.http.websockets import MAY_BUFFER
from npu_server.settings import Limits

_FORM_ALLOWANCE = 4096  # For the fields around a file that is just within its limit.


class EnforceLimits:
    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app, self._admission = app, admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_websocket = scope["type"] == "websocket"
        if scope.get("method") != "POST" and not is_websocket:
            return await self._app(scope, receive, send)
        client, arrival = scope.get(CLIENT, 0), scope.get(ARRIVAL, time.monotonic())
        with ExitStack() as held:
            try:
                claim = held.enter_context(claiming(self._admission, client, arrival))
            except OverloadedError as error:
                return await error_response(error, scope["path"])(scope, receive, send)
            limited = (_Messages if is_websocket else _Body)(scope, receive, claim)
            return await self._app(scope, limited.receive, send)


class _Body:
    def __init__(self, scope: Scope, receive: Receive, claim: Claim) -> None:
        self._receive, self._claim, self._limits = receive, claim, claim.admission.limits
        headers = Headers(scope=scope)
        is_form = headers.get("content-type", "").lower().startswith("multipart/form-data")
        self._is_upload = is_form and scope["path"].startswith("/v1/audio/")
        self._stated = int(headers.get("content-length", 0))
        self._received, self._values, self._complete = 0, 0, False

    async def receive(self) -> Message:
        if self._complete:
            return await self._receive()
        self._check_size(self._stated)
        left = self._claim.arrival + self._limits.request_timeout - time.monotonic()
        try:
            async with asyncio.timeout(min(left, self._limits.stall_timeout)):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "The body came too slowly.", {"connection": "close"}) from None
        chunk, self._complete = message.get("body", b""), not message.get("more_body")
        self._received += len(chunk)
        self._check_size(self._received)
        # Only what has come is held, or a stated length alone could take others' memory.
        if self._is_upload:  # It goes to a temporary file, which may well be in memory.
            self._claim.hold("body", self._received)
        else:
            self._values += count_values(chunk)
            _check_values(self._values, self._limits)
            self._claim.hold("body", parsing_bytes(self._received, self._values))
        return message

    def _check_size(self, size: int) -> None:
        megabytes, mib = self._limits.max_audio_megabytes, self._limits.max_body_mib
        if self._is_upload and size > megabytes * 1e6 + _FORM_ALLOWANCE:
            raise HTTPException(413, f"The upload is larger than the limit of {megabytes:g} MB.")
        if not self._is_upload and size > mib * 2**20:
            raise HTTPException(413, f"The body is larger than {mib:g} MiB.")


class _Messages:
    """Each of a WebSocket's counts as a body. The connection holds it to the limit on size."""

    def __init__(self, scope: Scope, receive: Receive, claim: Claim) -> None:
        self._receive, self._claim = receive, claim
        scope[MAY_BUFFER] = self._may_buffer

    async def receive(self) -> Message:
        self._claim.hold("body", 0)
        message = await self._receive()
        data = message.get("bytes") or (message.get("text") or "").encode()
        _check_values(values := count_values(data), self._claim.admission.limits)
        self._claim.hold("body", parsing_bytes(len(data), values))
        return message

    def _may_buffer(self, nbytes: int) -> bool:
        try:
            self._claim.hold("fragments", nbytes)
        except OverloadedError:
            return False
        return True


def _check_values(count: int, limits: Limits) -> None:
    if count > (limit := limits.max_json_values):
        cause = f"The body has over {limit:,} values, counted by its commas, colons and brackets."
        raise HTTPException(413, cause)
