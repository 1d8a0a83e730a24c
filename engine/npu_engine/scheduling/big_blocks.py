"""Prefix caching for an NPU's blocks, which are too big to be filled by most prefixes."""

from collections.abc import Callable

from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.sequence import Sequence

# Takes a source block, a target block, and how many leading tokens to copy.
BlockCopier = Callable[[int, int, int], None]


class BigBlockCache(PagedCache):
    """Prefixes match by the chunk. Full blocks are shared, and a part of one is copied."""

    def __init__(
        self,
        blocks: int,
        block_size: int,
        chunk_size: int,
        copy: BlockCopier,
        *,
        name: str = "paged",
        prefix_caching: bool = True,
    ) -> None:
        super().__init__(blocks, block_size, name=name, prefix_caching=prefix_caching)
        self._copy = copy
        self._hash_span = chunk_size
        self._spare_blocks = 0  # A sequence seldom needs another.

    def admit(self, sequence: Sequence) -> None:
        shared = len(self._prefix(sequence))
        source, length = self._longest_match(sequence, shared)
        super().admit(sequence)
        if length:
            # The source may have just been evicted, but nothing has been written since.
            target = sequence.blocks[self.name][shared]
            if target != source:
                self._copy(source, target, length)
            sequence.computed += length
            self.commit(sequence, sequence.computed - length)

    def commit(self, sequence: Sequence, before: int) -> None:
        """A hash moves to the newest block that holds it, which will be evicted last."""
        span = self._hash_span
        if self._prefix_caching:
            for index in range(before // span, sequence.computed // span):
                block = sequence.blocks[self.name][index * span // self._block_size]
                self.pool.publish(block, self._hash(sequence, index))

    def _prefix(self, sequence: Sequence) -> list[int]:
        blocks: list[int] = []
        while (match := self._longest_match(sequence, len(blocks)))[1] == self._block_size:
            blocks.append(match[0])
        return blocks

    def _longest_match(self, sequence: Sequence, index: int) -> tuple[int, int]:
        """A block that begins as the sequence's block `index` does, and for how many tokens."""
        start, span = index * self._block_size, self._hash_span
        reusable = sequence.reusable_tokens if self._prefix_caching else 0
        for length in range(min(reusable - start, self._block_size) // span * span, 0, -span):
            block = self.pool.find(self._hash(sequence, (start + length) // span - 1))
            if block is not None:
                return block, length
        return 0, 0
