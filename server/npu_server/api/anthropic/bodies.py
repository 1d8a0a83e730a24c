"""The bodies of /v1/messages, and how they are said as a chat's."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from npu_engine import InvalidRequestError
from npu_server.api.openai.schemas.chat import MAX_MESSAGES, ChatBody, ContentPart, Message
from npu_server.api.openai.schemas.common import Body, JsonObject, Strings
from npu_server.api.openai.schemas.formats import NamedSchema
from npu_server.api.openai.schemas.queued import Count, QueuedBody, count_of
from npu_server.api.openai.schemas.tools import (
    MAX_LISTED_TOOLS,
    CalledFunction,
    Function,
    FunctionTool,
    HostedTool,
    PastCall,
)
from npu_server.settings import Limits

# From a chat's name for a field to this route's.
FIELD_NAMES = {
    "prompt": "messages",
    "stop": "stop_sequences",
    "structured_outputs": "output_config",
}

# Claude Code opens with this block. It differs in each request, so no prefix would ever be cached.
_BILLING = "x-anthropic-billing-header:"
_EFFORT_BELOW = {"low": 4096, "medium": 16384}  # By the budget for thinking, in tokens.


class TextBlock(Body):
    type: Literal["text"]
    text: str

    def as_part(self) -> ContentPart:
        return ContentPart(type="text", text=self.text)


class Source(Body):
    type: Literal["base64", "url", "text"]
    data: str | None = None
    url: str | None = None


class ImageBlock(Body):
    type: Literal["image"]
    source: Source

    def as_part(self) -> ContentPart:
        source = self.source
        url = source.url if source.type == "url" else f"data:;base64,{source.data or ''}"
        return ContentPart(type="image_url", image_url=url)


class DocumentBlock(Body):
    type: Literal["document"]
    source: Source
    title: str | None = None
    context: str | None = None

    def as_part(self) -> ContentPart:
        if self.source.type != "text":
            raise InvalidRequestError("A document must be plain text, and not a PDF.", "messages")
        texts = (self.title, self.context, self.source.data)
        return ContentPart(type="text", text="\n".join(filter(None, texts)))


class ToolReferenceBlock(Body):
    type: Literal["tool_reference"]
    tool_name: str

    def as_part(self) -> ContentPart:
        return ContentPart(type="text", text=self.tool_name)


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Part = TextBlock | ImageBlock | DocumentBlock | ToolReferenceBlock
Parts = Annotated[list[Annotated[Part, Field(discriminator="type")]], Field(fail_fast=True)]


class ToolUseBlock(Body):
    type: Literal["tool_use"]
    id: str
    name: str
    input: JsonObject

    def as_call(self) -> PastCall:
        return PastCall(id=self.id, function=CalledFunction(name=self.name, arguments=self.input))


class ToolResultBlock(Body):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[Parts | None, BeforeValidator(_as_blocks, Parts | str | None)] = None
    is_error: bool | None = None

    def as_message(self) -> Message:
        opening = [ContentPart(type="text", text="The tool failed:")] if self.is_error else []
        parts = [*opening, *(each.as_part() for each in self.content or ())]
        return Message(role="tool", tool_call_id=self.tool_use_id, content=parts)


class ThinkingBlock(Body):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str | None = None


Block = Annotated[
    Part | ToolUseBlock | ToolResultBlock | ThinkingBlock, Field(discriminator="type")
]
Blocks = Annotated[list[Block], Field(fail_fast=True)]
TextBlocks = Annotated[list[TextBlock], Field(fail_fast=True)]


class Turn(Body):
    role: Literal["user", "assistant", "system"]
    content: Annotated[Blocks, BeforeValidator(_as_blocks, Blocks | str)]

    @property
    def has_images(self) -> bool:
        inner = (p for b in self.content if isinstance(b, ToolResultBlock) for p in b.content or ())
        return any(isinstance(each, ImageBlock) for each in (*self.content, *inner))

    def as_messages(self) -> Iterator[Message]:
        """Each result is a message of its own, and comes before the rest."""
        results = [each.as_message() for each in self.content if isinstance(each, ToolResultBlock)]
        parts = [each.as_part() for each in self.content if isinstance(each, Part)]
        calls = [each.as_call() for each in self.content if isinstance(each, ToolUseBlock)]
        thoughts = (each.thinking or "" for each in self.content if isinstance(each, ThinkingBlock))
        yield from results
        if parts or calls or not results:
            yield Message.translated(
                role=self.role, content=parts, tool_calls=calls, reasoning_content="".join(thoughts)
            )


class AnthropicTool(Body):
    type: str | None = Field(None, pattern=r"^[A-Za-z0-9_.-]{1,64}$")
    name: str | None = None
    description: str | None = None
    input_schema: JsonObject | None = None
    strict: bool | None = None

    def for_chat(self) -> FunctionTool | HostedTool:
        """Only Anthropic's models know the schemas of its own types of tool."""
        if self.type is not None and self.type != "custom":
            return HostedTool(type=self.type)
        fields = {
            "description": self.description,
            "parameters": self.input_schema,
            "strict": self.strict,
        }
        return FunctionTool(function=Function.translated(name=self.name or "", **fields))


class ToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def for_chat(self, tools: Iterable[AnthropicTool]) -> str | FunctionTool | HostedTool:
        if self.type != "tool":
            return "required" if self.type == "any" else self.type
        if named := next((tool for tool in tools if tool.name == self.name), None):
            return named.for_chat()
        raise InvalidRequestError(
            f"tool_choice names {self.name!r:.150}, which is not in tools.", "tool_choice"
        )


class Thinking(Body):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(None, description="A hint, which picks a reasoning effort.")
    display: Literal["summarized", "omitted"] | None = None


class OutputFormat(NamedSchema):
    type: Literal["json_schema"]


class OutputConfig(Body):
    effort: str | None = Field(None, max_length=32)
    format: OutputFormat | None = None


class CountTokensBody(QueuedBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "container": (),
        "mcp_servers": ([],),
    }

    messages: Annotated[list[Turn], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    system: Annotated[TextBlocks | None, BeforeValidator(_as_blocks, TextBlocks | str | None)] = (
        None
    )
    tools: (
        Annotated[list[AnthropicTool], Field(fail_fast=True, max_length=MAX_LISTED_TOOLS)] | None
    ) = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = Field(
        None, description="The older `output_config.format`."
    )

    @property
    def has_files(self) -> bool:
        return any(turn.has_images for turn in self.messages)

    @property
    def wanted_format(self) -> OutputFormat | None:
        return (self.output_config and self.output_config.format) or self.output_format

    def as_chat(self, **sampling: Any) -> ChatBody:
        texts = [each.text for each in self.system or () if not each.text.startswith(_BILLING)]
        messages = [Message(role="system", content="\n\n".join(texts))] if any(texts) else []
        messages += [message for turn in self.messages for message in turn.as_messages()]
        last, choice, form = messages[-1], self.tool_choice, self.wanted_format
        is_prefill = last.role == "assistant" and not last.tool_calls
        if is_prefill and not any(
            part.text for part in last.content or () if isinstance(part, ContentPart)
        ):
            messages, is_prefill = messages[:-1], False
        return ChatBody.translated(
            model=self.model,
            messages=messages,
            continue_final_message=is_prefill or None,
            tools=[tool.for_chat() for tool in self.tools or ()],
            tool_choice=choice and choice.for_chat(self.tools or ()),
            parallel_tool_calls=not (choice and choice.disable_parallel_tool_use),
            reasoning_effort=self._effort(),
            response_format=form and {"type": form.type, "json_schema": form},
            **sampling,
        )

    def _effort(self) -> str:
        stated = self.output_config.effort if self.output_config else None
        if self.thinking is None:
            return stated or "none"
        if self.thinking.type == "disabled":
            return "none"
        budget = self.thinking.budget_tokens or _EFFORT_BELOW["low"]
        return stated or next(
            (name for name, most in _EFFORT_BELOW.items() if budget < most), "high"
        )


class MessagesBody(CountTokensBody):
    max_tokens: int = Field(ge=0, description="It is cut to what fits the context.")
    stop_sequences: Strings | None = None
    stream: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    cache_salt: Annotated[str, Field(max_length=256)] | None = None

    @property
    def may_need_grammar(self) -> bool:
        return bool(self.tools or self.wanted_format)

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "stop_sequences", count_of(self.stop_sequences), limits.max_stop_strings

    def as_chat(self, **sampling: Any) -> ChatBody:
        alike = {"max_tokens", "stream", "temperature", "top_k", "top_p", "seed", "cache_salt"}
        return super().as_chat(
            stop=self.stop_sequences, **self.model_dump(include=alike), **sampling
        )
