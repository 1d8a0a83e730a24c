"""The ways to ask for a structured answer: OpenAI's, vLLM's and llama.cpp's."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from npu_engine import InvalidRequestError, StructuredOutputs
from npu_server.api.openai.schemas.common import Body, JsonObject, Strings

_ANY_OBJECT = {"type": "object"}

Structure = dict[str, Any]  # The argument of `StructuredOutputs`, by its name.


class NamedSchema(Body):
    json_schema: JsonObject | None = Field(None, alias="schema")
    strict: bool | None = Field(None, description="Refuse a keyword that cannot be enforced.")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    bare_schema: JsonObject | None = Field(None, alias="schema", description="As in llama.cpp.")

    @property
    def wanted_schema(self) -> Mapping[str, Any] | None:
        if self.type == "text":
            return None
        named = self.json_schema.json_schema if self.json_schema else None
        if named is not None and self.bare_schema not in (None, named):
            message = "response_format has two schemas, in schema and in json_schema."
            raise InvalidRequestError(message, "response_format")
        schema = self.bare_schema if named is None else named
        if self.type == "json_object":
            return schema or _ANY_OBJECT
        if schema is None:
            message = 'A format of the type json_schema needs a "schema".'
            raise InvalidRequestError(message, "response_format")
        return schema


class StructuredFields(Body):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "disable_additional_properties": (False,),
        "disable_any_whitespace": (False,),
        "structural_tag": (),
        "whitespace_pattern": (),
    }

    json_schema: Annotated[
        JsonObject | None, BeforeValidator(lambda v: from_json(v) if isinstance(v, str) else v)
    ] = Field(None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: Strings | None = None
    grammar: str | None = None

    def structures(self) -> list[Structure]:
        given: list[tuple[str, Any]] = [
            ("json", self.json_schema),
            ("json", _ANY_OBJECT if self.json_object else None),
            *((name, getattr(self, name)) for name in ("regex", "choice", "grammar")),
        ]
        return [{name: value} for name, value in given if value is not None]


class GrammarFields(Body):
    """Those that the Responses API also takes."""

    structured_outputs: StructuredFields | None = None
    grammar: str | None = Field(None, description="In GBNF, as in llama.cpp.")
    json_schema: JsonObject | None = Field(None, description="As in llama.cpp.")


class FormatFields(GrammarFields):
    response_format: ResponseFormat | None = None

    def structures(self) -> list[tuple[str, Structure]]:
        """Each with the field that asks for it."""
        vllm = self.structured_outputs.structures() if self.structured_outputs else []
        asked = [("structured_outputs", each) for each in vllm]
        if self.grammar:  # llama.cpp's clients send "" for none.
            asked.append(("grammar", {"grammar": self.grammar}))
        if self.json_schema is not None:
            asked.append(("json_schema", {"json": self.json_schema or _ANY_OBJECT}))
        schema = self.response_format.wanted_schema if self.response_format else None
        # Beside json_schema, json_object says nothing more.
        if schema is not None and not (schema is _ANY_OBJECT and self.json_schema is not None):
            asked.append(("response_format", {"json": schema}))
        return asked

    def structure(self) -> StructuredOutputs | None:
        asked = self.structures()
        if len(asked) > 1:
            message = (
                "Give one of response_format, grammar, json_schema and the kinds of "
                "structured_outputs, not several."
            )
            raise InvalidRequestError(message, asked[0][0])
        named = self.response_format and self.response_format.json_schema
        is_strict = bool(named and named.strict)
        return StructuredOutputs(**asked[0][1], strict=is_strict) if asked else None
