"""How wide and how long a beam search may be, so that it fits the batch and the pool by itself."""

from bisect import bisect_left
from dataclasses import dataclass

from npu_engine.errors import InvalidRequestError
from npu_engine.scheduling.cache_groups import CacheGroup
from npu_engine.scheduling.sequence import Sequence


@dataclass(frozen=True)
class BeamLimits:
    max_width: int
    context: int
    empty_caches: list[CacheGroup]  # As large as the scheduler's.

    def longest(self, width: int, prompt_tokens: int) -> int:
        """The most tokens that beams can reach, if they come to share only their prompt."""
        probe = Sequence([0] * prompt_tokens)
        probe.width = width

        def overflows(reach: int) -> bool:
            probe.reach = reach
            return not all(cache.can_admit(probe, 0, 0, []) for cache in self.empty_caches)

        lengths = range(prompt_tokens + 1, self.context + 1)
        return prompt_tokens + bisect_left(lengths, True, key=overflows)

    def check(self, width: int, prompt_tokens: int, new_tokens: int, param: str) -> None:
        if width > self.max_width:
            raise InvalidRequestError(
                f"Each of {width} beams takes a row, and --max-num-seqs is {self.max_width}.", param
            )
        if new_tokens > (room := self.longest(width, prompt_tokens) - prompt_tokens):
            raise InvalidRequestError(
                f"The KV pool has room for {width} beams of {room} new tokens, not {new_tokens}; "
                "ask for less, or raise --num-kv-blocks.",
                param,
            )
