"""Twenty varied schemas."""

_WORD = {"type": "string", "maxLength": 6}
_DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _list(items, most=3):
    return {"type": "array", "items": items, "maxItems": most}


SCHEMAS = {
    "flat": closed(name=_WORD, age=_DIGIT, alive={"type": "boolean"}),
    "nested": closed(a=closed(b=closed(c=_list(closed(d=_DIGIT))))),
    "optional": closed(a=_DIGIT, b=_WORD) | {"required": []},
    "enum": {"enum": ["red", "green", None, 3, [1, 2], {"k": "v"}]},
    "non-ascii enum": {"enum": ["größe", "東京", "🙂🙃", "naïve café"]},
    "non-ascii keys": closed(名前=_WORD, ключ=_DIGIT),
    "escapes": closed(**{'a"b\\c\n': {"const": 'tab\t"quote" </s> <|end|>  two spaces'}}),
    "tree": closed(value=_DIGIT, children=_list({"$ref": "#"}, 2)),
    "linked list": {
        "$defs": {"node": closed(next={"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]})},
        "$ref": "#/$defs/node",
    },
    "tagged union": {
        "oneOf": [closed(kind={"const": "n"}, n=_DIGIT), closed(kind={"const": "w"}, w=_WORD)]
    },
    "all of": {"allOf": [{"type": "integer", "minimum": 10}, {"maximum": 50, "multipleOf": 7}]},
    "range": {"type": "number", "exclusiveMinimum": -1.5, "maximum": 2.25},
    "pattern": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}(é|ü)?$"},
    "formats": closed(
        day={"type": "string", "format": "date"}, id={"type": "string", "format": "uuid"}
    ),
    "tuple": {"type": "array", "prefixItems": [_WORD, _DIGIT], "items": False, "minItems": 2},
    "matrix": _list(_list(_DIGIT)) | {"minItems": 2},
    "nullable": closed(a={"type": ["string", "null"], "minLength": 2, "maxLength": 4}),
    "map": {
        "type": "object",
        "patternProperties": {"^[a-c]$": _DIGIT},
        "additionalProperties": False,
    },
    "draft 7": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"digit": _DIGIT},
        **closed(a={"$ref": "#/definitions/digit"}),
    },
    "anything": {"type": "object"},
}
