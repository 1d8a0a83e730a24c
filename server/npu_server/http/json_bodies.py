"""Parses and validates a JSON body without holding up the event loop, and keeps only the result."""

import json
import sys
from collections.abc import Callable, Coroutine
from functools import partial
from json import scanner
from typing import Any

import numpy as np
from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.datastructures import MutableHeaders
from starlette.types import Receive, Scope, Send

from npu_server.http.admission import LARGE_BYTES, current_claim

_INLINE_BYTES = 8 << 10  # So little takes less time than a thread's waking does.
_VALUES_AT_ONCE = 100_000  # The C parser holds the GIL for about 10 ms on these.
# While it is parsed: chunks and their join, the text at up to four bytes a character, and strings.
_BYTES_PER_BYTE, _BYTES_PER_VALUE = 8, 150

_STEPS = bytes.maketrans(b'[{"]}', b"\x01\x01\x00\xff\xff")  # As signed bytes.
_OTHERS = bytes(set(range(256)) - set(b'[{"]}'))


def count_values(text: bytes) -> int:
    """Values and keys, or more. Strings count too, since some are parsed in turn."""
    return sum(map(text.count, b",:[{")) - text.count(b"[]") - text.count(b"{}")


def parsing_bytes(size: int, values: int) -> int:
    return _BYTES_PER_BYTE * size + _BYTES_PER_VALUE * values


def parse_json(text: str, **options: Any) -> Any:
    decoder: Any = json.JSONDecoder(**options)
    if len(text) > _VALUES_AT_ONCE and sum(map(text.count, ",[{")) > _VALUES_AT_ONCE:
        # Slower, but other threads run meanwhile.
        decoder.scan_once = scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(text)


def parse_body(body: bytes, max_depth: int) -> Any:
    text = body.decode(encoding := json.detect_encoding(body), "surrogatepass")
    utf8 = body if encoding == "utf-8" else text.encode(errors="replace")
    if _depth(utf8, max_depth) > max_depth:
        raise HTTPException(400, f"The body is nested more than {max_depth} deep.")
    return parse_json(text)


def _depth(utf8: bytes, enough: int) -> int:
    """Of its nesting, or else a bound on that which is no more than `enough`."""
    if (brackets := utf8.count(b"[") + utf8.count(b"{")) <= enough:
        return brackets
    unescaped = utf8.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(unescaped.translate(_STEPS, _OTHERS), np.int8)
    in_string = np.logical_xor.accumulate(steps == 0)
    return int(steps[~in_string].cumsum(dtype=np.int32).max(initial=0))


class JsonRoute(APIRoute):
    """FastAPI would parse on the event loop, and hold the raw body until the reply had ended."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        schema: Any = self.body_field.field_info.annotation

        async def handle_json(request: Request) -> Response:
            return await handle(_ValidatingRequest(request, schema))

        return handle_json


class AnyTypeJsonRoute(JsonRoute):
    """It reads JSON whatever the content type. `RefuseForeignPages` must guard its path."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        await super().handle(scope, receive, send)


class _ValidatingRequest(Request):
    def __init__(self, request: Request, schema: type[BaseModel]) -> None:
        super().__init__(request.scope, request.receive)
        self._schema = schema

    async def json(self) -> Any:
        """An instance of the schema, which FastAPI then takes as it is."""
        body = await self.body()
        self._body = b""
        read = partial(_read, body, self._schema)
        return read() if len(body) <= _INLINE_BYTES else await current_claim.get().run(read)


def _read(body: bytes, schema: type[BaseModel]) -> BaseModel:
    claim = current_claim.get()
    try:
        fields = schema.model_validate(parse_body(body, claim.admission.limits.max_json_depth))
    except ValidationError as error:
        first, *_ = error.errors(include_url=False, include_input=False)
        raise RequestValidationError([{**first, "loc": ("body", *first["loc"])}]) from None
    if claim.nbytes > LARGE_BYTES:
        claim.hold("body", _size(fields), force=True)
    return fields


def _size(value: object) -> int:
    match value:
        case BaseModel():
            return _BYTES_PER_VALUE + sys.getsizeof(value.model_fields_set) + _size(vars(value))
        case dict():
            return sys.getsizeof(value) + sum(map(_size, value)) + sum(map(_size, value.values()))
        case list():
            return sys.getsizeof(value) + sum(map(_size, value))
    return sys.getsizeof(value)
