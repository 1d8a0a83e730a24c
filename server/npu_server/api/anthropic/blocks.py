"""A reply's pieces as content blocks, and the events that build those."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from npu_engine import Piece, ToolCall
from npu_server.api.openai.output_items import new_id
from npu_server.api.whole_calls import arguments_of, as_text

Json = dict[str, Any]

_SIGNATURE = "unsigned"  # Clients send back only the thinking that has one. Nothing checks it.


class ContentBlocks:
    def __init__(self, shows_thinking: bool) -> None:
        self.finished: list[Json] = []
        self._shows_thinking = shows_thinking
        self._kind = ""  # Of the open block. It is also the name of the field with its text.
        self._texts: list[str] = []

    def add(self, piece: Piece | ToolCall) -> Iterator[Json]:
        if not isinstance(piece, ToolCall):
            yield from self._add_text(piece)
        elif (arguments := arguments_of(piece)) is None:
            yield from self._add_text(as_text(piece))
        else:
            yield from self.close()
            block = {"type": "tool_use", "id": new_id("toolu"), "name": piece.name, "input": {}}
            yield self._event("start", content_block=block)
            yield self._delta("input_json", partial_json=to_json(arguments).decode())
            yield self._event("stop")
            self.finished.append(block | {"input": arguments})

    def close(self) -> Iterator[Json]:
        if self._kind:
            if self._kind == "thinking":
                yield self._delta("signature", signature=_SIGNATURE)
            yield self._event("stop")
            self.finished.append(self._block("".join(self._texts), _SIGNATURE))
        self._kind, self._texts = "", []

    def _add_text(self, piece: Piece) -> Iterator[Json]:
        if not piece.text:
            return
        if (kind := "thinking" if piece.kind == "reasoning" else "text") != self._kind:
            yield from self.close()
            self._kind = kind
            yield self._event("start", content_block=self._block("", ""))
        if kind == "text" or self._shows_thinking:
            self._texts.append(piece.text)
            yield self._delta(kind, **{kind: piece.text})

    def _block(self, text: str, signature: str) -> Json:
        signed = {"signature": signature} if self._kind == "thinking" else {}
        return {"type": self._kind, self._kind: text, **signed}

    def _delta(self, kind: str, /, **fields: str) -> Json:
        return self._event("delta", delta={"type": f"{kind}_delta", **fields})

    def _event(self, name: str, /, **fields: Any) -> Json:
        return {"type": f"content_block_{name}", "index": len(self.finished), **fields}
