"""The functions that a model may call, and which of them it must."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.text.grammars.schemas import Enforceable, enforceable, to_json

MAX_TOOLS = 128
NAME_PATTERN = re.compile(r"[\w.-]{1,128}")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None  # A JSON schema of an object. None: it takes none.
    strict: bool = False  # Hold its arguments to that even when the model chooses to call it.

    def __post_init__(self) -> None:
        if not NAME_PATTERN.fullmatch(self.name):
            rule = "1 to 128 letters, digits, underscores, dots or dashes"
            raise InvalidRequestError(f"A tool's name is {rule}, not {self.name!r:.150}.", "tools")
        to_json(self.schema, "tools")
        if self.schema["type"] != "object":
            message = f"The parameters of {self.name} must have the type 'object'."
            raise InvalidRequestError(message, "tools")

    @property
    def schema(self) -> dict[str, Any]:
        nothing = {"properties": {}, "additionalProperties": False}
        return {"type": "object", **(self.parameters or nothing)}

    @cached_property
    def enforceable(self) -> Enforceable:
        return enforceable(self.schema, "tools", self.strict)

    def for_template(self) -> dict[str, Any]:
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class ToolUse:
    tools: Sequence[Tool] = field(default_factory=list)
    required: bool = False  # The reply must be calls, and not text.
    only: Sequence[str] | None = None  # The model is told of all the tools, but may call these.
    parallel: bool = True

    def __post_init__(self) -> None:
        names = [tool.name for tool in self.tools]
        if len(names) > MAX_TOOLS:
            raise InvalidRequestError(f"tools takes up to {MAX_TOOLS} functions.", "tools")
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InvalidRequestError(f"Two tools are called {twice}.", "tools")
        if unknown := set(self.only or ()) - set(names):
            message = f"tool_choice names {min(unknown)!r:.150}, which is not in tools."
            raise InvalidRequestError(message, "tool_choice")
        if self.required and not self.callable:
            raise InvalidRequestError("tool_choice needs a tool to call.", "tool_choice")

    @cached_property
    def enforced(self) -> set[str]:
        """The tools whose arguments a grammar holds to their schema."""
        return {tool.name for tool in self.callable if self.required or tool.strict}

    @property
    def callable(self) -> list[Tool]:
        return [tool for tool in self.tools if self.only is None or tool.name in self.only]
