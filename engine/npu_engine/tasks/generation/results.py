"""What generation gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from npu_engine.errors import EngineError

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """From the model's own distribution, before any temperature, penalty or filter."""

    token_id: int
    logprob: float
    top: list[tuple[int, float]]  # The likeliest tokens and their logprobs, best first.


@dataclass(slots=True)
class Completion:
    """A whole answer, or the part of one that a step added."""

    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)
    # For each prompt token but the first. In a stream, the first part carries them all.
    prompt_logprobs: list[TokenLogprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    error: EngineError | None = None

    @property
    def is_last(self) -> bool:
        return self.finish_reason is not None or self.error is not None

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            "".join(part.text for part in parts),
            [token for part in parts for token in part.token_ids],
            [entry for part in parts for entry in part.logprobs],
            parts[0].prompt_logprobs,
            parts[-1].finish_reason,
            parts[-1].error,
        )
