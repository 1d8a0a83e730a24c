"""Schemas as pydantic and zod write them."""

import enum
import json
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import UUID4, Base64Bytes, BaseModel, Field, SecretStr, create_model

from npu_engine import InvalidRequestError, StructuredOutputs
from npu_engine.text.chat.effort import effort_options
from tests.support import tokenizers
from tests.text.families import text_model
from tests.text.schemas import closed
from tests.text.test_structured import post, schema_format


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def of(annotation):
    return create_model("Answer", a=(annotation, ...)).model_json_schema()


def record(names):
    return closed(
        a={"type": "object", "propertyNames": names, "additionalProperties": {"type": "integer"}}
    )


UUID = '"123e4567-e89b-%d2d3-a456-426614174000"'
ENFORCED = [
    (of(UUID4), UUID % 4, UUID % 1),
    (of(Path), '"a/b"', "1"),
    (of(SecretStr), '"a"', "1"),
    (of(bytes), '"a"', "1"),
    (of(Base64Bytes), '"YQ=="', '"YQ"'),
    (of(dict[Colour, int]), '{"blue": 1}', '{"green": 1}'),
    (
        of(dict[Colour, dict[Colour, UUID4]]),
        f'{{"red": {{"red": {UUID % 4}}}}}',
        '{"red": {"red": "a"}}',
    ),
    (of(Annotated[Cat | Dog, Field(discriminator="kind")]), '{"kind": "dog"}', '{"kind": "cow"}'),
    (record({"type": "string"}), '{"any": 1}', '{"any": "1"}'),
    (record({"type": "string", "pattern": "^x"}), '{"xy": 1}', '{"y": 1}'),
    (closed(a={"type": "string", "format": "starts_with", "pattern": "^x.*"}), '"xy"', '"y"'),
]


@pytest.mark.parametrize(("schema", "good", "bad"), ENFORCED)
def test_what_can_be_enforced_is(server, script, schema, good, bad):
    script("plain", f'{{"a": {good}}}')
    reply = post(server, response_format=schema_format(schema, strict=True))
    assert reply.status_code == 200, reply.text
    jsonschema.validate(json.loads(reply.json()["choices"][0]["message"]["content"]), schema)
    assert "x-unenforced" not in post(server, response_format=schema_format(schema)).headers
    script("plain", f'{{"a": {bad}}}')
    assert "mid-answer" in post(server, response_format=schema_format(schema)).text


@pytest.mark.parametrize(
    ("schema", "keyword", "good", "bad"),
    [
        (of(set[int]), "uniqueItems", "[1, 2]", '["a"]'),
        (
            closed(a={"type": "string", "format": "email", "pattern": "^(?!a)"}),
            "pattern",
            '"b@c.de"',
            '"b"',
        ),
        (record({"minLength": 2}), "propertyNames", '{"ab": 1}', '{"ab": "c"}'),
        (closed(a={"type": "string", "format": "colour"}), "format", '"red"', "1"),
        (closed(a={"oneOf": [{"type": "integer"}, {"type": "number"}]}), "oneOf", "1.5", '"a"'),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_rest_is_named_unless_it_is_strict(server, script, schema, keyword, good, bad, stream):
    script("plain", f'{{"a": {good}}}')
    reply = post(server, response_format=schema_format(schema), stream=stream)
    assert (reply.headers["x-unenforced"], "error" in reply.text) == (keyword, False)
    refused = post(server, response_format=schema_format(schema, strict=True), stream=stream)
    assert (refused.status_code, keyword in refused.text) == (400, True)
    script("plain", f'{{"a": {bad}}}')
    assert "mid-answer" in post(server, response_format=schema_format(schema), stream=stream).text


def test_a_tools_schema_is_treated_alike(server):
    def call(**more):
        tool = {"type": "function", "function": {"name": "f", "parameters": of(set[int]), **more}}
        return post(server, tools=[tool], tool_choice="required", max_tokens=3)

    assert call().headers["x-unenforced"] == "uniqueItems"
    assert call(strict=True).status_code == 400


def test_keys_that_would_multiply_are_refused():
    site = {"propertyNames": {"$ref": "#/$defs/keys"}}
    schema = {"$defs": {"keys": {"enum": list(map(str, range(3000)))}}, "anyOf": [site] * 1000}
    with pytest.raises(InvalidRequestError, match="10,000 keys"):
        assert StructuredOutputs(json=schema).source


def test_an_effort_becomes_one_that_the_template_checks_for(tmp_path):
    tokenizer = tokenizers.byte_level()
    tokenizer.chat_template = """{% if reasoning_effort not in ['none', "high"] %}{% endif %}"""
    loaded = text_model(tmp_path, tokenizer).tokenizer
    efforts = [effort_options(loaded, each) for each in ("minimal", "low", "max")]
    assert [each["reasoning_effort"] for each in efforts] == ["none", "high", "high"]
