"""The fields that the generating routes share."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from npu_engine import InvalidRequestError, SamplingParams
from npu_server.schemas.common import Body, Strings, TokenIds, expecting
from npu_server.schemas.formats import FormatFields
from npu_server.schemas.queued import Count, QueuedBody, count_of
from npu_server.settings import Limits

MAX_CHOICES = 1024  # Prompts times `n`.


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


class SamplingBody(SamplingFields, QueuedBody):
    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "stop", count_of(self.stop), limits.max_stop_strings


class GenerationBody(SamplingBody, FormatFields):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "allowed_token_ids": (),
        "bad_words": ([],),
        "guided_choice": (),
        "guided_grammar": (),
        "guided_json": (),
        "guided_regex": (),
        "logits_processors": ([],),
        "no_repeat_ngram_size": (0,),
        "num_beams": (1,),
        "prompt_logprobs": (),
        "return_tokens_as_token_ids": (False,),
        "truncate_prompt_tokens": (),
        "use_beam_search": (False,),
    }

    model: str | None = Field(None, description="By default, the first model served.")
    max_tokens: int | None = None
    n: int | None = Field(None, ge=1)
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

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield from super().counts(limits)
        yield "n", self.choices_per_prompt, limits.max_n

    def sampling_params(self, **route_specific: Any) -> SamplingParams:
        if self.best_of not in (None, 1, self.n):
            raise InvalidRequestError("best_of is not supported, unless it equals n.", "best_of")
        shared = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        return SamplingParams(**shared, **route_specific, structured_outputs=self.structure())
