"""For clients that take a call's arguments at once, and not as they are written."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from npu_engine import Completion, Piece, ToolCall


class WholeCalls:
    """Passes one answer's pieces on, but holds back a call to some tools until it is complete."""

    def __init__(self, is_held: Callable[[str], bool] = lambda _: True) -> None:
        self._is_held = is_held
        self._name: str | None = None
        self._texts: list[str] = []

    def read(self, part: Completion) -> Iterator[Piece | ToolCall]:
        for piece in part.pieces:
            if piece.kind == "arguments" and self._name is not None:
                self._texts.append(piece.text)
                continue
            yield from self._finish()
            if piece.kind == "call" and self._is_held(piece.text):
                self._name = piece.text
            else:
                yield piece
        if part.is_last:
            yield from self._finish()

    def _finish(self) -> Iterator[ToolCall]:
        if self._name is not None:
            yield ToolCall(self._name, "".join(self._texts))
        self._name, self._texts = None, []


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """None if they were cut short, or are no object that a reply could hold."""
    with suppress(ValueError):
        arguments = from_json(call.arguments or "{}", allow_inf_nan=False)
        return arguments if isinstance(arguments, dict) else None
    return None


def as_text(call: ToolCall) -> Piece:
    """In place of a call with no valid arguments, so that no tool runs on a part of them."""
    return Piece("content", f"{call.name}({call.arguments})")
