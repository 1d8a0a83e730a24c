"""Makes a grammar of a JSON schema, mending what llguidance would get wrong."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from npu_engine.errors import InvalidRequestError, summarize

MAX_CHARACTERS = 100_000
MAX_DEPTH = 64

# Left unbounded, a model that is unsure fills its answer with spaces.
_OPTIONS = {"x-guidance": {"whitespace_pattern": r"[\x20\x0A\x09]{1,24}"}}

_LARGEST_EXACT = 2**53 - 1  # llguidance holds numbers as doubles.

# Its dates allow the year 0, and 29 February in any year.
_LEAP = "(0[48]|[2468][048]|[13579][26])"
_REAL_DATE = (
    "^(([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-(0[13-9]|1[0-2]|02-([01]|2[0-8]))"
    f"|([0-9]{{2}}{_LEAP}|{_LEAP}00)-02-29)"
)

_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")

# One entry of llguidance's list of grammars.
Grammar = Mapping[str, Any]


def schema_grammar(schema: Mapping[str, Any], param: str) -> Grammar:
    text = to_json(schema, param)
    check_size(len(text), param)
    copied = json.loads(text)
    for each in _subschemas(copied):
        _mend(each, param)
    return {"json_schema": copied | _OPTIONS}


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


def _subschemas(schema: Any) -> Iterator[dict[str, Any]]:
    """It has not been validated yet, so any value may be of any type."""
    if isinstance(schema, list):
        for each in schema:
            yield from _subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in schema.items():
            if keyword in _NAME_SCHEMAS and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif keyword in _HOLD_SCHEMAS:
                yield from _subschemas(value)


def _mend(schema: dict[str, Any], param: str) -> None:
    """Whatever fits the mended schema fits the original."""
    if schema.get("uniqueItems") is False:
        del schema["uniqueItems"]
    if schema.get("format") in ("date", "date-time"):
        schema.setdefault("pattern", _REAL_DATE)
    for keywords, sign in (
        (("maximum", "exclusiveMaximum"), 1),
        (("minimum", "exclusiveMinimum"), -1),
    ):
        for keyword in keywords:
            if isinstance(bound := schema.get(keyword), int) and sign * bound > _LARGEST_EXACT:
                schema[keyword] = sign * _LARGEST_EXACT
    for keyword in ("const", "enum"):
        if _holds_inexact(schema.get(keyword)):
            message = f"{keyword} holds a whole number past 2^53, which cannot be written exactly."
            raise InvalidRequestError(message, param)


def _holds_inexact(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_holds_inexact, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _LARGEST_EXACT
