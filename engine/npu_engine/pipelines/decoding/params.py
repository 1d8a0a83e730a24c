"""What a request asks of generation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from npu_engine.config import Default
from npu_engine.errors import InvalidRequestError
from npu_engine.models.decoder import MAX_TOP_LOGPROBS
from npu_engine.pipelines.decoding.beam_search import MAX_BEAMS, EarlyStopping
from npu_engine.text.grammars.structured import StructuredOutputs

MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1024
MAX_STOP_TOKENS = 1024

_WHOLE_NUMBERS = (
    *("max_tokens", "min_tokens", "top_k", "repeat_last_n"),
    *("seed", "logprobs", "prompt_logprobs", "num_beams", "no_repeat_ngram_size"),
)

_RANGES = {
    "max_tokens": (0, math.inf),
    "min_tokens": (0, math.inf),
    "temperature": (0, 100),
    "top_p": (0, 1),
    "top_k": (-1, math.inf),
    "min_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
    "repetition_penalty": (0.01, 100),
    "repeat_last_n": (-1, math.inf),
    "seed": (-(2**63), 2**64 - 1),
    "logprobs": (0, MAX_TOP_LOGPROBS),
    "prompt_logprobs": (0, MAX_TOP_LOGPROBS),
    "no_repeat_ngram_size": (0, 64),
    "num_beams": (1, MAX_BEAMS),
    "length_penalty": (-10, 10),
}


class _DefaultFloat(float):
    """Like `Default`, a number that nobody stated."""


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """The fields mean what they do in the OpenAI API, or else in vLLM's, or in transformers."""

    max_tokens: int | None = None  # None: whatever fits the context.
    min_tokens: int = Default(0)
    temperature: float = _DefaultFloat(1)
    top_p: float = _DefaultFloat(1)
    top_k: int = Default(0)  # 0 or -1: no limit.
    min_p: float = _DefaultFloat(0)
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = _DefaultFloat(1)
    repeat_last_n: int = -1  # As in llama.cpp, the penalties count that many tokens. -1: all.
    no_repeat_ngram_size: int = Default(0)  # No run of that many tokens comes twice. 0: any may.
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    stop: str | Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    # How many alternatives to report beside each token's logprob. None: no logprobs.
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    # Requests share the prefix cache only with those of the same salt.
    cache_salt: str | None = None
    structured_outputs: StructuredOutputs | None = None
    # More than one is a beam search, which the next two are for.
    num_beams: int = Default(1)
    length_penalty: float = _DefaultFloat(1)
    early_stopping: EarlyStopping | None = None  # None: False, or the checkpoint's.

    def __post_init__(self) -> None:
        for name in _WHOLE_NUMBERS:
            if not isinstance(getattr(self, name), Integral | None):
                raise InvalidRequestError(f"{name} must be a whole number.", name)
        if len(self.stop_token_ids) > MAX_STOP_TOKENS:
            message = f"stop_token_ids takes up to {MAX_STOP_TOKENS} ids."
            raise InvalidRequestError(message, "stop_token_ids")
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not lowest <= value <= highest:
                rule = (
                    f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
                )
                raise InvalidRequestError(f"{name} must be {rule}, not {value}.", name)
        if not isinstance(self.early_stopping, bool | None) and self.early_stopping != "never":
            message = 'early_stopping must be true, false or "never".'
            raise InvalidRequestError(message, "early_stopping")
        if not all(-100 <= bias <= 100 for bias in self.logit_bias.values()):
            raise InvalidRequestError("logit_bias values must be from -100 to 100.", "logit_bias")
        stops = self.stop_strings
        if len(stops) > MAX_STOP_STRINGS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
            raise InvalidRequestError(
                f"stop takes up to {MAX_STOP_STRINGS} strings of {MAX_STOP_LENGTH} characters.",
                "stop",
            )

    def states(self, name: str) -> bool:
        """If not, the field gives way to a checkpoint's recommended value."""
        return not isinstance(getattr(self, name), Default | _DefaultFloat | None)

    @property
    def unfit_for_beams(self) -> str | None:
        """The name of a setting that a beam search could not honour, if there is one."""
        unfit = {
            "temperature": self.temperature not in (0, 1),
            "top_p": self.top_p != 1,
            "top_k": self.top_k > 0,
            "min_p": self.min_p,
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "repeat_last_n": self.repeat_last_n >= 0,
            "structured_outputs": self.structured_outputs,
        }
        return next((name for name, is_unfit in unfit.items() if is_unfit), None)

    @property
    def idle_without_beams(self) -> frozenset[str]:
        """The names of the settings that it has changed, and that only a beam search reads."""
        changed = {
            "length_penalty": self.length_penalty != 1,
            "early_stopping": self.early_stopping,
        }
        return frozenset(name for name, is_changed in changed.items() if is_changed)

    @property
    def stop_strings(self) -> list[str]:
        """An empty string would stop at once, and no client means that."""
        return [stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop]
