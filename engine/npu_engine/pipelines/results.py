"""The parts in which text is given back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple, Self

from npu_engine.errors import EngineError
from npu_engine.text.chat.pieces import Piece, merge_pieces

FinishReason = Literal["stop", "length"]

BYTES_PER_LOGPROB = 400
_BYTES_PER_PART = 600


class ToolCall(NamedTuple):
    name: str
    arguments: str  # JSON, as the model wrote it.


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
    # For a `Conversation`, all of the reply in order. `text` is its content alone.
    pieces: list[Piece] = field(default_factory=list)
    runners_up: list["Completion"] = field(default_factory=list)  # A beam search's other answers.

    @property
    def reasoning(self) -> str:
        return "".join(text for kind, text in self.pieces if kind == "reasoning")

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Of a whole answer."""
        return [
            ToolCall(piece.text, after.text)
            for piece, after in pairwise(self.pieces)
            if piece.kind == "call"
        ]

    @property
    def is_last(self) -> bool:
        return self.finish_reason is not None or self.error is not None

    @property
    def nbytes(self) -> int:
        """About what it takes to hold, and to render."""
        scored = sum(1 + len(entry.top) for entry in self.logprobs)
        others = sum(each.nbytes for each in self.runners_up)
        return _BYTES_PER_PART + BYTES_PER_LOGPROB * scored + others

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            "".join(part.text for part in parts),
            [token for part in parts for token in part.token_ids],
            [entry for part in parts for entry in part.logprobs],
            parts[0].prompt_logprobs,
            parts[-1].finish_reason,
            parts[-1].error,
            merge_pieces(piece for part in parts for piece in part.pieces),
            parts[-1].runners_up,
        )
