"""/v1/responses, and how its body is said as a chat's."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, TypeAdapter, model_validator
from typing_extensions import TypedDict

from npu_engine import InvalidRequestError
from npu_server.api.openai.schemas.chat import (
    MAX_MESSAGES,
    ChatBody,
    ContentPart,
    Message,
    has_images,
)
from npu_server.api.openai.schemas.common import Body, JsonObject, Strings, expecting
from npu_server.api.openai.schemas.formats import GrammarFields, NamedSchema, ResponseFormat
from npu_server.api.openai.schemas.generation import (
    GenerationBody,
    LlamaCppFields,
    SamplingBody,
    SamplingFields,
)
from npu_server.api.openai.schemas.response_tools import (
    FlatChoice,
    FlatTools,
    full_name,
    nested_choice,
    nested_tools,
)
from npu_server.api.openai.schemas.tools import CalledCustom, CalledFunction, PastCall

# From a chat's name for a field to this route's.
FIELD_NAMES = {
    **dict.fromkeys(("prompt", "messages"), "input"),
    "max_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}

Parts = Annotated[list[ContentPart], Field(fail_fast=True)]
Content = Annotated[
    str | Parts, expecting('a string, or parts such as {"type": "input_text", "text": "..."}')
]


class MessageItem(Body):
    type: Literal["message"] | None = None
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class CallItem(CalledFunction):
    type: Literal["function_call"]
    call_id: str
    namespace: str | None = None

    def as_call(self) -> PastCall:
        name = full_name(self.name, self.namespace)
        return PastCall(
            id=self.call_id, function=CalledFunction(name=name, arguments=self.arguments)
        )


class CustomCallItem(CalledCustom):
    type: Literal["custom_tool_call"]
    call_id: str
    namespace: str | None = None

    def as_call(self) -> PastCall:
        name = full_name(self.name, self.namespace)
        return PastCall(id=self.call_id, custom=CalledCustom(name=name, input=self.input))


class ResultItem(Body):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Content


class ReasoningItem(Body):
    type: Literal["reasoning"]
    content: Parts | None = None


Item = Annotated[
    Annotated[MessageItem, Tag("message")]
    | Annotated[CallItem, Tag("function_call")]
    | Annotated[ResultItem, Tag("function_call_output")]
    | Annotated[CustomCallItem, Tag("custom_tool_call")]
    | Annotated[ResultItem, Tag("custom_tool_call_output")]
    | Annotated[ReasoningItem, Tag("reasoning")],
    Discriminator(lambda item: str(item.get("type") or "message") if type(item) is dict else None),
]
# The instructions are one more message.
Items = Annotated[list[Item], Field(min_length=1, max_length=MAX_MESSAGES - 1, fail_fast=True)]
HISTORY = TypeAdapter(list[Item])  # As it is stored.


class TextFormat(NamedSchema):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None


class TextOptions(Body):
    format: TextFormat | None = None
    verbosity: Literal["low", "medium", "high"] | None = Field(None, description="Only a hint.")


class ReasoningOptions(Body):
    effort: str | None = Field(None, max_length=32)


class ResponsesBody(SamplingBody, GrammarFields):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **GenerationBody.unsupported,
        "background": (False,),
        "context_management": ([],),
        "max_tokens": (),
        "max_tool_calls": (),
        "moderation": (),
        "reasoning_effort": (),
        "response_format": (),
        "top_logprobs": (0,),
    }

    model: str | None = Field(None, description="By default, the first model served.")
    input: Items = Field(description="A string stands for one message from the user.")
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=0)
    stream: bool | None = None
    text: TextOptions | None = None
    tools: FlatTools | None = None
    tool_choice: FlatChoice = None
    parallel_tool_calls: bool | None = None
    reasoning: ReasoningOptions | None = None
    chat_template_kwargs: JsonObject | None = None
    previous_response_id: str | None = Field(None, max_length=128)
    store: bool | None = Field(
        None, description="Keep it for `previous_response_id`; by default, yes."
    )
    truncation: Literal["auto", "disabled"] | None = None
    include: Strings | None = None
    metadata: Annotated[dict[str, str], Field(max_length=64, fail_fast=True)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        for name in ("conversation", "prompt"):
            if fields.get(name) is not None:
                raise InvalidRequestError(
                    f"{name} is not supported; use previous_response_id, or send the earlier "
                    "items again in input.",
                    name,
                )
        if isinstance(given := fields.get("input"), str):
            return fields | {"input": [{"role": "user", "content": given}]}
        return fields

    @model_validator(mode="after")
    def _refuse_logprobs(self) -> Self:
        if "message.output_text.logprobs" in (self.include or ()):
            raise InvalidRequestError("Logprobs are given by /v1/chat/completions.", "include")
        return self

    @property
    def has_files(self) -> bool:
        return any(
            has_images(getattr(item, name, None))
            for item in self.input
            for name in ("content", "output")
        )

    @property
    def may_need_grammar(self) -> bool:
        return bool(
            self.tools
            or self.text
            or self.structured_outputs
            or self.grammar
            or self.json_schema is not None
        )

    def as_chat(self) -> ChatBody:
        alike = (
            *SamplingFields.model_fields,
            *LlamaCppFields.model_fields,
            *GrammarFields.model_fields,
            *("model", "stream", "parallel_tool_calls", "chat_template_kwargs"),
        )
        form = self.text and self.text.format
        return ChatBody.translated(
            **{name: getattr(self, name) for name in alike},
            messages=self._messages(),
            max_tokens=self.max_output_tokens,
            response_format=form and ResponseFormat(type=form.type, json_schema=form),
            tools=nested_tools(self.tools or ()),
            tool_choice=nested_choice(self.tool_choice),
            reasoning_effort=self.reasoning and self.reasoning.effort,
        )

    def _messages(self) -> list[Message]:
        """An assistant's turn comes as several items: its thinking, its text and each call."""
        messages = [Message(role="system", content=self.instructions)] if self.instructions else []

        def turn() -> Message:
            if not messages or messages[-1].role != "assistant":
                messages.append(Message(role="assistant"))
            return messages[-1]

        for item in self.input:
            match item:
                case ResultItem(call_id=id_, output=output):
                    messages.append(Message(role="tool", tool_call_id=id_, content=output))
                case CallItem() | CustomCallItem():
                    calls = turn().tool_calls = turn().tool_calls or []
                    calls.append(item.as_call())
                case ReasoningItem():
                    turn().reasoning_content = "".join(
                        each.as_text() for each in item.content or ()
                    )
                case MessageItem(role="assistant") if turn().content is None:
                    turn().content = item.content
                case MessageItem():
                    messages.append(Message(role=item.role, content=item.content))
        return _with_one_instruction(messages)


def _with_one_instruction(messages: list[Message]) -> list[Message]:
    """`instructions` and the leading instructions of `input` make one system prompt."""
    leading = list(takewhile(lambda each: each.role in ("system", "developer"), messages))
    if len(leading) < 2:
        return messages
    text = "\n\n".join(each.for_template()["content"] for each in leading)
    return [Message(role=leading[0].role, content=text), *messages[len(leading) :]]


Status = Literal["in_progress", "completed", "incomplete", "failed"]


class ResponseUsage(TypedDict):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class Settings(TypedDict):
    """What a response repeats of its request."""

    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    previous_response_id: str | None
    temperature: float
    text: JsonObject
    tool_choice: str | JsonObject
    tools: list[JsonObject]
    top_p: float
    truncation: str


class ResponseReply(Settings):
    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Status
    store: bool
    error: JsonObject | None
    incomplete_details: JsonObject | None
    output: list[JsonObject]
    usage: ResponseUsage | None
