"""Prefix caching for an NPU's blocks, which are too big to be filled by most prefixes."""

from npu_engine.scheduling.cache_groups import BlockCopier, PagedCache
from npu_engine.scheduling.sequence import Sequence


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
        super().__init__(blocks, block_size, copy, name=name, prefix_caching=prefix_caching)
        self._tokens_per_hash = chunk_size
        self._spare_blocks = 0  # A sequence seldom needs another.

    def cached_prefix(self, sequence: Sequence, limit: int) -> int:
        limit = min([limit, *sequence.padding])  # Later chunks start at other places.
        whole, chunk = super().cached_prefix(sequence, limit), self._tokens_per_hash
        longest = min(limit, whole + self._block_size) // chunk * chunk
        ends = range(longest, whole, -chunk)
        return next((end for end in ends if self._find(sequence, end) is not None), whole)

    def admit(self, sequence: Sequence, prefix: int) -> None:
        index, length = divmod(prefix, self._block_size)
        source = self._find(sequence, prefix) if length else None
        super().admit(sequence, prefix)
        if source is not None:
            # The source may have just been evicted, but nothing has been written since.
            if (target := sequence.block_tables[self.name][index]) != source:
                self._copy(source, target, length)
            self.commit(sequence, prefix - length, prefix)

    def _padding(self, sequence: Sequence) -> int:
        return sum(sequence.padding.values())

    def commit(self, sequence: Sequence, start: int, end: int) -> None:
        """A hash moves to the newest block that holds it, which will be evicted last."""
        chunk = self._tokens_per_hash
        if self._prefix_caching:
            for index in range(start // chunk, end // chunk):
                block = sequence.block_tables[self.name][index * chunk // self._block_size]
                self.pool.publish(block, self.block_hash(sequence, index))
