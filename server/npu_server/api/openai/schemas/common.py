"""What the routes' bodies and replies have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NotRequired, Self

from pydantic import (
    BaseModel,
    Field,
    StrictInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypedDict

from npu_engine import InvalidRequestError

# Failing fast, or a million wrong items would make a million errors.
TokenIds = Annotated[list[StrictInt], Field(fail_fast=True)]
Strings = Annotated[list[str], Field(fail_fast=True)]
JsonObject = dict[str, Any]

FinishReason = Literal["stop", "length"]


def expecting(description: str) -> WrapValidator:
    """Gives a union one plain error, in place of one for each of its members."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            raise PydanticCustomError(
                "union", "Input should be {it}", {"it": description}
            ) from error

    return WrapValidator(validate)


class Body(BaseModel):
    """`null` means absent. Unknown fields are ignored."""

    # Known fields that would change the result and are not implemented, with their inert values.
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            for name, inert in cls.unsupported.items():
                value = fields.get(name)
                if isinstance(value, dict):
                    value = {key: item for key, item in value.items() if item is not None}
                if value not in (None, *inert):
                    raise InvalidRequestError(f"{name} is not supported.", name)
        return fields

    @classmethod
    def translated(cls, **fields: Any) -> Self:
        """Of another body's values, which may together pass a limit that none did alone."""
        try:
            return cls(**fields)
        except ValidationError as error:
            first, *_ = error.errors(include_url=False, include_input=False)
            name = str(first["loc"][0])
            raise InvalidRequestError(f"{name} is refused: {first['msg']}.", name) from None


class Envelope(TypedDict):
    id: str
    created: int
    model: str


class PromptTokensDetails(TypedDict):
    cached_tokens: int


class CompletionTokensDetails(TypedDict):
    reasoning_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails
    completion_tokens_details: NotRequired[CompletionTokensDetails]


def reportable(logprob: float) -> float:
    """JSON has no infinity."""
    return max(logprob, -9999.0)


# A stream's schema is that of each of its events.
_EVENT = {"type": "object", "required": ["data"], "properties": {"data": {"type": "string"}}}
EVENTS = {"text/event-stream": {"schema": _EVENT}}

EVENT_STREAM: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The answer or, with `stream`, server-sent events.",
        "content": EVENTS,
    }
}
