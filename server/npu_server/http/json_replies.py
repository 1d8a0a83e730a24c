"""Renders a reply's JSON in pieces, since one call for all of it could hold the GIL for seconds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic_core import to_json

_VALUES_AT_ONCE = 20_000
_MOST_INPUTS = 2048


def render_json(reply: dict[str, Any] | list[Any]) -> bytes:
    """It may hold numpy arrays, which become lists."""
    return b"".join(_object(reply, is_reply=True) if isinstance(reply, dict) else _array(reply, 1))


def _pieces(value: Any) -> Iterator[bytes]:
    if _weight(value) <= _VALUES_AT_ONCE:
        return iter([to_json(value, fallback=np.ndarray.tolist)])
    if isinstance(value, dict):
        return _object(value)
    return _array(value, _VALUES_AT_ONCE * len(value) // _weight(value))


def _object(fields: dict[str, Any], is_reply: bool = False) -> Iterator[bytes]:
    yield b"{"
    for index, (name, value) in enumerate(fields.items()):
        yield b"," * bool(index) + to_json(name) + b":"
        # A reply's choices or inputs may differ in size. The items of any other list are alike.
        is_uneven = is_reply and isinstance(value, list) and len(value) <= _MOST_INPUTS
        yield from _array(value, 1) if is_uneven else _pieces(value)
    yield b"}"


def _array(items: Any, step: int) -> Iterator[bytes]:
    yield b"["
    for start in range(0, len(items), max(step, 1)):
        yield b"," * bool(start)
        if step > 1:
            yield to_json(items[start : start + step], fallback=np.ndarray.tolist)[1:-1]
        else:
            yield from _pieces(items[start])
    yield b"]"


def _weight(value: Any) -> int:
    """About how many values it holds."""
    match value:
        case np.ndarray():
            return value.size
        case dict():
            return 1 + sum(map(_weight, value.values()))
        case list([*_, last]):
            return len(value) * _weight(last)
    return 1
