"""/v1/chat/completions"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import InvalidRequestError, TextModel
from npu_server.schemas.common import (
    Body,
    Envelope,
    FinishReason,
    GenerationBody,
    Usage,
    expecting,
)

MAX_MESSAGES = 10_000


class ContentPart(Body):
    type: str
    text: str | None = None
    refusal: str | None = None

    def as_text(self) -> str:
        if self.type not in ("text", "refusal"):
            message = f"Content of type {self.type[:100]!r} is not supported; send text."
            raise InvalidRequestError(message, "messages")
        text = self.text if self.type == "text" else self.refusal
        if text is None:
            raise InvalidRequestError(f"A {self.type} part has no {self.type!r}.", "messages")
        return text


class Message(Body):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "audio": (),
        "function_call": (),
        "tool_calls": ([],),
    }

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        str | Annotated[list[ContentPart], Field(fail_fast=True)] | None,
        expecting('a string, or a list of parts such as {"type": "text", "text": "..."}'),
    ] = None
    name: str | None = None

    def for_template(self) -> dict[str, Any]:
        content = self.content
        if content is None and self.role != "assistant":
            raise InvalidRequestError(f"A {self.role} message has no content.", "messages")
        if isinstance(content, list):
            content = "\n".join(part.as_text() for part in content)
        named = {"name": self.name} if self.name else {}
        return {"role": self.role, "content": content or "", **named}


Messages = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]

UNSUPPORTED_IN_TEMPLATES: Mapping[str, tuple[object, ...]] = {
    "chat_template": (),
    "chat_template_kwargs": ({},),
    "documents": ([],),
    "tools": ([],),
}


class TemplateFields(Body):
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None

    def encode(self, model: TextModel, messages: list[Message]) -> list[int]:
        options = self.model_dump(include=set(TemplateFields.model_fields), exclude_none=True)
        return model.encode_chat([message.for_template() for message in messages], **options)


class ChatBody(GenerationBody, TemplateFields):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **GenerationBody.unsupported,
        **UNSUPPORTED_IN_TEMPLATES,
        "add_special_tokens": (False,),
        "audio": (),
        "echo": (False,),
        "function_call": ("none", "auto"),
        "functions": ([],),
        "modalities": (["text"],),
        "moderation": (),
        "reasoning_effort": (),
        "tool_choice": ("none", "auto"),
        "verbosity": ("medium",),
        "web_search_options": (),
    }

    messages: Messages
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)


class TopLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class ChatTokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChatLogprobs(TypedDict):
    content: list[ChatTokenLogprob]
    refusal: None


class ChoiceFields(TypedDict):
    index: int
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None
    token_ids: NotRequired[list[int]]


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str
    refusal: None


class ChatChoice(ChoiceFields):
    message: AssistantMessage


class ChatReply(Envelope):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: Usage


class TextDelta(TypedDict):
    content: str


class ChatChunkChoice(ChoiceFields):
    delta: AssistantMessage | TextDelta


class ChatChunk(Envelope):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]
    usage: Usage | None
