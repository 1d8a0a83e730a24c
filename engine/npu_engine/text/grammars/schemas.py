"""Makes a grammar of a JSON schema."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.text.grammars.keywords import rewrite

MAX_CHARACTERS = 100_000
MAX_DEPTH = 64

# Left unbounded, a model that is unsure fills its answer with spaces.
_OPTIONS = {"x-guidance": {"whitespace_pattern": r"[\x20\x0A\x09]{1,24}"}}

# One entry of llguidance's list of grammars.
Grammar = Mapping[str, Any]


class Enforceable(NamedTuple):
    schema: dict[str, Any]
    unenforced: frozenset[str]  # The keywords that were passed over.


def enforceable(schema: Mapping[str, Any], param: str, strict: bool) -> Enforceable:
    text = to_json(schema, param)
    check_size(len(text), param)
    copied = json.loads(text)
    return Enforceable(copied, rewrite(copied, param, strict))


def schema_grammar(schema: Mapping[str, Any]) -> Grammar:
    """Of one that `enforceable` gave."""
    return {"json_schema": {**schema, **_OPTIONS}}


def check_size(characters: int, param: str) -> None:
    if characters > MAX_CHARACTERS:
        message = f"{param} has {characters:,} characters, and the limit is {MAX_CHARACTERS:,}."
        raise InvalidRequestError(message, param)


def to_json(value: Any, param: str) -> str:
    """Refuses what is nested too deeply for the parsers that will read it."""
    level: list[tuple[object, Any]] = [(param, value)]
    for _ in range(MAX_DEPTH):
        level = [
            (key if isinstance(outer, Mapping) else name, inner)
            for name, outer in level
            for key, inner in (outer.items() if isinstance(outer, Mapping) else enumerate(outer))
            if isinstance(inner, Mapping | list | tuple)
        ]
    if level:
        message = f"{param} is nested more than {MAX_DEPTH} deep, at {level[0][0]!r:.100}."
        raise InvalidRequestError(message, param)
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        text.encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"{param} is not JSON: {summarize(error)}.", param) from error
    return text
