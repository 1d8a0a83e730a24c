"""/v1/chat/completions"""

from collections.abc import Iterator, Sequence

from fastapi import APIRouter

from npu_engine import Completion, InvalidRequestError, TextModel, TokenLogprob
from npu_server.bridge import BridgeDependency
from npu_server.replies import Answer, Reply
from npu_server.schemas.chat import (
    AssistantMessage,
    ChatBody,
    ChatChoice,
    ChatChunk,
    ChatChunkChoice,
    ChatReply,
    ChatTokenLogprob,
    ChoiceFields,
    TopLogprob,
)
from npu_server.schemas.common import EVENT_STREAM, Usage, reportable

router = APIRouter()


@router.post("/v1/chat/completions", response_model=ChatReply, responses=EVENT_STREAM)
def create_chat_completion(body: ChatBody, bridge: BridgeDependency) -> Reply:
    """Answer a conversation."""
    return Reply(bridge, ChatAnswer(body, bridge.engine.model(body.model)))


class ChatAnswer(Answer):
    def __init__(self, body: ChatBody, model: TextModel) -> None:
        super().__init__(body, model, "chatcmpl")
        if body.top_logprobs and not body.logprobs:
            raise InvalidRequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        limit = (
            body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        )
        self._params = body.sampling_params(
            max_tokens=limit, logprobs=(body.top_logprobs or 0) if body.logprobs else None
        )
        self._tokenizer = model.tokenizer
        self._begun: set[int] = set()
        prompt = body.encode(model, body.messages)
        try:
            self.requests = [
                model.request(prompt, self._params, choice)
                for choice in range(body.choices_per_prompt)
            ]
        except InvalidRequestError as error:
            error.param = "messages" if error.param == "prompt" else error.param
            raise

    def whole(self, completions: Sequence[Completion]) -> ChatReply:
        choices: list[ChatChoice] = [
            {**self._fields(index, completion), "message": _message(completion.text)}
            for index, completion in enumerate(completions)
        ]
        return {
            **self.envelope,
            "object": "chat.completion",
            "choices": choices,
            "usage": self.usage(),
        }

    def chunks(self, index: int, part: Completion) -> Iterator[ChatChunk]:
        if index not in self._begun:
            self._begun.add(index)
            opening: ChoiceFields = {"index": index, "logprobs": None, "finish_reason": None}
            yield self._chunk([{**opening, "delta": _message("")}])
        yield self._chunk([{**self._fields(index, part), "delta": {"content": part.text}}])

    def usage_chunk(self) -> ChatChunk:
        return self._chunk([], self.usage())

    def _chunk(self, choices: list[ChatChunkChoice], usage: Usage | None = None) -> ChatChunk:
        return {
            **self.envelope,
            "object": "chat.completion.chunk",
            "choices": choices,
            "usage": usage,
        }

    def _fields(self, index: int, part: Completion) -> ChoiceFields:
        fields: ChoiceFields = {
            "index": index,
            "logprobs": None,
            "finish_reason": part.finish_reason,
        }
        if self._params.logprobs is not None:
            fields["logprobs"] = {"content": list(map(self._entry, part.logprobs)), "refusal": None}
        if self.options.return_token_ids:
            fields["token_ids"] = part.token_ids
        return fields

    def _entry(self, scored: TokenLogprob) -> ChatTokenLogprob:
        top = [self._token(token, logprob) for token, logprob in scored.top]
        return {**self._token(scored.token_id, scored.logprob), "top_logprobs": top}

    def _token(self, token: int, logprob: float) -> TopLogprob:
        return {
            "token": self._tokenizer.token_label(token),
            "logprob": reportable(logprob),
            "bytes": list(self._tokenizer.token_bytes(token)),
        }


def _message(content: str) -> AssistantMessage:
    return {"role": "assistant", "content": content, "refusal": None}
