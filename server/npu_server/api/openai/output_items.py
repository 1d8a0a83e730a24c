"""A reply's pieces as the Responses API's items, and the events that build those."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from npu_engine import Piece, ToolCall
from npu_server.api.openai.schemas.tools import custom_input

Json = dict[str, Any]

# By an item's type: the stem of its events' names, and their fields beside the text.
_STREAMS: dict[str, tuple[str, Json]] = {
    "reasoning": ("response.reasoning_text", {"content_index": 0}),
    "message": ("response.output_text", {"content_index": 0, "logprobs": []}),
    "function_call": ("response.function_call_arguments", {}),
    "custom_tool_call": ("response.custom_tool_call_input", {}),
}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


class OutputItems:
    def __init__(self, names: Mapping[str, Json]) -> None:
        """`names` has the name and namespace of each tool that the model knows by another name."""
        self.finished: list[Json] = []
        self._names = names
        self._item: Json = {}  # The open one, as it was announced.
        self._texts: list[str] = []

    def add(self, piece: Piece | ToolCall) -> Iterator[Json]:
        """A whole call is one to a custom tool."""
        if isinstance(piece, ToolCall):
            kind, name, text = "custom_tool_call", piece.name, custom_input(piece)
        else:
            kind = {"content": "message", "reasoning": "reasoning"}.get(piece.kind, "function_call")
            name, text = (piece.text, "") if piece.kind == "call" else ("", piece.text)
        if name or kind != self._item.get("type"):
            yield from self.close("completed")
            yield from self._open(kind, name)
        if text:
            self._texts.append(text)
            stem, fields = _STREAMS[kind]
            yield self._event(f"{stem}.delta", delta=text, **fields)

    def close(self, status: str) -> Iterator[Json]:
        if not self._item:
            return
        item, text = self._item | {"status": status}, "".join(self._texts)
        stem, fields = _STREAMS[item["type"]]
        if item["type"] == "function_call":
            item["arguments"] = text
            yield self._event(f"{stem}.done", name=item["name"], arguments=text)
        elif item["type"] == "custom_tool_call":
            item["input"] = text
            yield self._event(f"{stem}.done", input=text)
        else:
            item["content"] = [self._part(text)]
            yield self._event(f"{stem}.done", text=text, **fields)
            yield self._event("response.content_part.done", content_index=0, part=self._part(text))
        yield self._event("response.output_item.done", item=item)
        self.finished.append(item)
        self._item, self._texts = {}, []

    @property
    def is_empty(self) -> bool:
        return not (self.finished or self._item)

    def _open(self, kind: str, name: str) -> Iterator[Json]:
        self._item = {"type": kind, "status": "in_progress"}
        if name:
            prefix, field = ("fc", "arguments") if kind == "function_call" else ("ctc", "input")
            self._item |= {"id": new_id(prefix), "call_id": new_id("call"), field: ""}
            self._item |= self._names.get(name, {"name": name})
        elif kind == "reasoning":
            self._item |= {"id": new_id("rs"), "summary": [], "content": []}
        else:
            self._item |= {"id": new_id("msg"), "role": "assistant", "content": []}
        yield self._event("response.output_item.added", item=self._item)
        if not name:
            yield self._event("response.content_part.added", content_index=0, part=self._part(""))

    def _part(self, text: str) -> Json:
        if self._item["type"] == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _event(self, name: str, /, **fields: Any) -> Json:
        place = {} if "item" in fields else {"item_id": self._item["id"]}
        return {"type": name, "output_index": len(self.finished), **place, **fields}
