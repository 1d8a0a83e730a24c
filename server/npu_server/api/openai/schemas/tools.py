"""A chat's tools, and the calls in its history."""

from typing import Annotated, Literal

from pydantic import Field

from npu_engine import Tool, ToolUse
from npu_server.api.openai.schemas.common import Body, JsonObject, expecting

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


Tools = Annotated[list[FunctionTool], Field(fail_fast=True)]


class Allowed(Body):
    mode: Literal["auto", "required"]
    tools: Tools


class AllowedTools(Body):
    type: Literal["allowed_tools"]
    allowed_tools: Allowed


class ToolFields(Body):
    tools: Tools | None = None
    tool_choice: Annotated[
        Mode | FunctionTool | AllowedTools | None,
        expecting('none, auto, required, or {"type": "function", "function": {"name": "..."}}'),
    ] = None
    parallel_tool_calls: bool | None = None

    def tool_use(self) -> ToolUse:
        tools, choice = [tool.for_engine() for tool in self.tools or ()], self.tool_choice
        parallel = self.parallel_tool_calls is not False
        match choice:
            case FunctionTool():
                return ToolUse(tools, required=True, only=[choice.function.name], parallel=False)
            case AllowedTools(allowed_tools=allowed):
                names = [tool.function.name for tool in allowed.tools]
                return ToolUse(tools, allowed.mode == "required", names, parallel)
        return ToolUse([] if choice == "none" else tools, choice == "required", None, parallel)


class CalledFunction(Body):
    name: str
    arguments: Annotated[str | JsonObject | None, expecting("a string of JSON")] = None


class PastCall(Body):
    id: str
    type: Literal["function"] | None = None
    function: CalledFunction

    def for_template(self) -> JsonObject:
        function = {"name": self.function.name, "arguments": self.function.arguments or ""}
        return {"id": self.id, "type": "function", "function": function}
