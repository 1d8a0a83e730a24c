"""The kinds of state that a running sequence holds. Its groups are admitted and freed together."""

import hashlib
from array import array
from typing import Protocol

from npu_engine.scheduling.blocks import BlockPool
from npu_engine.scheduling.sequence import Sequence


class CacheGroup(Protocol):
    def can_admit(self, sequence: Sequence, running: int) -> bool:
        """Whether its tokens fit now, beside that many running sequences."""

    def admit(self, sequence: Sequence) -> None:
        """Take room for its tokens, and count those already cached as computed."""

    def grow(self, sequence: Sequence, length: int) -> bool:
        """Take room for `length` tokens, if there is any."""

    def commit(self, sequence: Sequence, before: int) -> None:
        """Note that its tokens from `before` up to `computed` are now cached."""

    def release(self, sequence: Sequence) -> None: ...


class PagedCache:
    """Blocks for a sequence's tokens. Sequences with a common prefix share the full ones.

    For sliding-window layers, a sequence holds at most `ring` blocks, and writes round them.
    """

    def __init__(
        self,
        blocks: int,
        block_size: int,
        *,
        name: str = "paged",
        prefix_caching: bool = True,
        ring: int | None = None,
    ) -> None:
        self.name = name
        self.pool = BlockPool(blocks)
        self._ring = ring
        self._block_size = block_size
        self._prefix_caching = prefix_caching
        self._hash_span = block_size
        # A spare block for each running sequence, or their next step would undo an admission.
        # Rings stop growing, and their pool has none to spare.
        self._spare_blocks = 0 if ring else 1

    def can_admit(self, sequence: Sequence, running: int) -> bool:
        held_by_others = sum(self.pool.holders(block) > 0 for block in self._prefix(sequence))
        needed = self._blocks_for(len(sequence.tokens)) - held_by_others
        return needed + self._spare_blocks * running <= self.pool.free

    def admit(self, sequence: Sequence) -> None:
        sequence.blocks[self.name] = prefix = self._prefix(sequence)
        for block in prefix:
            self.pool.share(block)
        sequence.computed = len(prefix) * self._block_size
        self.grow(sequence, len(sequence.tokens))

    def grow(self, sequence: Sequence, length: int) -> bool:
        blocks = sequence.blocks[self.name]
        missing = self._blocks_for(length) - len(blocks)
        if missing > self.pool.free:
            return False
        blocks += [self.pool.allocate() for _ in range(missing)]
        return True

    def commit(self, sequence: Sequence, before: int) -> None:
        if self._prefix_caching:
            for index in range(before // self._block_size, sequence.computed // self._block_size):
                if self.pool.find(block_hash := self._hash(sequence, index)) is None:
                    self.pool.publish(sequence.blocks[self.name][index], block_hash)

    def release(self, sequence: Sequence) -> None:
        # Tail first: a block is of no use once one before it has been evicted.
        self.pool.release(reversed(sequence.blocks.pop(self.name)))

    def _blocks_for(self, tokens: int) -> int:
        blocks = -(-tokens // self._block_size)
        return min(blocks, self._ring or blocks)

    def _prefix(self, sequence: Sequence) -> list[int]:
        blocks = []
        reusable = sequence.reusable_tokens if self._prefix_caching else 0
        for index in range(reusable // self._block_size):
            block = self.pool.find(self._hash(sequence, index))
            if block is None:
                break
            blocks.append(block)
        return blocks

    def _hash(self, sequence: Sequence, index: int) -> bytes:
        """Covers one span of tokens, all that came before them, and the sequence's keys."""
        hashes = sequence.block_hashes
        while len(hashes) <= index:
            parent = (
                hashes[-1]
                if hashes
                else hashlib.sha256(repr(sequence.cache_keys).encode()).digest()
            )
            start = len(hashes) * self._hash_span
            tokens = array("i", sequence.tokens[start : start + self._hash_span])
            span = range(start, start + self._hash_span)
            keys = "".join(f"{at}:{key}" for at, key in sequence.content_keys.items() if at in span)
            hashes.append(hashlib.sha256(parent + tokens.tobytes() + keys.encode()).digest())
        return hashes[index]
