"""Refuses a request as soon as it is known to pass a limit, before its body is parsed."""

import asyncio
import json
import re

import numpy as np
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_engine import OverloadedError
from npu_server.settings import Limits

_FORM_ALLOWANCE = 4096  # For the fields around a file that is just within its limit.

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class EnforceLimits:
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        if self._open >= self._limits.max_open_requests:
            raise OverloadedError(f"{self._open} requests are open, which is the limit.")
        self._open += 1
        try:
            return await self._app(scope, _Body(scope, receive, self._limits).receive, send)
        finally:
            self._open -= 1


class _Body:
    def __init__(self, scope: Scope, receive: Receive, limits: Limits) -> None:
        self._receive, self._limits = receive, limits
        headers = Headers(scope=scope)
        is_form = headers.get("content-type", "").lower().startswith("multipart/form-data")
        self._is_upload = is_form and scope["path"].startswith("/v1/audio/")  # Kept on disk.
        self._stated = int(headers.get("content-length", 0))
        self._received, self._complete = 0, False
        self._chunks: list[bytes] = []
        self._deadline = asyncio.get_running_loop().time() + limits.request_timeout

    async def receive(self) -> Message:
        if self._complete:
            return await self._receive()
        self._check_size(self._stated)
        left = self._deadline - asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(min(left, self._limits.stall_timeout)):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "The body came too slowly.", {"connection": "close"}) from None
        chunk, self._complete = message.get("body", b""), not message.get("more_body")
        self._received += len(chunk)
        self._check_size(self._received)
        if not self._is_upload:
            self._chunks.append(chunk)
            if self._complete:
                self._check_depth(b"".join(self._chunks))
                self._chunks.clear()
        return message

    def _check_size(self, size: int) -> None:
        megabytes, mib = self._limits.max_audio_megabytes, self._limits.max_body_mib
        if self._is_upload and size > megabytes * 1e6 + _FORM_ALLOWANCE:
            raise HTTPException(413, f"The upload is larger than the limit of {megabytes:g} MB.")
        if not self._is_upload and size > mib * 2**20:
            raise HTTPException(413, f"The body is larger than {mib:g} MiB.")

    def _check_depth(self, body: bytes) -> None:
        limit = self._limits.max_json_depth
        if body.count(b"[") + body.count(b"{") > limit:
            utf8 = body.decode(
                json.detect_encoding(body), "replace"
            ).encode()  # As it will be read.
            steps = _JSON_STRING.sub(b"", utf8).translate(_STEPS, _NOT_BRACKETS)
            if np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0) > limit:
                raise HTTPException(400, f"The body is nested more than {limit} deep.")
