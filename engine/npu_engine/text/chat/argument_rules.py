"""A grammar's rules for a tool's arguments, in a form that does not write them as JSON.

Strings and punctuation are written as the model is used to. A value that needs more, such as a
bounded number or a string with a pattern, is written as JSON, which each form's reader also takes.
"""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

from npu_engine.errors import InvalidRequestError
from npu_engine.text.chat.arguments import BARE_KEY, XML_KEY
from npu_engine.text.chat.forms import GEMMA_QUOTE, PARAMETER, PARAMETER_END, CallForm, json_text
from npu_engine.text.chat.rules import Rules
from npu_engine.text.chat.value_types import (
    ANY,
    Node,
    Schema,
    choices_of,
    constraints,
    listed,
    member_of,
    types_of,
)
from npu_engine.text.grammars.schemas import to_json

_OBJECT = {"type", "properties", "required", "additionalProperties"}
_STRING = {"type": "string"}
_DEFINITIONS = ("$defs", "definitions")
_OTHER_REFERENCE = re.compile(r'"\$ref":"(?!#/(\$defs|definitions)/)')
_ANY_KEY = r"/[A-Za-z_][A-Za-z0-9_.-]{0,63}/"
# Templates print these as Python does, so models have learned both spellings.
_PYTHON_SPELLINGS = {
    "boolean": ['"True"', '"False"'],
    "null": ['"None"'],
    "string": [r"""/'([^'\\]|\\[\\'"nrt])*'/"""],
}


