"""The types that a tool's schema gives its arguments, for forms that do not write JSON."""

import ast
import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

Node = Mapping[str, Any]
ANY: Node = {}

_UNIONS = ("anyOf", "oneOf", "allOf")
_CONSTRAINTS = {
    *("type", "enum", "const", "$ref", "$dynamicRef", *_UNIONS, "not", "if", "then", "else"),
    *("pattern", "format", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("minItems", "maxItems", "uniqueItems"),
    *("properties", "required", "additionalProperties", "unevaluatedProperties"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
}
_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_PYTHON_NUMBER = re.compile(r"[\d_]+\.?")
_NUMBERS = {"integer", "number"}
_WORDS = {"true": "true", "false": "false", "null": "null", "none": "null"}


class Schema:
    """A value's place in a tool's schema. That may be invalid, so any keyword may hold anything."""

    def __init__(self, root: Node, *nodes: Any) -> None:
        self.root = root
        self._nodes = [ANY if node is True else node for node in nodes]

    @cached_property
    def parts(self) -> list[Node]:
        """The schema itself, and all that it reaches by `$ref` or as a union."""
        found: dict[int, Node] = {}
        pending = list(self._nodes)
        while pending:
            if isinstance(node := pending.pop(), Mapping) and id(node) not in found:
                found[id(node)] = node
                pending += [self._target(node.get("$ref"))]
                pending += [each for key in _UNIONS for each in listed(node.get(key))]
        return list(found.values())

    @cached_property
    def types(self) -> set[str]:
        """Empty if it names none."""
        return {kind for part in self.parts for kind in types_of(part)}

    @cached_property
    def branches(self) -> list[Node] | None:
        """Schemas of which a value must fit any one. None if it is not such a plain union."""
        branches = []
        for part in self.parts:
            keywords = constraints(part)
            if keywords in ({"$ref"}, {"anyOf"}):
                inner = part["anyOf"] if "anyOf" in part else [self._target(part["$ref"])]
                if not all(isinstance(each, Mapping) for each in listed(inner)):
                    return None
            elif keywords & {"$ref", *_UNIONS}:
                return None
            else:
                branches.append(part)
        return branches or None

    @cached_property
    def needs_quotes(self) -> bool:
        """Whether XML's bare text could not be held to it, so that a grammar asks for JSON."""
        if self.branches is None:
            return True
        if not any(map(constraints, self.branches)):
            return False
        if not all(map(types_of, self.branches)):
            return True
        is_simple = all(constraints(each) - {"type"} < {"enum", "const"} for each in self.branches)
        return "string" in self.types and not (is_simple and self.types <= {"string", "null"})

    def member(self, name: str) -> "Schema":
        return Schema(self.root, *(member_of(part, name) for part in self.parts))

    def item(self, index: int) -> "Schema":
        def of(part: Node) -> Any:
            first = listed(part.get("prefixItems"))
            return first[index] if index < len(first) else part.get("items")

        return Schema(self.root, *map(of, self.parts))

    def to_json(self, text: str) -> str:
        """What an unquoted text means here. It stays a string unless it spells another type."""
        written = None if self.types == {"string"} else literal_to_json(text)
        if written is not None:
            value = json.loads(written)
            kind = _TYPES[type(value)]
            if kind == "number" and value.is_integer() and self.types & _NUMBERS == {"integer"}:
                return str(int(value))
            fits = kind in self.types or (kind == "integer" and "number" in self.types)
            if kind != "string" and (fits or "string" not in self.types):
                return written
        return json.dumps(text, ensure_ascii=False)

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or reference.split("/")[0] != "#":
            return None
        node: Any = self.root
        for step in reference.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node.get(key) if isinstance(node, Mapping) else None
        return node


def constraints(node: Node) -> set[str]:
    return node.keys() & _CONSTRAINTS


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def choices_of(node: Node) -> list[Any]:
    return [node["const"]] if "const" in node else listed(node.get("enum"))


def types_of(node: Node) -> list[str]:
    stated = node.get("type")
    names = [each for each in listed(stated) or [stated] if isinstance(each, str)]
    return names or [_TYPES.get(type(each), "object") for each in choices_of(node)]


def member_of(node: Node, name: str) -> Any:
    properties = node.get("properties")
    if isinstance(properties, Mapping) and name in properties:
        return properties[name]
    return node.get("additionalProperties", ANY)


def literal_to_json(text: str) -> str | None:
    """Of a value in JSON or in Python's spelling. None if it is neither."""
    text = _WORDS.get(text.strip().lower(), text.strip())
    try:
        json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return _python_to_json(text)
    return text


def _python_to_json(text: str) -> str | None:
    if not text.startswith(("[", "{", "+", "-", ".")) and not _PYTHON_NUMBER.fullmatch(text):
        return None
    try:
        written = json.dumps(ast.literal_eval(text), ensure_ascii=False, allow_nan=False)
        written.encode()  # An escape may be half a character.
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    return written


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
