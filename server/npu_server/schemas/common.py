"""What the generating routes have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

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

from npu_engine import InvalidRequestError, SamplingParams

MAX_N = 128
MAX_CHOICES = 1024  # Prompts times `n`.

# Failing fast, or a million wrong items would make a million errors.
TokenIds = Annotated[list[StrictInt], Field(fail_fast=True)]
Strings = Annotated[list[str], Field(fail_fast=True)]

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


class StreamOptions(Body):
    include_usage: bool | None = None


class SamplingFields(Body):
    """Named as in `SamplingParams`, which checks their ranges."""

    min_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Annotated[dict[int, float], Field(fail_fast=True)] | None = None
    seed: int | None = None
    stop: Annotated[str | Strings | None, expecting("a string or a list of strings")] = None
    stop_token_ids: TokenIds | None = None
    ignore_eos: bool | None = None
    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None
    cache_salt: Annotated[str, Field(max_length=256)] | None = None


class GenerationBody(SamplingFields):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "allowed_token_ids": (),
        "bad_words": ([],),
        "guided_choice": (),
        "guided_grammar": (),
        "guided_json": (),
        "guided_regex": (),
        "logits_processors": ([],),
        "prompt_logprobs": (),
        "response_format": ({"type": "text"},),
        "return_tokens_as_token_ids": (False,),
        "structured_outputs": (),
        "truncate_prompt_tokens": (),
        "use_beam_search": (False,),
    }

    model: str | None = Field(None, description="By default, the first model served.")
    max_tokens: int | None = None
    n: int | None = Field(None, ge=1, le=MAX_N)
    best_of: int | None = Field(None, description="Only 1 or `n`, which change nothing.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    return_token_ids: bool | None = None

    @property
    def choices_per_prompt(self) -> int:
        return self.n or 1

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def sampling_params(self, **route_specific: Any) -> SamplingParams:
        if self.best_of not in (None, 1, self.n):
            raise InvalidRequestError("best_of is not supported, unless it equals n.", "best_of")
        shared = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        return SamplingParams(**shared, **route_specific)


class Envelope(TypedDict):
    id: str
    created: int
    model: str


class PromptTokensDetails(TypedDict):
    cached_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


def reportable(logprob: float) -> float:
    """JSON has no infinity."""
    return max(logprob, -9999.0)


EVENT_STREAM: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The answer or, with `stream`, server-sent events that end in `[DONE]`.",
        "content": {"text/event-stream": {"schema": {"type": "string"}}},
    }
}
