"""The fields that the generating routes share."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from npu_engine import InvalidRequestError, SamplingParams
from npu_server.api.openai.schemas.common import Body, Strings, TokenIds, expecting
from npu_server.api.openai.schemas.formats import FormatFields
from npu_server.api.openai.schemas.queued import Count, QueuedBody, count_of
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
    repeat_last_n: int | None = None
    no_repeat_ngram_size: int | None = None
    logit_bias: Annotated[dict[int, float], Field(fail_fast=True)] | None = None
    seed: int | None = None
    stop: Annotated[str | Strings | None, expecting("a string or a list of strings")] = None
    stop_token_ids: TokenIds | None = None
    ignore_eos: bool | None = None
    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None
    cache_salt: Annotated[str, Field(max_length=256)] | None = None


class LlamaCppFields(Body):
    """llama.cpp's names for settings that also have another."""

    n_predict: int | None = Field(None, ge=-2, description="Replaces `max_tokens`; -1 is no limit.")
    repeat_penalty: float | None = Field(None, description="Means `repetition_penalty`.")


class SamplingBody(SamplingFields, LlamaCppFields, QueuedBody):
    def counts(self, limits: Limits) -> Iterator[Count]:
        yield "stop", count_of(self.stop), limits.max_stop_strings


class GenerationBody(SamplingBody, FormatFields):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        # vLLM's and transformers'.
        "allowed_token_ids": (),
        "bad_words": ([],),
        "guided_choice": (),
        "guided_grammar": (),
        "guided_json": (),
        "guided_regex": (),
        "logits_processors": ([],),
        "num_beams": (1,),
        "prompt_logprobs": (),
        "return_tokens_as_token_ids": (False,),
        "thinking_token_budget": (),
        "truncate_prompt_tokens": (),
        "use_beam_search": (False,),
        # llama.cpp's. Of a sampler's settings, only the one that turns it on.
        "adaptive_target": (-1,),
        "dry_multiplier": (0,),
        "dynatemp_range": (0,),
        "grammar_lazy": (False,),
        "lora": ([],),
        "min_keep": (0, 1),
        "mirostat": (0,),
        "n_cmpl": (1,),
        "n_indent": (0,),
        "n_probs": (0,),
        "post_sampling_probs": (False,),
        "reasoning_budget_tokens": (-1,),
        "samplers": (),
        "t_max_predict_ms": (0, -1),
        "thinking_budget_tokens": (-1,),
        "top_n_sigma": (0, -1),
        "typical_p": (1,),
        "xtc_probability": (0,),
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
    def may_need_grammar(self) -> bool:
        return bool(
            self.structured_outputs
            or self.grammar
            or self.response_format
            or self.json_schema is not None
        )

    @property
    def unenforced(self) -> set[str]:
        """What it asks for, and is answered without. A header names it."""
        return set()

    @property
    def omitted_tools(self) -> set[str]:
        return set()

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @property
    def field_names(self) -> dict[str, str]:
        """From the engine's name for a field to this request's."""
        asked = self.structures()
        names = {"structured_outputs": asked[0][0]} if asked else {}
        if self.repeat_penalty is not None:
            names["repetition_penalty"] = "repeat_penalty"
        return names

    def token_limit(self, stated: int | None, default: int | None = None) -> int | None:
        """`n_predict` wins, as in llama.cpp. If it is negative, it lifts only the default."""
        if self.n_predict is None:
            return default if stated is None else stated
        return stated if self.n_predict < 0 else self.n_predict

    def counts(self, limits: Limits) -> Iterator[Count]:
        yield from super().counts(limits)
        yield "n", self.choices_per_prompt, limits.max_n

    def sampling_params(self, **route_specific: Any) -> SamplingParams:
        if self.best_of not in (None, 1, self.n, route_specific.get("num_beams")):
            raise InvalidRequestError("best_of must equal n, or the number of beams.", "best_of")
        shared = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        if (penalty := self.repeat_penalty) is not None:
            if self.repetition_penalty not in (None, penalty):
                message = "repeat_penalty and repetition_penalty are one setting, and they differ."
                raise InvalidRequestError(message, "repeat_penalty")
            shared["repetition_penalty"] = penalty
        return SamplingParams(**shared, **route_specific, structured_outputs=self.structure())
