"""The two ways to ask for a structured answer: OpenAI's and vLLM's."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from npu_engine import InvalidRequestError, StructuredOutputs
from npu_server.schemas.common import Body, JsonObject, Strings

_ANY_OBJECT = {"type": "object"}


class NamedSchema(Body):
    json_schema: JsonObject | None = Field(None, alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = Field(None, description="It is enforced, `strict` or not.")

    @property
    def wanted_schema(self) -> Mapping[str, Any] | None:
        if self.type != "json_schema":
            return _ANY_OBJECT if self.type == "json_object" else None
        if self.json_schema is None or self.json_schema.json_schema is None:
            message = 'A format of the type json_schema needs a "schema".'
            raise InvalidRequestError(message, "response_format")
        return self.json_schema.json_schema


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

    def structures(self) -> list[StructuredOutputs]:
        given: list[tuple[str, Any]] = [
            ("json", self.json_schema),
            ("json", _ANY_OBJECT if self.json_object else None),
            *((name, getattr(self, name)) for name in ("regex", "choice", "grammar")),
        ]
        return [StructuredOutputs(**{name: value}) for name, value in given if value is not None]


class FormatFields(Body):
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredFields | None = None

    def structure(self) -> StructuredOutputs | None:
        asked = self.structured_outputs.structures() if self.structured_outputs else []
        if self.response_format and (schema := self.response_format.wanted_schema) is not None:
            asked.append(StructuredOutputs(json=schema))
        if len(asked) > 1:
            message = (
                "Give one of response_format and the kinds of structured_outputs, not several."
            )
            raise InvalidRequestError(message, "structured_outputs")
        return asked[0] if asked else None

    @property
    def field_names(self) -> dict[str, str]:
        """From the engine's name for a field to this request's."""
        return {} if self.structured_outputs else {"structured_outputs": "response_format"}
