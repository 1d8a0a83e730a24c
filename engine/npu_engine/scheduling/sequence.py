"""A run of tokens, as the scheduler sees it."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise
from typing import Self


class Sequence:
    priority = 0  # Lower goes first.
    client: Hashable = None  # Who asked for it.
    width = 1  # The rows of a step that are kept for it: one for each beam that it may branch into.

    def __init__(
        self,
        tokens: Iterable[int],
        cache_keys: tuple[str | None, ...] = (),
        slot_keys: Mapping[str, str] | None = None,
    ) -> None:
        self.tokens = list(tokens)
        # Sequences that were asked for together, as a request's choices are, have one owner.
        self.owner: Hashable = object()
        # What it needs in a slot, by the name of the group of slots.
        self.slot_keys = slot_keys or {}
        # Whatever else its KV depends on. Sequences share blocks only if these are equal.
        self.cache_keys = (*self.slot_keys.values(), *cache_keys)
        # The same, for what matters only from some position on, as an image does.
        self.cache_keys_from: Mapping[int, str] = {}
        # Runs of tokens that attend to one another both ways, and so must share a chunk.
        self.bidirectional_ranges: list[range] = []
        # On an NPU, each of those has a chunk to itself. A chunk that is cut short there is padded,
        # and the padding takes room in the cache. These are its lengths, by the position after it.
        self.padding: Mapping[int, int] = {}

        self.num_computed = 0  # The leading tokens whose KV is in the cache.
        self.num_cached: int | None = None  # What the prefix cache supplied when it first ran.
        self.is_decoding = False  # Whether its prefill has ended, since it was last admitted.
        self.block_tables: dict[str, list[int]] = {}  # By cache group. A slot is one block.
        self.block_hashes: dict[int, list[bytes]] = {}  # By the size of a block, as far as needed.

        # Once it has branched, these hold the blocks and take the rows. All are equally long.
        self.beams: list[Self] = []
        self.reach = 0  # The most tokens that they have had, even before a preemption.
        self._leader: Self | None = None

    @property
    def leader(self) -> Self:
        """The sequence that was added to the scheduler: a beam's, or else this one."""
        return self._leader or self

    @property
    def rows(self) -> list[Self]:
        return self.beams or [self]

    @property
    def length_to_admit(self) -> int:
        """Beams that had less room would be preempted again before they had caught up."""
        return max(len(self.tokens) + (self.width > 1), self.reach)

    def followed_by(self, token: int) -> Self:
        """A beam, which has no blocks yet."""
        beam = copy.copy(self)
        beam.tokens, beam.beams, beam._leader = [*self.tokens, token], [], self.leader
        beam.block_tables = {}
        beam.block_hashes = {size: hashes.copy() for size, hashes in self.block_hashes.items()}
        return beam

    @property
    def num_skippable(self) -> int:
        """How many leading tokens may come from the prefix cache. The last must always run."""
        return len(self.tokens) - 1

    def padding_before(self, position: int) -> int:
        return sum(length for end, length in self.padding.items() if end <= position)

    def chunk_end(self, budget: int) -> int:
        """Where a chunk of at most `budget` tokens ends. It never cuts a bidirectional range."""
        end = min(self.num_computed + budget, len(self.tokens))
        end = min([end, *(edge for edge in self.padding if edge > self.num_computed)])
        cut = (span.start for span in self.bidirectional_ranges if span.start < end < span.stop)
        return max(next(cut, end), self.num_computed)


def padding_for(ranges: Iterable[range], chunk_size: int) -> dict[int, int]:
    """`Sequence.padding`, for those bidirectional ranges."""
    edges = sorted({0, *(edge for each in ranges for edge in (each.start, each.stop))})
    return {end: (start - end) % chunk_size for start, end in pairwise(edges)}
