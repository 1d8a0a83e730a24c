"""The kinds of state that a running sequence holds. Its groups are admitted and freed together."""

import hashlib
from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Iterable

from npu_engine.scheduling.blocks import BlockPool
from npu_engine.scheduling.sequence import Sequence

# Takes a source block, a target block, and how many leading tokens to copy.
BlockCopier = Callable[[int, int, int], None]


class CacheGroup(ABC):
    """The defaults are those of a state that does not grow with the tokens."""

    def cached_prefix(self, sequence: Sequence, limit: int) -> int:
        """The most leading tokens, up to `limit`, that this group would let it skip."""
        return limit

    def will_cache(self, other: Sequence, sequence: Sequence, prefix: int) -> bool:
        """Whether `other` is about to compute the block that follows `sequence`'s prefix."""
        return False

    @abstractmethod
    def can_admit(
        self, sequence: Sequence, prefix: int, num_staying: int, leaving: Iterable[Sequence]
    ) -> bool:
        """Whether it would fit with its beams, once the rows in `leaving` were released."""

    def restore(self, sequence: Sequence) -> bool:
        """Spend a turn on caching more of a sequence that fits. False if there is no more."""
        return False

    @abstractmethod
    def admit(self, sequence: Sequence, prefix: int) -> None:
        """Take room for its tokens. The first `prefix` of them come from the cache."""

    def reserve(self, sequence: Sequence, length: int) -> bool:
        """Take room for `length` tokens, if there is any."""
        return True

    @abstractmethod
    def fork(self, parent: Sequence, beam: Sequence) -> None:
        """Let a beam share all that its parent holds. That takes no more room."""

    def unshare(self, beam: Sequence) -> bool:
        """Make the place of its next token its own, if there is room. Call `reserve` first."""
        return True

    def commit(self, sequence: Sequence, start: int, end: int) -> None:  # noqa: B027
        """Note that those of its tokens have been computed."""

    @abstractmethod
    def release(self, sequence: Sequence) -> None: ...


