"""/api/chat and /api/generate"""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired

from fastapi import APIRouter, Response
from typing_extensions import TypedDict

from npu_engine import Completion, InvalidRequestError, Piece, Request, TextModel, ToolCall
from npu_server.api.bridge import Bridge, BridgeDependency, until_deadline
from npu_server.api.ollama.bodies import (
    FIELD_NAMES,
    OllamaChatBody,
    OllamaGenerateBody,
    OllamaGenerationBody,
)
from npu_server.api.openai.leasing import LeasedReply
from npu_server.api.openai.output_items import new_id
from npu_server.api.openai.replies import Answer, Json, Reply, within_context
from npu_server.api.openai.routes.chat import chat_logprobs, chat_requests
from npu_server.api.openai.routes.completions import for_infill
from npu_server.api.openai.schemas.chat import ChatBody, ChatTokenLogprob
from npu_server.api.openai.schemas.common import JsonObject
from npu_server.api.whole_calls import WholeCalls, arguments_of, as_text
from npu_server.http.admission import current_claim
from npu_server.http.dialects import OLLAMA
from npu_server.http.errors import naming
from npu_server.http.json_bodies import AnyTypeJsonRoute
from npu_server.http.sending import json_response
from npu_server.settings import Limits

router = APIRouter(route_class=AnyTypeJsonRoute, responses=OLLAMA.documented_errors)

_LINES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "Lines of JSON or, without `stream`, one.",
        "content": {OLLAMA.stream_type: {}},
    }
}


class OllamaReply(TypedDict):
    """Durations are in nanoseconds."""

    model: str
    created_at: str
    message: NotRequired[JsonObject]  # From /api/chat.
    response: NotRequired[str]  # From /api/generate, as is `thinking`.
    thinking: NotRequired[str]
    logprobs: NotRequired[list[ChatTokenLogprob]]
    done: bool
    done_reason: NotRequired[Literal["stop", "length", "load", "unload"]]
    total_duration: NotRequired[int]
    load_duration: NotRequired[int]
    prompt_eval_count: NotRequired[int]
    prompt_eval_duration: NotRequired[int]
    eval_count: NotRequired[int]
    eval_duration: NotRequired[int]


@router.post("/api/chat", response_model=OllamaReply, responses=_LINES)
async def ollama_chat(body: OllamaChatBody, bridge: BridgeDependency) -> Response:
    """Answer a conversation. With no messages, load or unload the model."""
    return await _reply_to(body, bridge)


@router.post("/api/generate", response_model=OllamaReply, responses=_LINES)
async def ollama_generate(body: OllamaGenerateBody, bridge: BridgeDependency) -> Response:
    """Answer a prompt. With none, load or unload the model."""
    return await _reply_to(body, bridge)


async def _reply_to(body: OllamaGenerationBody, bridge: Bridge) -> Response:
    if not body.is_empty:
        return LeasedReply(bridge, body, "generate", _answer)
    if body.keep_alive != 0 or body.model is None:
        return LeasedReply(bridge, body, None, lambda *_: _only("load", body))
    name = body.served_name(bridge.engine) or ""
    unloaded = await bridge.finding(lambda: bridge.engine.unload(name))
    async with until_deadline(body.queueing(bridge.limits)):
        await asyncio.wrap_future(unloaded)
    return await json_response(lambda: _only("unload", body))


def _answer(body: OllamaGenerationBody, bridge: Bridge) -> Reply:
    queueing = body.queueing(bridge.limits)
    with naming(FIELD_NAMES):
        return Reply(
            bridge, queueing, OllamaAnswer(body, bridge.engine.model(body.model), bridge.limits)
        )


def _only(reason: Literal["load", "unload"], body: OllamaGenerationBody) -> OllamaReply:
    return {**_reply(body, ()), "done": True, "done_reason": reason}


