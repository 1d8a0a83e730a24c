"""/v1/messages and /v1/messages/count_tokens"""

from collections.abc import Iterator, Sequence
from typing import Literal

from fastapi import APIRouter
from typing_extensions import TypedDict

from npu_engine import Completion, TextModel
from npu_server.api.anthropic.blocks import ContentBlocks
from npu_server.api.anthropic.bodies import FIELD_NAMES, CountTokensBody, MessagesBody
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.output_items import new_id
from npu_server.api.openai.replies import Answer, Json, Reply
from npu_server.api.openai.routes.chat import chat_requests
from npu_server.api.openai.schemas.common import EVENT_STREAM, JsonObject
from npu_server.api.whole_calls import WholeCalls
from npu_server.http.dialects import ANTHROPIC
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute, responses=ANTHROPIC.documented_errors)

StopReason = Literal[
    "end_turn", "tool_use", "stop_sequence", "max_tokens", "model_context_window_exceeded"
]


class MessageUsage(TypedDict):
    input_tokens: int  # Without the cached ones.
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int


class Ending(TypedDict):
    stop_reason: StopReason | None
    stop_sequence: str | None


class MessageReply(Ending):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[JsonObject]
    usage: MessageUsage


class TokenCount(TypedDict):
    input_tokens: int


@router.post("/v1/messages", response_model=MessageReply, responses=EVENT_STREAM)
@with_model("generate")
def create_message(body: MessagesBody, bridge: BridgeDependency) -> Reply:
    """Answer a conversation, or continue its last message if that is the assistant's."""
    queueing = body.queueing(bridge.limits)
    with naming(FIELD_NAMES):
        return Reply(
            bridge, queueing, MessageAnswer(body, bridge.engine.model(body.model), bridge.limits)
        )


@router.post("/v1/messages/count_tokens")
@with_model("generate")
def count_message_tokens(body: CountTokensBody, bridge: BridgeDependency) -> TokenCount:
    """The tokens in a conversation's prompt."""
    chat, model = body.as_chat(), bridge.engine.model(body.model)
    return {"input_tokens": len(chat.conversation(model, chat.messages, bridge.limits).tokens)}


class MessageAnswer(Answer):
    dialect = ANTHROPIC

    def __init__(self, body: MessagesBody, model: TextModel, limits: Limits) -> None:
        chat = body.as_chat()
        super().__init__(chat, model, "msg")
        self.requests = chat_requests(chat, model, limits, cuts_answer=True)
        self._id, self._calls, self._has_started = new_id("msg"), WholeCalls(), False
        self._blocks = ContentBlocks(not (body.thinking and body.thinking.display == "omitted"))
        self._ending: Ending = {"stop_reason": None, "stop_sequence": None}

    def whole(self, completions: Sequence[Completion]) -> MessageReply:
        list(self.chunks(0, completions[0]))
        return self._message()

    def chunks(self, index: int, part: Completion) -> Iterator[Json]:
        if not self._has_started:  # Only now is it known how much of the prompt was cached.
            self._has_started = True
            yield {"type": "message_start", "message": self._message() | {"usage": self._usage(0)}}
        events = [event for piece in self._calls.read(part) for event in self._blocks.add(piece)]
        # A long call is held back, and clients give up on a silent stream.
        yield from events or ([] if part.is_last else [{"type": "ping"}])
        if part.is_last:
            yield from self._blocks.close()
            self._ending = {
                "stop_reason": self._stop_reason(part),
                "stop_sequence": self.requests[0].stop_string,
            }

    def last_chunks(self) -> Iterator[Json]:
        yield {
            "type": "message_delta",
            "delta": self._ending,
            "usage": self._usage(self.requests[0].generated),
        }
        yield {"type": "message_stop"}

    def _stop_reason(self, last: Completion) -> StopReason:
        (request,) = self.requests
        if last.finish_reason == "length":
            is_as_asked = request.max_tokens == self.options.max_tokens
            return "max_tokens" if is_as_asked else "model_context_window_exceeded"
        if request.stop_string is not None:
            return "stop_sequence"
        has_calls = any(block["type"] == "tool_use" for block in self._blocks.finished)
        return "tool_use" if has_calls else "end_turn"

    def _message(self) -> MessageReply:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.envelope["model"],
            "content": list(self._blocks.finished),
            **self._ending,
            "usage": self._usage(self.requests[0].generated),
        }

    def _usage(self, output_tokens: int) -> MessageUsage:
        (request,) = self.requests
        cached = request.cached_tokens or 0
        return {
            "input_tokens": request.prompt_tokens - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": output_tokens,
        }