class PagedCache(CacheGroup):
    """Blocks for a sequence's tokens. Sequences with a common prefix share the full ones.

    Beams also share the block that is being filled, and copy it when they write to it.
    """

    def __init__(
        self,
        blocks: int,
        block_size: int,
        copy: BlockCopier,
        *,
        name: str = "paged",
        prefix_caching: bool = True,
    ) -> None:
        self.name = name
        self.pool = BlockPool(blocks)
        self._block_size, self._copy = block_size, copy
        self._prefix_caching = prefix_caching
        self._tokens_per_hash = block_size
        # A spare block for each running row, or their next step would undo an admission.
        self._spare_blocks = 1

    def cached_prefix(self, sequence: Sequence, limit: int) -> int:
        return self.longest_prefix(
            limit, lambda index: self._find(sequence, self.end_of(index)) is not None
        )

    def longest_prefix(self, limit: int, has_block: Callable[[int], bool]) -> int:
        """The same, if it had the blocks at those indices of the sequence."""
        count = limit // self._block_size
        return next((i for i in range(count) if not has_block(i)), count) * self._block_size

    def blocks_needed(self, prefix: int) -> range:
        """The indices of the blocks from which a sequence goes on after that prefix."""
        return self.blocks_filled(0, prefix)

    def blocks_filled(self, start: int, end: int) -> range:
        return range(start // self._block_size, end // self._block_size)

    def end_of(self, index: int) -> int:
        return (index + 1) * self._block_size

    def will_cache(self, other: Sequence, sequence: Sequence, prefix: int) -> bool:
        index, end = prefix // self._tokens_per_hash, prefix + self._tokens_per_hash
        return (
            self._prefix_caching
            and other.num_computed < end <= min(len(other.tokens), sequence.num_skippable)
            and self.block_hash(other, index) == self.block_hash(sequence, index)
        )

    def can_admit(
        self, sequence: Sequence, prefix: int, num_staying: int, leaving: Iterable[Sequence]
    ) -> bool:
        released = Counter(block for each in leaving for block in each.block_tables[self.name])
        freed = sum(count == self.pool.holders(block) for block, count in released.items())
        cached = self._cached_blocks(sequence, prefix)
        shared = sum(self.pool.holders(block) > released[block] for block in cached)
        padding = self._padding(sequence)
        common = (len(sequence.tokens) + padding) // self._block_size
        own = self._blocks_for(sequence.length_to_admit + padding) - common
        needed = common + sequence.width * own - shared
        return needed + self._spare_blocks * num_staying <= self.pool.free + freed

    def admit(self, sequence: Sequence, prefix: int) -> None:
        sequence.block_tables[self.name] = cached = self._cached_blocks(sequence, prefix)
        for block in cached:
            self.pool.share(block)
        self.reserve(sequence, len(sequence.tokens))

    def reserve(self, sequence: Sequence, length: int) -> bool:
        blocks = sequence.block_tables[self.name]
        missing = self._blocks_for(length + self._padding(sequence)) - len(blocks)
        if missing > self.pool.free:
            return False
        blocks += [self.pool.allocate() for _ in range(missing)]
        return True

    def fork(self, parent: Sequence, beam: Sequence) -> None:
        beam.block_tables[self.name] = blocks = parent.block_tables[self.name].copy()
        for block in blocks:
            self.pool.share(block)

    def unshare(self, beam: Sequence) -> bool:
        index, written = divmod(beam.num_computed + self._padding(beam), self._block_size)
        blocks, entry = beam.block_tables[self.name], self._entry(index)
        if self.pool.holders(shared := blocks[entry]) > 1:
            if not self.pool.free:
                return False
            blocks[entry] = self.pool.allocate()
            self._copy(shared, blocks[entry], written)
            self.pool.release([shared])
        return True

    def commit(self, sequence: Sequence, start: int, end: int) -> None:
        if self._prefix_caching:
            for index in self.blocks_filled(start, end):
                if self.pool.find(block_hash := self.block_hash(sequence, index)) is None:
                    self.pool.publish(self._block(sequence, index), block_hash)

    def release(self, sequence: Sequence) -> None:
        # Tail first: a block is of no use once one before it has been evicted.
        self.pool.release(reversed(sequence.block_tables.pop(self.name)))

    def _block(self, sequence: Sequence, index: int) -> int:
        return sequence.block_tables[self.name][self._entry(index)]

    def _entry(self, index: int) -> int:
        """Where a sequence's table has its block of that index."""
        return index

    def _padding(self, sequence: Sequence) -> int:
        """The positions that it takes besides its tokens'."""
        return 0

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._block_size)

    def _cached_blocks(self, sequence: Sequence, limit: int) -> list[int]:
        """The full blocks that hold its leading tokens, up to `limit` of those."""
        blocks = []
        for end in range(self._block_size, limit + 1, self._block_size):
            if (block := self._find(sequence, end)) is None:
                break
            blocks.append(block)
        return blocks

    def _find(self, sequence: Sequence, end: int) -> int | None:
        """A block that holds the last of the sequence's first `end` tokens."""
        index = end // self._tokens_per_hash - 1
        return self.pool.find(self.block_hash(sequence, index)) if self._prefix_caching else None

    def block_hash(self, sequence: Sequence, index: int) -> bytes:
        """Covers one run of tokens, all that came before them, and the sequence's keys."""
        hashes = sequence.block_hashes.setdefault(size := self._tokens_per_hash, [])
        while len(hashes) <= index:
            parent = hashes[-1] if hashes else _digest(repr(sequence.cache_keys).encode())
            run = range(len(hashes) * size, (len(hashes) + 1) * size)
            tokens = array("i", sequence.tokens[run.start : run.stop]).tobytes()
            keys = "".join(
                f"{at}:{key}" for at, key in sequence.cache_keys_from.items() if at in run
            )
            hashes.append(_digest(parent + tokens + keys.encode()))
        return hashes[index]


def common_prefix(sequence: Sequence, groups: list[Callable[[int], int]]) -> int:
    """Each gives its longest prefix up to a limit.

    A group that forgets may lack a shorter prefix, so all are asked until they agree.
    """
    prefix = sequence.num_skippable
    while (least := min(longest(prefix) for longest in groups)) < prefix:
        prefix = least
    return prefix


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
