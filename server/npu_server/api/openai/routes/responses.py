"""/v1/responses. It is a chat in other words, and stores nothing."""

from collections.abc import Iterator, Sequence
from itertools import count

from fastapi import APIRouter
from pydantic_core import PydanticSerializationError, to_json

from npu_engine import Completion, InvalidRequestError, Piece, TextModel
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.output_items import OutputItems, new_id
from npu_server.api.openai.replies import Answer, Json, Reply
from npu_server.api.openai.routes.chat import chat_requests
from npu_server.api.openai.schemas.common import EVENT_STREAM
from npu_server.api.openai.schemas.responses import (
    FIELD_NAMES,
    ResponseReply,
    ResponsesBody,
    ResponseUsage,
    Settings,
    Status,
)
from npu_server.http.errors import describe, naming
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/responses", response_model=ResponseReply, responses=EVENT_STREAM)
@with_model("generate")
def create_response(body: ResponsesBody, bridge: BridgeDependency) -> Reply:
    """Answer a conversation of items."""
    queueing = body.queueing(bridge.limits)
    with naming(FIELD_NAMES):
        return Reply(
            bridge, queueing, ResponseAnswer(body, bridge.engine.model(body.model), bridge.limits)
        )


class ResponseAnswer(Answer):
    stream_end = b""  # Its last event says how it ended.

    def __init__(self, body: ResponsesBody, model: TextModel, limits: Limits) -> None:
        chat = body.as_chat()
        super().__init__(chat, model, "resp")
        with naming(chat.field_names):
            self.requests = chat_requests(chat, model, limits)
        self._id, self._settings = new_id("resp"), self._repeat(body)
        for name, value in self._settings.items():
            _check_repeatable(name, value)
        self._items, self._numbers = OutputItems(), count()
        self._status: Status = "in_progress"

    def whole(self, completions: Sequence[Completion]) -> ResponseReply:
        list(self.chunks(0, completions[0]))
        return self._response()

    def first_chunks(self) -> Iterator[Json]:
        for name in ("response.created", "response.in_progress"):
            yield {"type": name, "response": self._response()}

    def chunks(self, index: int, part: Completion) -> Iterator[Json]:
        for piece in part.pieces:
            yield from self._items.add(piece)
        if part.is_last:
            if self._items.is_empty:
                yield from self._items.add(Piece("content", ""))
            self._status = "incomplete" if part.finish_reason == "length" else "completed"
            yield from self._items.close(self._status)

    def last_chunks(self) -> Iterator[Json]:
        yield {"type": f"response.{self._status}", "response": self._response()}

    def frame(self, chunk: Json) -> bytes:
        numbered = {**chunk, "sequence_number": next(self._numbers)}
        return f"event: {chunk['type']}\n".encode() + super().frame(numbered)

    def frame_error(self, error: Exception) -> bytes:
        status, body = describe(error)
        cause = {
            "code": "invalid_prompt" if status < 500 else "server_error",
            "message": body["error"]["message"],
        }
        response = self._response() | {"status": "failed", "error": cause}
        # The SDK raises only for an event that has an "error".
        alarm = {**body["error"], **body, "type": "error"}
        return self.frame({"type": "response.failed", "response": response}) + self.frame(alarm)

    def _response(self) -> ResponseReply:
        is_cut = self._status == "incomplete"
        return {
            "id": self._id,
            "object": "response",
            "created_at": self.envelope["created"],
            "model": self.envelope["model"],
            "status": self._status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": self._items.finished,
            "usage": None if self._status == "in_progress" else self._usage(),
            **self._settings,
        }

    def _usage(self) -> ResponseUsage:
        usage = self.usage()
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": self.requests[0].reasoning_tokens},
            "total_tokens": usage["total_tokens"],
        }

    def _repeat(self, body: ResponsesBody) -> Settings:
        params = self.requests[0].params
        given = body.model_dump(
            include={"text", "tool_choice", "tools"}, by_alias=True, exclude_none=True
        )
        return {
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "metadata": body.metadata or {},
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "previous_response_id": None,
            "store": False,
            "temperature": params.temperature,
            "text": given.get("text") or {"format": {"type": "text"}},
            "tool_choice": given.get("tool_choice", "auto"),
            "tools": given.get("tools", []),
            "top_p": params.top_p,
        }


def _check_repeatable(name: str, value: object) -> None:
    try:
        to_json(value)
    except PydanticSerializationError as error:
        message = f"{name} holds a lone surrogate, or is nested too deeply."
        raise InvalidRequestError(message, name) from error
