"""Rewrites a JSON schema in the keywords that llguidance enforces, and enforces rightly."""

import re
from collections.abc import Iterator
from typing import Any

import xxhash

from npu_engine.errors import InvalidRequestError

Schema = dict[str, Any]

MAX_LISTED_KEYS = 10_000  # Of all the objects whose keys come from an enum.

_LARGEST_EXACT = 2**53 - 1  # llguidance holds numbers as doubles.

# Its dates allow the year 0, and 29 February in any year.
_LEAP = "(0[48]|[2468][048]|[13579][26])"
_REAL_DATE = (
    "^(([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])-(0[13-9]|1[0-2]|02-([01]|2[0-8]))"
    f"|([0-9]{{2}}{_LEAP}|{_LEAP}00)-02-29)"
)

_NATIVE_FORMATS = (
    *("date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"),
)
_HEX = "[0-9a-f]"
_BASE64 = "^({0}{{4}})*({0}{{2}}==|{0}{{3}}=)?$"
_PATTERN_OF_FORMAT = {
    **{
        f"uuid{n}": f"^{_HEX}{{8}}-{_HEX}{{4}}-{n}{_HEX}{{3}}-[89ab]{_HEX}{{3}}-{_HEX}{{12}}$"
        for n in range(1, 9)
    },
    **dict.fromkeys(("base64", "byte"), _BASE64.format("[A-Za-z0-9+/]")),
    "base64url": _BASE64.format("[A-Za-z0-9_-]"),
}
_ANY_STRING = ("path", "password", "binary")  # As pydantic writes Path, SecretStr and bytes.
# zod writes these beside a pattern that says it all.
_LABELS_OF_PATTERNS = (
    *("starts_with", "ends_with", "includes", "regex", "lowercase", "uppercase", "base64"),
    *("base64url", "cuid", "cuid2", "ulid", "nanoid", "e164", "cidrv4", "cidrv6", "hex"),
)

_UNENFORCEABLE = (
    *("not", "if", "then", "else", "contains", "minContains", "maxContains", "uniqueItems"),
    *("dependencies", "dependentRequired", "dependentSchemas", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_LOOK_AROUND = re.compile(r"\(\?<?[=!]|\\[1-9bB]")  # With back-references and word boundaries.
_ANNOTATIONS = ("title", "description")

_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def rewrite(root: Schema, param: str, strict: bool) -> frozenset[str]:
    """In place. Whatever fits the result fits the original, but for the keywords returned.

    If it is `strict`, those stay, and the compiler refuses them by name.
    """
    passed_over, listed = set[str](), 0
    for schema in list(_subschemas(root)):
        _mend(schema, param)
        _replace_format(schema)
        if (listed := listed + _replace_property_names(schema, root)) > MAX_LISTED_KEYS:
            message = f"propertyNames lists over {MAX_LISTED_KEYS:,} keys in all."
            raise InvalidRequestError(message, param)
        for keyword in () if strict else list(_unenforceable(schema, root)):
            passed_over.add(keyword)
            value = schema.pop(keyword)
            if keyword == "oneOf":
                schema.setdefault("anyOf", value)
    return frozenset(passed_over)


def _subschemas(schema: Any) -> Iterator[Schema]:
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


def _mend(schema: Schema, param: str) -> None:
    if schema.get("uniqueItems") is False or (
        "uniqueItems" in schema and schema.get("maxItems") == 1
    ):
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


def _replace_format(schema: Schema) -> None:
    if not isinstance(name := schema.get("format"), str):
        return
    if name in _ANY_STRING or (name in _LABELS_OF_PATTERNS and "pattern" in schema):
        del schema["format"]
    elif name in _PATTERN_OF_FORMAT and "pattern" not in schema:
        schema["pattern"] = _PATTERN_OF_FORMAT[schema.pop("format")]


def _replace_property_names(schema: Schema, root: Schema) -> int:
    """By the keys themselves, or by their pattern. Returns how many keys it listed."""
    if not isinstance(names := _resolved(schema.get("propertyNames"), root), dict):
        return 0
    rules = {
        k: v for k, v in names.items() if k not in _ANNOTATIONS and (k, v) != ("type", "string")
    }
    values, keys = schema.get("additionalProperties", {}), list[str]()
    _replace_format(rules)
    if rules and (schema.get("properties") or schema.get("patternProperties")):
        return 0
    match list(rules.items()):
        case []:
            pass
        case [("enum", list(keys))] if all(isinstance(key, str) for key in keys):
            if not isinstance(definitions := root.setdefault("$defs", {}), dict):
                return 0
            # By reference, or nested objects would multiply their sizes.
            name = f"values_{xxhash.xxh3_128_hexdigest(ascii(values).encode())}"
            definitions[name] = values
            schema["properties"] = {key: {"$ref": f"#/$defs/{name}"} for key in keys}
            schema["additionalProperties"] = False
        case [("pattern", str(pattern))] if not _LOOK_AROUND.search(pattern):
            schema["patternProperties"], schema["additionalProperties"] = {pattern: values}, False
        case _:
            return 0
    del schema["propertyNames"]
    return len(keys)


def _unenforceable(schema: Schema, root: Schema) -> Iterator[str]:
    yield from (keyword for keyword in _UNENFORCEABLE if keyword in schema)
    name, pattern, choices = map(schema.get, ("format", "pattern", "oneOf"))
    is_number = schema.get("type") in ("integer", "number")  # Whose formats only name a width.
    if isinstance(name, str) and name not in _NATIVE_FORMATS and not is_number:
        yield "format"
    if isinstance(pattern, str) and _LOOK_AROUND.search(pattern):
        yield "pattern"
    if (
        choices
        and isinstance(choices, list)
        and not _are_exclusive([_resolved(c, root) for c in choices])
    ):
        yield "oneOf"


def _are_exclusive(choices: list[Any]) -> bool:
    """By their types, their constants, or one property's, as in a tagged union."""

    def differ(values: list[Any]) -> bool:
        return all(isinstance(each, str) for each in values) and len({*values}) == len(values)

    if not all(isinstance(each, dict) for each in choices):
        return False
    types = ["number" if c.get("type") == "integer" else c.get("type") for c in choices]
    if differ(types) or differ([each.get("const") for each in choices]):
        return True
    tags = [_tags(each) for each in choices]
    return any(differ([each.get(key) for each in tags]) for key in tags[0])


def _tags(schema: Schema) -> dict[str, Any]:
    """The constant of each required property."""
    match schema:
        case {"type": "object", "properties": dict(fields), "required": list(required)}:
            named = (key for key in required if isinstance(key, str))
            return {k: fields[k].get("const") for k in named if isinstance(fields.get(k), dict)}
    return {}


def _resolved(schema: Any, root: Schema) -> Any:
    """What a bare reference to a definition stands for."""
    match schema:
        case {"$ref": str(pointer), **others} if others.keys() <= {*_ANNOTATIONS}:
            match pointer.split("/"):
                case ["#", section, name] if isinstance(root.get(section), dict):
                    return root[section].get(name, schema)
    return schema
