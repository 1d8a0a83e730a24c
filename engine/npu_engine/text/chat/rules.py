"""Collects the rules of a Lark grammar, and the JSON schemas that they refer to."""

import json
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.text.grammars.schemas import MAX_CHARACTERS, Grammar, schema_grammar, to_json

ANYTHING = "/(?s:.*)/"

# A tool's schema may be needed once for each argument, with all its definitions each time.
_MAX_SCHEMA_CHARACTERS = 10 * MAX_CHARACTERS


class Rules:
    """Each method returns an expression for use in other rules."""

    def __init__(self, special: Mapping[str, int]) -> None:
        """Text never matches a special token, so the `special` markers are named by id."""
        self.lines: list[str] = []
        self.schemas: list[Grammar] = []
        self._special, self._numbers = special, count()
        self._lazy: dict[str, str] = {}
        self._json: dict[str, str] = {}
        self._schema_characters = 0

    def new_name(self) -> str:
        return f"rule_{next(self._numbers)}"

    def add(self, body: str, name: str | None = None) -> str:
        name = name or self.new_name()
        self.lines.append(f"{name}: {body}")
        return name

    def literal(self, text: str) -> str:
        markers = "|".join(map(re.escape, self._special))
        pieces = re.split(f"({markers})", text) if markers else [text]
        return " ".join(
            f"<[{self._special[piece]}]>" if piece in self._special else json.dumps(piece)
            for piece in pieces
            if piece
        )

    def text_until(self, marker: str) -> str:
        """Any text, and then the marker."""
        body = f"{ANYTHING} {self.literal(marker)}"
        if marker in self._special:
            return body
        if marker not in self._lazy:
            self._lazy[marker] = self.new_name()
            self.add(body, f"{self._lazy[marker]}[lazy]")
        return self._lazy[marker]

    def json(self, schema: Mapping[str, Any]) -> str:
        if (text := to_json(schema, "tools")) not in self._json:
            self._schema_characters += len(text)
            if self._schema_characters > _MAX_SCHEMA_CHARACTERS:
                message = "tools has too many parameters that refer to large $defs."
                raise InvalidRequestError(message, "tools")
            self._json[text] = f"schema_{len(self.schemas)}"
            self.schemas.append({"name": self._json[text], **schema_grammar(schema)})
        return f"@{self._json[text]}"
