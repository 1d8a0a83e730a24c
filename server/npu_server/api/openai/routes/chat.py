"""/v1/chat/completions"""

from collections.abc import Iterator, Sequence
from typing import cast

from fastapi import APIRouter

from npu_engine import Completion, InvalidRequestError, Request, TextModel, ToolCall
from npu_server.api.bridge import BridgeDependency
from npu_server.api.openai.leasing import with_model
from npu_server.api.openai.output_items import new_id
from npu_server.api.openai.replies import Answer, Reply, within_context
from npu_server.api.openai.schemas.chat import (
    AssistantMessage,
    Call,
    CallDelta,
    ChatBody,
    ChatChoice,
    ChatChunk,
    ChatChunkChoice,
    ChatReply,
    ChatTokenLogprob,
    ChoiceFields,
    CustomCall,
    Delta,
    FunctionCall,
    TopLogprob,
)
from npu_server.api.openai.schemas.common import EVENT_STREAM, Usage, reportable
from npu_server.api.openai.schemas.tools import custom_input
from npu_server.api.whole_calls import WholeCalls
from npu_server.http.errors import naming
from npu_server.http.json_bodies import JsonRoute
from npu_server.settings import Limits

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/chat/completions", response_model=ChatReply, responses=EVENT_STREAM)
@with_model("generate")
def create_chat_completion(body: ChatBody, bridge: BridgeDependency) -> Reply:
    """Answer a conversation."""
    queueing = body.queueing(bridge.limits)
    with naming({"prompt": "messages", **body.field_names}):
        return Reply(
            bridge, queueing, ChatAnswer(body, bridge.engine.model(body.model), bridge.limits)
        )


def chat_requests(
    body: ChatBody,
    model: TextModel,
    limits: Limits,
    *,
    cuts_answer: bool = False,
    cuts_history: bool = False,
) -> list[Request]:
    """What does not fit the context is refused, unless the answer or the history may be cut."""
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
    limit = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
    params = body.sampling_params(
        max_tokens=body.token_limit(limit),
        logprobs=(body.top_logprobs or 0) if body.logprobs else None,
    )
    context = model.max_model_len
    room = context - min(params.max_tokens or context // 8, context // 2)
    chat = body.conversation(model, body.messages, limits, room if cuts_history else None)
    if cuts_answer or cuts_history:
        params = within_context(params, model, len(chat.tokens))
    return [model.request(chat, params, choice) for choice in range(body.choices_per_prompt)]


class ChatAnswer(Answer):
    def __init__(self, body: ChatBody, model: TextModel, limits: Limits) -> None:
        super().__init__(body, model, "chatcmpl")
        self.requests = chat_requests(body, model, limits)
        self._model, self._custom = model, body.custom_tools
        self._readers = [WholeCalls(self._custom.__contains__) for _ in self.requests]
        self._calls: dict[int, int] = {}  # For each choice that has begun, how many it has made.

    def whole(self, completions: Sequence[Completion]) -> ChatReply:
        choices: list[ChatChoice] = [
            {**self._fields(index, each, len(each.tool_calls)), "message": self._message(each)}
            for index, each in enumerate(completions)
        ]
        return {
            **self.envelope,
            "object": "chat.completion",
            "choices": choices,
            "usage": self.usage(),
        }

    def chunks(self, index: int, part: Completion) -> Iterator[ChatChunk]:
        if index not in self._calls:
            self._calls[index] = 0
            opening: ChoiceFields = {"index": index, "logprobs": None, "finish_reason": None}
            yield self._chunk([{**opening, "delta": self._message(Completion())}])
        delta = self._delta(index, part)
        yield self._chunk([{**self._fields(index, part, self._calls[index]), "delta": delta}])

    def last_chunks(self) -> Iterator[ChatChunk]:
        if self.options.wants_usage:
            yield self._chunk([], self.usage())

    def _delta(self, index: int, part: Completion) -> Delta:
        calls: list[CallDelta] = []
        for each in self._readers[index].read(part):
            kind, text = each
            if isinstance(each, ToolCall):
                calls.append(cast(CallDelta, {"index": self._calls[index], **_custom_call(each)}))
                self._calls[index] += 1
            elif kind == "call":
                calls.append(cast(CallDelta, {"index": self._calls[index], **_call(text, "")}))
                self._calls[index] += 1
            elif kind == "arguments" and calls:  # The SDK takes one entry a call in each chunk.
                calls[-1]["function"]["arguments"] += text
            elif kind == "arguments":
                calls.append({"index": self._calls[index] - 1, "function": {"arguments": text}})
        delta: Delta = {"tool_calls": calls} if calls else {}
        if part.reasoning:
            delta["reasoning_content"] = delta["reasoning"] = part.reasoning
        if part.text or not delta:
            delta["content"] = part.text
        return delta

    def _chunk(self, choices: list[ChatChunkChoice], usage: Usage | None = None) -> ChatChunk:
        return {
            **self.envelope,
            "object": "chat.completion.chunk",
            "choices": choices,
            "usage": usage,
        }

    def _fields(self, index: int, part: Completion, calls: int) -> ChoiceFields:
        request, reason = self.requests[index], part.finish_reason
        # A stop string may have cut the arguments short.
        ends_with_calls = calls and reason == "stop" and not request.met_stop_string
        fields: ChoiceFields = {
            "index": index,
            "logprobs": None,
            "finish_reason": "tool_calls" if ends_with_calls else reason,
        }
        if request.params.logprobs is not None:
            fields["logprobs"] = {"content": chat_logprobs(part, self._model), "refusal": None}
        if self.options.return_token_ids:
            fields["token_ids"] = part.token_ids
        return fields

    def _message(self, completion: Completion) -> AssistantMessage:
        message: AssistantMessage = {
            "role": "assistant",
            "content": completion.text,
            "refusal": None,
        }
        if completion.reasoning:
            message["reasoning_content"] = message["reasoning"] = completion.reasoning
        if calls := completion.tool_calls:
            message["content"] = completion.text or None
            message["tool_calls"] = [
                _custom_call(call) if call.name in self._custom else _call(*call) for call in calls
            ]
        return message


def chat_logprobs(part: Completion, model: TextModel) -> list[ChatTokenLogprob]:
    def entry(token: int, logprob: float) -> TopLogprob:
        return {
            "token": model.tokenizer.token_label(token),
            "logprob": reportable(logprob),
            "bytes": list(model.tokenizer.token_bytes(token)),
        }

    return [
        {**entry(each.token_id, each.logprob), "top_logprobs": [entry(*top) for top in each.top]}
        for each in part.logprobs
    ]


def _custom_call(call: ToolCall) -> CustomCall:
    return {
        "id": new_id("call"),
        "type": "custom",
        "custom": {"name": call.name, "input": custom_input(call)},
    }


def _call(name: str, arguments: str) -> Call:
    function: FunctionCall = {"name": name, "arguments": arguments}
    return {"id": new_id("call"), "type": "function", "function": function}