def _reply(body: OllamaGenerationBody, pieces: Iterable[Piece | ToolCall]) -> OllamaReply:
    texts, calls = {"content": list[str](), "reasoning": []}, []
    for each in pieces:
        if isinstance(each, ToolCall) and (arguments := arguments_of(each)) is not None:
            calls.append(
                {"id": new_id("call"), "function": {"name": each.name, "arguments": arguments}}
            )
        else:
            kind, text = as_text(each) if isinstance(each, ToolCall) else each
            texts[kind].append(text)
    content, thinking = map("".join, texts.values())
    now = datetime.now(UTC).isoformat()
    reply: OllamaReply = {"model": body.model or "", "created_at": now, "done": False}
    if isinstance(body, OllamaChatBody):
        optional = {"thinking": thinking, "tool_calls": calls}
        reply["message"] = {"role": "assistant", "content": content} | {
            k: v for k, v in optional.items() if v
        }
    else:
        reply["response"] = content
        if thinking:
            reply["thinking"] = thinking
    return reply


class OllamaAnswer(Answer):
    dialect = OLLAMA

    def __init__(self, body: OllamaGenerationBody, model: TextModel, limits: Limits) -> None:
        self._arrival, self._loaded_at = current_claim.get().arrival, time.monotonic()
        chat = body.as_chat()
        super().__init__(chat, model, "ollama")
        self._body, self._model, self._calls = body, model, WholeCalls()
        if isinstance(body, OllamaGenerateBody) and (
            body.raw or body.suffix or not model.tokenizer.has_template
        ):
            self.requests, self._is_chat = [_plain_request(body, chat, model)], False
        else:
            cuts = {"cuts_answer": True, "cuts_history": bool(body.truncate)}
            self.requests, self._is_chat = chat_requests(chat, model, limits, **cuts), True
        self._reason: Literal["stop", "length"] = "stop"

    def whole(self, completions: Sequence[Completion]) -> OllamaReply:
        return self._done(self._chunk(completions[0], self._read(completions[0])))

    def chunks(self, index: int, part: Completion) -> Iterator[Json]:
        if (pieces := self._read(part)) or part.logprobs:
            yield self._chunk(part, pieces)

    def last_chunks(self) -> Iterator[Json]:
        yield self._done(_reply(self._body, ()))

    def _read(self, part: Completion) -> list[Piece | ToolCall]:
        self._reason = part.finish_reason or self._reason
        if self._is_chat:
            return list(self._calls.read(part))
        return [Piece("content", part.text)] if part.text else []

    def _chunk(self, part: Completion, pieces: list[Piece | ToolCall]) -> OllamaReply:
        reply = _reply(self._body, pieces)
        if part.logprobs:
            reply["logprobs"] = chat_logprobs(part, self._model)
        return reply

    def _done(self, reply: OllamaReply) -> OllamaReply:
        (request,), (prompt, answer) = self.requests, self.seconds_spent()
        return reply | {
            "done": True,
            "done_reason": self._reason,
            "total_duration": nanoseconds(time.monotonic() - self._arrival),
            "load_duration": nanoseconds(self._loaded_at - self._arrival),
            "prompt_eval_count": request.prompt_tokens,
            "prompt_eval_duration": nanoseconds(prompt),
            "eval_count": request.generated,
            "eval_duration": nanoseconds(answer),
        }


def _plain_request(body: OllamaGenerateBody, chat: ChatBody, model: TextModel) -> Request:
    for name in ("system", "images", "truncate"):
        if getattr(body, name):
            message = f"{name} needs a chat template, and this prompt goes through none."
            raise InvalidRequestError(message, name)
    logprobs = (body.top_logprobs or 0) if body.logprobs else None
    params = chat.sampling_params(max_tokens=chat.max_tokens, logprobs=logprobs)
    if body.suffix:
        params, tokens = (
            for_infill(params, model),
            model.encode_infill(body.prompt or "", body.suffix),
        )
    else:
        tokens = model.encode(body.prompt or "")
    return model.request(tokens, within_context(params, model, len(tokens)))


def nanoseconds(seconds: float) -> int:
    """Never 0, since clients divide by it."""
    return max(round(seconds * 1e9), 1)
