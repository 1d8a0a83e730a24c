"""A decoder's jobs, their sequences, and the rows that those take in a step."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from npu_engine.device.arrays import Array
from npu_engine.models.attention import CROSS_TABLE
from npu_engine.pipelines.decoding.adapters import ADAPTER_SLOTS, Adapter
from npu_engine.pipelines.decoding.images import PromptImages
from npu_engine.pipelines.decoding.policy import Policy
from npu_engine.runtime.job import End, Job, Part
from npu_engine.scheduling.scheduler import Span
from npu_engine.scheduling.sequence import Sequence

P = TypeVar("P", bound=Policy)


@dataclass(frozen=True)
class EncoderInput:
    """What an encoder-decoder's sequence attends to."""

    key: str  # Sequences with the same key share one run of the encoder, and its slot.
    length: int  # In the encoder's positions.
    tensors: dict[str, Array]


class DecodeSequence(Sequence, Generic[P]):
    def __init__(
        self,
        prompt: list[int],
        policy: P,
        *,
        cache_salt: str | None = None,
        adapter: Adapter | None = None,
        encoder_input: EncoderInput | None = None,
        width: int = 1,
    ) -> None:
        held = {ADAPTER_SLOTS: adapter, CROSS_TABLE: encoder_input}
        super().__init__(prompt, (cache_salt,), {name: h.key for name, h in held.items() if h})
        self.policy, self.adapter, self.encoder_input = policy, adapter, encoder_input
        self.images, self.width = PromptImages(), width
        self.num_prompt_tokens = encoder_input.length if encoder_input else len(prompt)
        self.num_generated = 0
        self.draft: list[int] = []  # In this step, the guessed tokens that follow its own.

    @property
    def first_sampled(self) -> int:
        """The first position at which the head must run."""
        return self.policy.first_sampled(len(self.tokens))

    @property
    def num_skippable(self) -> int:
        return self.first_sampled  # The head needs a hidden state, which the cache does not hold.

    @property
    def adapter_id(self) -> int:
        """While it runs: 0 with no adapter, or else one more than the adapter's slot."""
        return self.block_tables[ADAPTER_SLOTS][0] + 1 if self.adapter else 0


class DecodeJob(Job):
    """It ends when all its sequences have finished."""

    sequences: list[DecodeSequence[Any]]

    def take_part(self, is_last: bool) -> Part | None:
        """What to report, if anything, after a step in which its policies decided something."""
        return End() if is_last else None


DecodeSpan = Span[DecodeSequence[Any]]


class Row(NamedTuple):
    """One token of a step."""

    sequence: DecodeSequence[Any]
    position: int

    @property
    def token(self) -> int:
        tokens, position = self.sequence.tokens, self.position
        is_known = position < len(tokens)
        return tokens[position] if is_known else self.sequence.draft[position - len(tokens)]
