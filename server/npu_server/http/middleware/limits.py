"""Admits a request, and refuses it as soon as it is known to pass a limit, before it is parsed."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_engine import OverloadedError
from npu_server.http.admission import Admission, Claim, current_claim
from npu_server.http.connections import ARRIVAL
from npu_server.http.errors import error_response
from npu_server.http.json_bodies import count_values, parsing_bytes
from npu_server.http.middleware.keys import CLIENT

_FORM_ALLOWANCE = 4096  # For the fields around a file that is just within its limit.


class EnforceLimits:
    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app, self._admission = app, admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        try:
            arrival = scope.get(ARRIVAL, time.monotonic())
            claim = Claim(self._admission, scope.get(CLIENT, 0), arrival)
        except OverloadedError as error:
            return await error_response(error, scope["path"])(scope, receive, send)
        token = current_claim.set(claim)
        try:
            return await self._app(scope, _Body(scope, receive, claim).receive, send)
        finally:
            current_claim.reset(token)
            claim.end()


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
            self._check_values()
            self._claim.hold("body", parsing_bytes(self._received, self._values))
        return message

    def _check_size(self, size: int) -> None:
        megabytes, mib = self._limits.max_audio_megabytes, self._limits.max_body_mib
        if self._is_upload and size > megabytes * 1e6 + _FORM_ALLOWANCE:
            raise HTTPException(413, f"The upload is larger than the limit of {megabytes:g} MB.")
        if not self._is_upload and size > mib * 2**20:
            raise HTTPException(413, f"The body is larger than {mib:g} MiB.")

    def _check_values(self) -> None:
        if self._values > (limit := self._limits.max_json_values):
            cause = (
                f"The body has over {limit:,} values, counted by its commas, colons and brackets."
            )
            raise HTTPException(413, cause)
