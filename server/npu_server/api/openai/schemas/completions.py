"""/v1/completions"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NotRequired, Self, cast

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
DEFAULT_BEAMS = 4


class CompletionBody(GenerationBody):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        name: inert
        for name, inert in GenerationBody.unsupported.items()
        if name not in ("use_beam_search", "num_beams")
    }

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
    use_beam_search: bool | None = Field(None, description="The choices are the best `n` beams.")
    num_beams: int | None = Field(None, description="More than one implies `use_beam_search`.")
    best_of: int | None = Field(None, description="1, `n` or, with `use_beam_search`, the beams.")
    length_penalty: float | None = None
    early_stopping: Annotated[
        bool | Literal["never"] | None, expecting('true, false or "never"')
    ] = None

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if not self.prompt_embeds and self.prompt is None:
            raise InvalidRequestError("prompt: Field required", "prompt")
        if self.prompt_embeds and (self.prompt or self.echo or self.suffix):
            message = "prompt_embeds takes the place of prompt, and has no echo or suffix."
            raise InvalidRequestError(message, "prompt_embeds")
        return self

    def search(self, recommended_beams: int | None) -> dict[str, Any]:
        """The fields of `SamplingParams` that it states for a beam search."""
        beams = self.num_beams
        if beams is None and self.use_beam_search:
            sizes = (self.best_of, self.n, recommended_beams, DEFAULT_BEAMS)
            beams = next(size for size in sizes if size not in (None, 1))
        elif beams is None and self.use_beam_search is False:
            beams = 1
        elif beams is None and self.best_of not in (None, 1, self.n):
            beams = self.best_of if self.best_of == recommended_beams else None
        elif beams is not None and self.use_beam_search not in (None, beams > 1):
            raise InvalidRequestError("use_beam_search and num_beams disagree.", "use_beam_search")
        stated = self.model_dump(include={"length_penalty", "early_stopping"}, exclude_none=True)
        return stated if beams is None else stated | {"num_beams": beams}

    @property
    def field_names(self) -> dict[str, str]:
        given = (
            name for name in ("num_beams", "best_of", "n") if getattr(self, name) not in (None, 1)
        )
        return super().field_names | {"num_beams": next(given, "num_beams")}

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
