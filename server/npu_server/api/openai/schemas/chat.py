"""/v1/chat/completions"""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from npu_engine import Conversation, InvalidRequestError, TextModel
from npu_server.api.media import Media
from npu_server.api.openai.schemas.common import (
    Body,
    Envelope,
    FinishReason,
    JsonObject,
    Usage,
    expecting,
)
from npu_server.api.openai.schemas.generation import GenerationBody
from npu_server.api.openai.schemas.tools import PastCall, ToolFields
from npu_server.api.openai.truncation import History, fitting
from npu_server.settings import Limits

MAX_MESSAGES = 10_000


Detail = Literal["auto", "low", "high", "original"]


class ImageUrl(Body):
    url: str
    detail: Detail | None = None


class ContentPart(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None
    detail: Detail | None = None  # Where /v1/responses puts it.

    @property
    def is_image(self) -> bool:
        return self.type in ("image_url", "input_image")

    def as_image(self, media: Media) -> dict[str, Any]:
        if (given := self.image_url) is None:
            raise InvalidRequestError("An image part has no image_url.", "messages")
        image = ImageUrl(url=given, detail=self.detail) if isinstance(given, str) else given
        return {"type": "image", "image": media.image(image.url), "detail": image.detail}

    def as_text(self) -> str:
        if self.type not in ("text", "refusal", "input_text", "output_text", "reasoning_text"):
            message = f"Content of type {self.type[:100]!r} is not supported here."
            raise InvalidRequestError(message, "messages")
        text = self.refusal if self.type == "refusal" else self.text
        if text is None:
            raise InvalidRequestError(f"A {self.type} part has no text.", "messages")
        return text


def has_images(content: object) -> bool:
    return isinstance(content, list) and any(part.is_image for part in content)


class Message(Body):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "audio": (),
        "function_call": (),
    }

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        str | Annotated[list[ContentPart], Field(fail_fast=True)] | None,
        expecting('a string, or a list of parts such as {"type": "text", "text": "..."}'),
    ] = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = Field(None, description="Another name for `reasoning_content`.")
    tool_calls: Annotated[list[PastCall], Field(fail_fast=True, max_length=1024)] | None = None
    tool_call_id: str | None = None

    @property
    def image_count(self) -> int:
        return sum(part.is_image for part in self.content) if isinstance(self.content, list) else 0

    def for_template(self, media: Media | None = None) -> dict[str, Any]:
        content: Any = self.content
        if content is None and self.role != "assistant":
            raise InvalidRequestError(f"A {self.role} message has no content.", "messages")
        if media and self.image_count:
            content = list(_parts(content, media))
        elif isinstance(content, list):
            content = "\n".join(part.as_text() for part in content)
        if self.tool_calls and self.role != "assistant":
            raise InvalidRequestError(f"A {self.role} message cannot hold tool_calls.", "messages")
        optional: dict[str, Any] = {
            "name": self.name,
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_calls": [call.for_template() for call in self.tool_calls or ()],
        }
        fields = {name: value for name, value in optional.items() if value}
        if self.role == "tool":
            fields["tool_call_id"] = self.tool_call_id
        return {"role": self.role, "content": content or "", **fields}


def _parts(content: list[ContentPart], media: Media) -> Iterator[dict[str, Any]]:
    for is_image, run in groupby(content, lambda part: part.is_image):
        if is_image:
            yield from (part.as_image(media) for part in run)
        else:
            yield {"type": "text", "text": "\n".join(part.as_text() for part in run)}


Messages = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]

UNSUPPORTED_IN_TEMPLATES: Mapping[str, tuple[object, ...]] = {
    "chat_template": (),
    "documents": ([],),
}

# The parameters of transformers' `apply_chat_template`, which are not a template's variables.
_RESERVED = {
    *("add_generation_prompt", "chat_template", "continue_final_message", "conversation"),
    *("conversations", "documents", "max_length", "messages", "padding", "return_dict"),
    *("return_assistant_tokens_mask", "return_tensors", "sanitize_control_tokens", "self"),
    *("tokenize", "tokenizer_kwargs", "tools", "truncation"),
}


class TemplateFields(ToolFields):
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: JsonObject | None = None
    reasoning_effort: str | None = Field(None, max_length=32)

    def conversation(
        self, model: TextModel, messages: list[Message], limits: Limits, room: int | None = None
    ) -> Conversation:
        """With `room`, its oldest turns are dropped until it has no more tokens than that."""
        variables = self.chat_template_kwargs or {}
        if reserved := _RESERVED & variables.keys():
            message = f"chat_template_kwargs cannot set {min(reserved)}."
            raise InvalidRequestError(message, "chat_template_kwargs")
        own = {"add_generation_prompt", "continue_final_message", "reasoning_effort"}
        options = self.model_dump(include=own, exclude_none=True) | variables
        media, images = Media(limits, "messages"), sum(each.image_count for each in messages)
        if images and "see" not in model.abilities:
            raise InvalidRequestError(f"{model.name} takes no images.", "messages")
        with media.reading(images):
            history = [message.for_template(media) for message in messages]
            tools = self.tool_use()

            def render(kept: History) -> Conversation:
                return model.conversation(kept, tools, **options)

            return render(history) if room is None else fitting(history, render, room)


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
        "web_search_options": (),
    }

    messages: Messages
    max_completion_tokens: int | None = Field(None, ge=0)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)

    @property
    def has_files(self) -> bool:
        return any(has_images(each.content) for each in self.messages)

    @property
    def may_need_grammar(self) -> bool:
        return bool(self.tools) or super().may_need_grammar

    @property
    def unenforced(self) -> set[str]:
        return {"lark" for each in self.custom_tools.values() if each.grammar.syntax == "lark"}

    @property
    def omitted_tools(self) -> set[str]:
        return {tool.type for tool in self.hosted_tools}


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
    finish_reason: FinishReason | Literal["tool_calls"] | None
    token_ids: NotRequired[list[int]]


class FunctionCall(TypedDict):
    name: NotRequired[str]
    arguments: str


class Call(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class CustomInput(TypedDict):
    name: str
    input: str


class CustomCall(TypedDict):
    id: str
    type: Literal["custom"]
    custom: CustomInput


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: NotRequired[str]
    reasoning: NotRequired[str]
    tool_calls: NotRequired[list[Call | CustomCall]]


class ChatChoice(ChoiceFields):
    message: AssistantMessage


class ChatReply(Envelope):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: Usage


class CallDelta(TypedDict):
    index: int
    id: NotRequired[str]
    type: NotRequired[Literal["function", "custom"]]
    function: NotRequired[FunctionCall]
    custom: NotRequired[CustomInput]


class Delta(TypedDict, total=False):
    content: str
    reasoning_content: str
    reasoning: str
    tool_calls: list[CallDelta]


class ChatChunkChoice(ChoiceFields):
    delta: AssistantMessage | Delta


class ChatChunk(Envelope):
    object: Literal["chat.completion.chunk"]
    choices: list[ChatChunkChoice]
    usage: Usage | None
