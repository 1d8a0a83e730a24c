"""The Responses API's tools, and how they are said as a chat's."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, Tag

from npu_server.api.openai.schemas.common import Body, JsonObject, expecting
from npu_server.api.openai.schemas.tools import (
    MAX_LISTED_TOOLS,
    Custom,
    CustomTool,
    Function,
    FunctionTool,
    HostedTool,
    Mode,
    by_type,
)


def full_name(name: str, namespace: str | None) -> str:
    """As the model knows it. Some forms of call have no room for a dot."""
    return f"{namespace}__{name}" if namespace else name


class FlatFunction(Function):
    type: Literal["function"]
    namespace: str | None = None  # Where `tool_choice` names it.


class FlatCustom(Custom):
    type: Literal["custom"]
    namespace: str | None = None


class FlatHosted(HostedTool):
    model_config = ConfigDict(extra="allow")  # A response repeats it.


class Namespace(Body):
    type: Literal["namespace"]
    name: str
    description: str | None = None
    tools: Annotated[
        list[Annotated[FlatFunction | FlatCustom, Field(discriminator="type")]],
        Field(fail_fast=True, max_length=MAX_LISTED_TOOLS),
    ]

    def members(self) -> Iterator[FlatFunction | FlatCustom]:
        """The first also carries the description of them all."""
        for index, tool in enumerate(self.tools):
            texts = (None if index else self.description, tool.description)
            description = "\n".join(filter(None, texts))
            yield tool.model_copy(update={"namespace": self.name, "description": description})


FlatTool = Annotated[
    Annotated[FlatFunction, Tag("function")]
    | Annotated[FlatCustom, Tag("custom")]
    | Annotated[Namespace, Tag("namespace")]
    | Annotated[FlatHosted, Tag("hosted")],
    by_type("function", "custom", "namespace", default="function"),
]
FlatTools = Annotated[list[FlatTool], Field(fail_fast=True, max_length=MAX_LISTED_TOOLS)]


class AllowedFlatTools(Body):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: FlatTools


FlatChoice = Annotated[
    Mode | AllowedFlatTools | FlatTool | None,
    Field(union_mode="left_to_right"),
    expecting('none, auto, required, or {"type": "function", "name": "..."}'),
]


def nested_tools(tools: Iterable[FlatTool]) -> list[FunctionTool | CustomTool | HostedTool]:
    return [_nested(each) for each in _flattened(tools)]


def nested_choice(choice: FlatChoice) -> Any:
    match choice:
        case None | str():
            return choice
        case AllowedFlatTools():
            allowed = {"mode": choice.mode, "tools": nested_tools(choice.tools)}
        case Namespace():
            allowed = {"mode": "required", "tools": nested_tools([choice])}
        case _:
            return _nested(choice)
    return {"type": "allowed_tools", "allowed_tools": allowed}


def client_names(tools: Iterable[FlatTool]) -> dict[str, JsonObject]:
    """Of each tool in a namespace, by its full name."""
    return {
        full_name(each.name, each.namespace): {"name": each.name, "namespace": each.namespace}
        for each in _flattened(tools)
        if not isinstance(each, HostedTool) and each.namespace
    }


def _flattened(tools: Iterable[FlatTool]) -> Iterator[FlatFunction | FlatCustom | FlatHosted]:
    for tool in tools:
        yield from tool.members() if isinstance(tool, Namespace) else [tool]


def _nested(tool: FlatFunction | FlatCustom | FlatHosted) -> FunctionTool | CustomTool | HostedTool:
    if isinstance(tool, HostedTool):
        return tool
    named = tool.model_copy(update={"name": full_name(tool.name, tool.namespace)})
    return FunctionTool(function=named) if isinstance(named, Function) else CustomTool(custom=named)
