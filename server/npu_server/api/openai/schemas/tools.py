"""A chat's tools, and the calls in its history."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag
from pydantic_core import from_json

from npu_engine import InvalidRequestError, Tool, ToolCall, ToolUse
from npu_server.api.openai.schemas.common import Body, JsonObject, expecting

MAX_LISTED_TOOLS = 256  # With the hosted ones. The engine takes fewer.

Mode = Literal["none", "auto", "required"]


class Function(Body):
    name: str
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None


class FunctionTool(Body):
    type: Literal["function"] = "function"
    function: Function

    def for_engine(self) -> Tool:
        each = self.function
        return Tool(each.name, each.description or "", each.parameters, bool(each.strict))


class CustomGrammar(Body):
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None


class CustomFormat(CustomGrammar):
    """Chat nests the grammar, and the Responses API does not."""

    type: Literal["text", "grammar"] | None = None
    grammar: CustomGrammar | None = None


class Custom(Body):
    """A tool that takes free text. To the model it is a function of one string."""

    name: str
    description: str | None = None
    format: CustomFormat | None = None

    @property
    def grammar(self) -> CustomGrammar:
        return (self.format and self.format.grammar) or self.format or CustomGrammar()


class CustomTool(Body):
    type: Literal["custom"] = "custom"
    custom: Custom

    def for_engine(self) -> Tool:
        description, grammar = self.custom.description or "", self.custom.grammar
        text: JsonObject = {"type": "string"}
        if grammar.definition and grammar.syntax == "regex":
            text["pattern"] = f"^({grammar.definition})$"
        elif grammar.definition:
            description += f"\nThe input must follow this Lark grammar:\n{grammar.definition}"
        parameters = {
            "properties": {"input": text},
            "required": ["input"],
            "additionalProperties": False,
        }
        return Tool(self.custom.name, description, {"type": "object", **parameters}, strict=True)


def custom_input(call: ToolCall) -> str:
    """Of a call that was cut short, as much as was written."""
    with suppress(ValueError, AttributeError):
        return str(from_json(call.arguments, allow_partial="trailing-strings").get("input", ""))
    return ""


class HostedTool(Body):
    """One that a vendor runs, such as web_search. The model is not told of it."""

    type: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")

    def refusal(self) -> InvalidRequestError:
        message = f"tool_choice demands {self.type}, a hosted tool that this server does not have."
        return InvalidRequestError(message, "tool_choice")


def by_type(*known: str, default: str) -> Discriminator:
    """For a union with a member for each `known` type, and one tagged "hosted" for the rest."""

    def tag(tool: Any) -> str:
        stated = tool.get("type") if isinstance(tool, dict) else getattr(tool, "type", None)
        return str(stated or default) if (stated or default) in known else "hosted"

    return Discriminator(tag)


AnyTool = Annotated[
    Annotated[FunctionTool, Tag("function")]
    | Annotated[CustomTool, Tag("custom")]
    | Annotated[HostedTool, Tag("hosted")],
    by_type("function", "custom", default="function"),
]
Tools = Annotated[list[AnyTool], Field(fail_fast=True, max_length=MAX_LISTED_TOOLS)]


class Allowed(Body):
    mode: Literal["auto", "required"]
    tools: Tools


class AllowedTools(Body):
    type: Literal["allowed_tools"]
    allowed_tools: Allowed


class ToolFields(Body):
    tools: Tools | None = None
    tool_choice: Annotated[
        Mode | AllowedTools | AnyTool | None,
        Field(union_mode="left_to_right"),
        expecting('none, auto, required, or {"type": "function", "function": {"name": "..."}}'),
    ] = None
    parallel_tool_calls: bool | None = None

    @property
    def custom_tools(self) -> dict[str, Custom]:
        return {t.custom.name: t.custom for t in self.tools or () if isinstance(t, CustomTool)}

    @property
    def hosted_tools(self) -> list[HostedTool]:
        return [tool for tool in self.tools or () if isinstance(tool, HostedTool)]

    def tool_use(self) -> ToolUse:
        tools, choice = _for_engine(self.tools or []), self.tool_choice
        parallel = self.parallel_tool_calls is not False
        match choice:
            case HostedTool():
                raise choice.refusal()
            case "required" if self.hosted_tools and not tools:
                raise self.hosted_tools[0].refusal()
            case FunctionTool() | CustomTool():
                return ToolUse(
                    tools, required=True, only=[choice.for_engine().name], parallel=False
                )
            case AllowedTools(allowed_tools=allowed):
                names = [tool.name for tool in _for_engine(allowed.tools)]
                return ToolUse(tools, allowed.mode == "required", names, parallel)
        return ToolUse([] if choice == "none" else tools, choice == "required", None, parallel)


def _for_engine(tools: Sequence[FunctionTool | CustomTool | HostedTool]) -> list[Tool]:
    return [tool.for_engine() for tool in tools if not isinstance(tool, HostedTool)]


class CalledFunction(Body):
    name: str
    arguments: Annotated[str | JsonObject | None, expecting("a string of JSON")] = None


class CalledCustom(Body):
    name: str
    input: str


class PastCall(Body):
    id: str
    type: Literal["function", "custom"] | None = None
    function: CalledFunction | None = None
    custom: CalledCustom | None = None

    def for_template(self) -> JsonObject:
        if self.function:
            function = {"name": self.function.name, "arguments": self.function.arguments or ""}
        elif self.custom:
            function = {"name": self.custom.name, "arguments": {"input": self.custom.input}}
        else:
            raise InvalidRequestError("A call in tool_calls has no function.", "messages")
        return {"id": self.id, "type": "function", "function": function}
