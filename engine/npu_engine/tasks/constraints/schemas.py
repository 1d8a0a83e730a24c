"""Checks a JSON schema, and makes a grammar of it."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from npu_engine.errors import InvalidRequestError, summarize

MAX_CHARACTERS = 100_000
MAX_DEPTH = 64

# Left unbounded, a model that is unsure fills its answer with spaces.
_OPTIONS = {"x-guidance": {"whitespace_pattern": r"[\x20\x0A\x09]{1,24}"}}

# One entry of llguidance's list of grammars.
Grammar = Mapping[str, Any]


def schema_grammar(schema: Mapping[str, Any], param: str) -> Grammar:
    text = to_json(schema, param)
    check_size(len(text), param)
    if problem := _problem(text):
        raise InvalidRequestError(f"The schema is invalid at {problem}.", param)
    return {"json_schema": json.loads(text) | _OPTIONS}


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


@lru_cache(256)
def _problem(text: str) -> str | None:
    """Only the schema's form is checked, so no `$ref` is followed."""
    schema = json.loads(text)
    states_draft = isinstance(schema.get("$schema"), str)
    try:
        draft = validator_for(schema if states_draft else {}, default=Draft202012Validator)
        # Python's patterns are not JSON Schema's, so those are left to the compiler.
        draft.check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except SchemaError as error:
        return f"{error.json_path[-200:]}: {summarize(error.message)}"
    except ValueError as error:
        return f"$schema: {summarize(error)}"
    return None
