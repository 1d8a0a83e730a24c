"""What a sequence does with each of the model's outputs: go on, branch, start again, or finish."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from npu_engine.device.arrays import Array
from npu_engine.pipelines.results import TokenLogprob


@dataclass(slots=True)
class Sample:
    """What the head gave at one position."""

    token: int = 0
    logprob: TokenLogprob | None = None
    is_finite: bool = True
    outputs: dict[str, Array] = field(default_factory=dict)  # The policy's `wanted_outputs`.


class Continue(NamedTuple):
    token: int


class Branch(NamedTuple):
    steps: list[tuple[int, int]]  # For each new beam: the index of its parent's row, and its token.


class Restart(NamedTuple):
    prompt: list[int]


class Finish(NamedTuple):
    token: int | None = None


Decision = Continue | Branch | Restart | Finish


class Policy(ABC):
    """It runs on the engine's thread. If it raises, its own job fails and no other."""

    wanted_outputs: tuple[str, ...] = ()  # Name prefixes of the program outputs that it reads.

    @abstractmethod
    def decide(self, sample: Sample) -> Decision:
        """Given the sample that follows the sequence's last token."""

    def decide_beams(self, rows: list[list[int]], samples: list[Sample]) -> Decision:
        """In place of `decide` if the sequence is wide: given each row's tokens, and its sample.

        Once it has branched, it cannot `Continue`.
        """
        raise NotImplementedError

    def first_sampled(self, num_tokens: int) -> int:
        """The first position at which it needs the head. Those before the last go to `score`."""
        return num_tokens - 1

    def score(self, sample: Sample) -> None:
        """Given, in order, the samples at positions whose next token is known."""
        raise NotImplementedError

    @property
    def max_draft(self) -> int:
        """How many of its next tokens may be guessed, for one step to check together."""
        return 0

    def check_draft(self, draft: list[int]) -> list[int]:
        """The leading tokens of a guess that it could take."""
        return draft