class ArgumentRules:
    def __init__(self, rules: Rules, form: CallForm, tool: str, schema: Node) -> None:
        self._rules, self._syntax, self._tool, self._root = rules, form.syntax, tool, schema
        self._comma = {"xml": "", "python": '", "', "gemma": '","'}[form.syntax]
        self._key = XML_KEY if form.syntax == "xml" else BARE_KEY
        self._names: dict[int, str] = {}  # Of each branch's rule, so that a schema may recur.

    def arguments(self) -> str:
        self._rules.json(self._root)  # Unused, but a fault in it is then reported with its path.
        if other := constraints(self._root) - _OBJECT:
            self._refuse(f"has {min(other)} at its top level")
        if _OTHER_REFERENCE.search(to_json(self._root, "tools")):
            self._refuse("has a $ref that points outside $defs")
        if (name := self._unwritable_key(self._root)) is not None:
            self._refuse(f"has a parameter called {name!r:.100}")
        try:
            return self._members(self._root, in_dict=False)
        except RecursionError:
            self._refuse("has too long a chain of $ref")

    def _refuse(self, cause: str) -> NoReturn:
        message = (
            f"The schema of {self._tool} {cause}, which cannot be enforced in this model's form "
            "of call. Change it, or use tool_choice auto without strict."
        )
        raise InvalidRequestError(message, "tools")

    def _keys(self, node: Node) -> list[str]:
        """In the order that the template shows them."""
        properties = node.get("properties")
        names = [*(properties if isinstance(properties, Mapping) else ()), *_required(node)]
        keys = [
            n
            for n in dict.fromkeys(names)
            if member_of(node, n) is not False or n in _required(node)
        ]
        return sorted(keys, key=str.lower) if self._syntax == "gemma" else keys

    def _unwritable_key(self, node: Node) -> str | None:
        odd = (k for k in self._keys(node) if k != k.strip() or not self._key.fullmatch(k))
        return next(odd, None)

    def _members(self, node: Node, in_dict: bool) -> str:
        """Only the keys that it lists, or any if it lists none. A Python dict's are quoted."""
        add, keys, required = self._rules.add, self._keys(node), _required(node)
        if not keys:
            if (others := node.get("additionalProperties", ANY)) is False:
                return '""'
            member = self._member(self._label(None, in_dict), others)
            return f"({member} ({self._comma} {member})*)?"
        # From the last key back: what may come with no member before it, and after one.
        first = later = '""'
        for key in reversed(keys):
            member = self._member(self._label(key, in_dict), member_of(node, key))
            if key in required:
                first, later = f"{member} {later}", add(f"{self._comma} {member} {later}")
            else:
                first = add(f"{member} {later} | {first}")
                later = add(f"({self._comma} {member})? {later}")
        return first

    def _label(self, key: str | None, in_dict: bool) -> str:
        """What comes before a value. None stands for any key."""
        written = _ANY_KEY if key is None else json_text(key)
        if self._syntax == "xml":
            return rf'{self._rules.literal(PARAMETER)} {written} ">\n"'
        if in_dict:
            quoted = self._value(_STRING) if key is None else f"({self._choice(key)})"
            return f'{quoted} ": "'
        return f'{written} "{"=" if self._syntax == "python" else ":"}"'

    def _member(self, label: str, node: Any) -> str:
        if self._syntax != "xml":
            return self._rules.add(f"{label} {self._value(node)}")
        if Schema(self._root, node).needs_quotes:
            value = self._closed(self._json(node))
        else:
            value = self._value(node)
        return self._rules.add(rf'{label} {value} "\n"')

    def _value(self, node: Any) -> str:
        branches = Schema(self._root, node).branches
        if branches is None:
            return self._json(node)
        for branch in branches:
            if id(branch) not in self._names:
                self._names[id(branch)] = name = self._rules.new_name()
                self._rules.add(" | ".join(self._spellings(branch)), name)
        return f"({' | '.join(self._names[id(branch)] for branch in branches)})"

    def _spellings(self, node: Node) -> list[str]:
        keywords, types, choices = constraints(node), types_of(node), choices_of(node)
        if keywords - {"type"} in ({"enum"}, {"const"}) and {*types} <= {"string", "null"}:
            fitting = [each for each in choices if types_of({"const": each})[0] in types]
            if fitting:
                return [self._choice(each) for each in fitting]
        if not keywords:
            return self._anything()
        if keywords == {"type"} and types:
            return [each for kind in types for each in self._any_of_type(kind)]
        if self._syntax != "xml" and types == ["array"] and keywords == {"type", "items"}:
            return [self._array(node["items"])]
        is_object = self._syntax != "xml" and types == ["object"] and keywords <= _OBJECT
        if is_object and self._unwritable_key(node) is None:
            return [self._object(node)]
        return [self._closed(self._json(node))]

    def _anything(self) -> list[str]:
        if self._syntax == "xml":
            return self._any_of_type("string")
        kinds = ("string", "number", "boolean", "null", "array", "object")
        return [each for kind in kinds for each in self._any_of_type(kind)]

    def _any_of_type(self, kind: str) -> list[str]:
        rules = self._rules
        match self._syntax, kind:
            case "xml", "string":
                return [rules.text_until(PARAMETER_END)]
            case "gemma", "string":
                return [f"{rules.literal(GEMMA_QUOTE)} {rules.text_until(GEMMA_QUOTE)}"]
            case "gemma" | "python", "array":
                return [self._array(ANY)]
            case "gemma" | "python", "object":
                return [self._object(ANY)]
        words = _PYTHON_SPELLINGS.get(kind, [])
        return [*map(self._closed, [self._json({"type": kind}), *words])]

    def _choice(self, value: str | None) -> str:
        if value is None:
            return self._closed('("null" | "None")')
        if self._syntax == "python":
            in_single_quotes = [f"'{value}'"] if not {"'", "\\"} & set(value) else []
            return " | ".join(map(json_text, [json_text(value), *in_single_quotes]))
        if (PARAMETER_END if self._syntax == "xml" else GEMMA_QUOTE) in value:
            self._refuse("has a choice that holds the form's own markup")
        quote = self._rules.literal(GEMMA_QUOTE) if self._syntax == "gemma" else ""
        return self._closed(f"{quote} {json_text(value)} {quote}")

    def _object(self, node: Node) -> str:
        return f'"{{" {self._members(node, in_dict=self._syntax == "python")} "}}"'

    def _array(self, items: Any) -> str:
        item = self._value(items)
        return f'"[" ({item} ({self._comma} {item})*)? "]"'

    def _closed(self, value: str) -> str:
        """In XML a value includes its closing tag, since that is what ends free text."""
        end = self._rules.literal(f"\n{PARAMETER_END}") if self._syntax == "xml" else ""
        return f"{value} {end}"

    def _json(self, node: Any) -> str:
        schema = dict(node) if isinstance(node, Mapping) else {"allOf": [node]}
        if '"$ref"' in to_json(schema, "tools"):
            schema |= {key: self._root[key] for key in _DEFINITIONS if key in self._root}
        return self._rules.json(schema)


def _required(node: Node) -> list[str]:
    return [name for name in listed(node.get("required")) if isinstance(name, str)]
