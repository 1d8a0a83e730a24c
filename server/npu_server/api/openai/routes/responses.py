"""/v1/responses. It is a chat in other words."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from fastapi import APIRouter, Response
from pydantic_core import PydanticSerializationError, to_json

from npu_engine import Completion, InvalidRequestError, Piece, TextModel
from npu_server.api.bridge import Bridge, BridgeDependency
from npu_server.api.openai.leasing import LeasedReply
from npu_server.api.openai.output_items import OutputItems, new_id
from npu_server.api.openai.replies import Answer, Json, Reply
from npu_server.api.openai.routes.chat import chat_requests
from npu_server.api.openai.schemas.common import EVENT_STREAM
from npu_server.api.openai.schemas.response_tools import client_names
from npu_server.api.openai.schemas.responses import (
    FIELD_NAMES,
    HISTORY,
    Item,
    ResponseReply,
    ResponsesBody,
    ResponseUsage,
    Settings,
    Status,
)
from npu_server.api.whole_calls import WholeCalls
from npu_server.http.admission import current_claim
from npu_server.http.dialects import OPENAI, named_event
from npu_server.http.errors import describe, naming
from npu_server.http.json_bodies import JsonRoute, count_values, parse_json, parsing_bytes

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/responses", response_model=ResponseReply, responses=EVENT_STREAM)
async def create_response(body: ResponsesBody, bridge: BridgeDependency) -> Response:
    """Answer a conversation of items."""
    if body.previous_response_id is not None:
        body.input = [*await _history(body.previous_response_id, bridge), *body.input]
    return LeasedReply(bridge, body, "generate", _respond)


async def _history(response_id: str, bridge: Bridge) -> list[Item]:
    claim = current_claim.get()
    if (stored := bridge.responses.get(claim.client, response_id)) is None:
        raise InvalidRequestError(
            f"Previous response with id {response_id!r} not found. The server keeps only the "
            "latest, in memory; send the earlier items again in input.",
            "previous_response_id",
        )
    claim.hold("history", parsing_bytes(len(stored), count_values(stored)))
    return await claim.run(lambda: HISTORY.validate_python(parse_json(stored.decode())))


def _respond(body: ResponsesBody, bridge: Bridge) -> Reply:
    queueing = body.queueing(bridge.limits)
    with naming(FIELD_NAMES):
        return Reply(
            bridge, queueing, ResponseAnswer(body, bridge.engine.model(body.model), bridge)
        )


class ResponseAnswer(Answer):
    dialect = replace(
        OPENAI, frame=named_event, stream_end=b""
    )  # Its last event says how it ended.

    def __init__(self, body: ResponsesBody, model: TextModel, bridge: Bridge) -> None:
        chat = body.as_chat()
        super().__init__(chat, model, "resp")
        with naming(chat.field_names):
            self.requests = chat_requests(
                chat, model, bridge.limits, cuts_history=body.truncation == "auto"
            )
        self._id, self._settings = new_id("resp"), self._repeat(body)
        for name, value in self._settings.items():
            _check_repeatable(name, value)
        self._items, self._numbers = OutputItems(client_names(body.tools or ())), count()
        self._calls = WholeCalls(chat.custom_tools.__contains__)
        self._store, self._client = bridge.responses, current_claim.get().client
        # Made here, off the event loop. As ASCII, since it may not be valid Unicode.
        kept = () if body.store is False else body.input
        items = [item.model_dump(exclude_none=True) for item in kept]
        self._input = json.dumps(items).encode()
        self._is_stored = bool(items) and self._store.fits(len(self._input))
        self._status: Status = "in_progress"

    def whole(self, completions: Sequence[Completion]) -> ResponseReply:
        list(self.chunks(0, completions[0]))
        return self._response()

    def first_chunks(self) -> Iterator[Json]:
        for name in ("response.created", "response.in_progress"):
            yield {"type": name, "response": self._response()}

    def chunks(self, index: int, part: Completion) -> Iterator[Json]:
        for piece in self._calls.read(part):
            yield from self._items.add(piece)
        if part.is_last:
            if self._items.is_empty:
                yield from self._items.add(Piece("content", ""))
            self._status = "incomplete" if part.finish_reason == "length" else "completed"
            yield from self._items.close(self._status)
            if self._is_stored:
                chat = self._input[:-1] + b"," + to_json(self._items.finished)[1:]
                self._is_stored = self._store.put(self._client, self._id, chat)

    def last_chunks(self) -> Iterator[Json]:
        yield {"type": f"response.{self._status}", "response": self._response()}

    def frame(self, chunk: Json) -> bytes:
        return super().frame({**chunk, "sequence_number": next(self._numbers)})

    def frame_error(self, error: Exception) -> bytes:
        status, detail = describe(error)
        cause = {
            "code": "invalid_prompt" if status < 500 else "server_error",
            "message": detail["message"],
        }
        response = self._response() | {"status": "failed", "error": cause}
        # The SDK raises only for an event that has an "error".
        alarm = {**detail, "error": detail, "type": "error"}
        return self.frame({"type": "response.failed", "response": response}) + self.frame(alarm)

    def _response(self) -> ResponseReply:
        is_cut = self._status == "incomplete"
        return {
            "id": self._id,
            "object": "response",
            "created_at": self.envelope["created"],
            "model": self.envelope["model"],
            "status": self._status,
            "store": self._is_stored,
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
            "previous_response_id": body.previous_response_id,
            "temperature": params.temperature,
            "text": given.get("text") or {"format": {"type": "text"}},
            "tool_choice": given.get("tool_choice", "auto"),
            "tools": given.get("tools", []),
            "top_p": params.top_p,
            "truncation": body.truncation or "disabled",
        }


def _check_repeatable(name: str, value: object) -> None:
    try:
        to_json(value)
    except PydanticSerializationError as error:
        message = f"{name} holds a lone surrogate, or is nested too deeply."
        raise InvalidRequestError(message, name) from error
