"""/v1/completions"""

from collections.abc import Iterator
from typing import Annotated, Literal, NotRequired, Self, cast

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import TypedDict

from npu_engine import InvalidRequestError
from npu_server.api.openai.schemas.common import (
    Envelope,
    FinishReason,
    Strings,
    TokenIds,
    Usage,
    expecting,
)
from npu_server.api.openai.schemas.generation import GenerationBody
from npu_server.api.openai.schemas.queued import Count, count_of
from npu_server.settings import Limits

DEFAULT_MAX_TOKENS = 16


class CompletionBody(GenerationBody):
    prompt: Annotated[
        str | TokenIds | Strings | Annotated[list[TokenIds], Field(fail_fast=True)] | None,
        expecting("a string, a list of strings, a list of token ids, or a list of such lists"),
    ] = None
    prompt_embeds: Annotated[str | Strings | None, expecting("a string or a list of strings")] = (
        Field(None, description="In place of `prompt`: a safetensors file in base64, or several.")
    )
    suffix: str | None = Field(None, description="The text that follows the answer.")
    echo: bool | None = None
    # Clients that share code with chat send false, which must not become 0.
    logprobs: Annotated[int | None, BeforeValidator(lambda v: None if v is False else v)] = None
    add_special_tokens: bool | None = None

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if not self.prompt_embeds and self.prompt is None:
            raise InvalidRequestError("prompt: Field required", "prompt")
        if self.prompt_embeds and (self.prompt or self.echo or self.suffix):
            message = "prompt_embeds takes the place of prompt, and has no echo or suffix."
            raise InvalidRequestError(message, "prompt_embeds")
        return self

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield from super().counts(limits)
        yield "prompt", count_of(self.prompt), limits.max_inputs
        yield "prompt_embeds", count_of(self.prompt_embeds), limits.max_inputs

    @property
    def prompts(self) -> list[str | list[int]]:
        """With `prompt_embeds`, each is a file."""
        prompt = self.prompt_embeds or self.prompt
        is_single = isinstance(prompt, str) or not prompt or isinstance(prompt[0], int)
        return cast(list[str | list[int]], [prompt] if is_single else prompt)


class CompletionLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class CompletionChoice(TypedDict):
    index: int
    text: str
    logprobs: CompletionLogprobs | None
    finish_reason: FinishReason | None
    token_ids: NotRequired[list[int]]


class CompletionReply(Envelope):
    object: Literal["text_completion"]
    choices: list[CompletionChoice]
    usage: Usage | None
