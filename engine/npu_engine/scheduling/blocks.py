"""Reference-counted KV blocks. A freed block keeps its hash: the free list is the cache."""

from collections import Counter, OrderedDict
from collections.abc import Iterable


class BlockPool:
    """Every block is in one of four states: held, blank, untouched, or free with a hash."""

    def __init__(self, size: int) -> None:
        self.size = size
        # How often each block was handed out. While that stands, a published block's bytes do too.
        self.generations = Counter[int]()
        self._holders: dict[int, int] = {}
        self._blank: list[int] = []
        self._untouched = 0  # This block and all above it, whose memory is not yet resident.
        self._evictable: OrderedDict[int, None] = OrderedDict()  # Least recently used first.
        self._block_of: dict[bytes, int] = {}
        self._hashes_of: dict[int, set[bytes]] = {}

    @property
    def free(self) -> int:
        return self.size - len(self._holders)

    @property
    def cached(self) -> int:
        """The free blocks that could still be found by a hash."""
        return len(self._evictable)

    def holders(self, block: int) -> int:
        return self._holders.get(block, 0)

    def allocate(self) -> int:
        if self._blank:
            block = self._blank.pop()
        elif self._untouched < self.size:
            block = self._untouched
            self._untouched += 1
        else:
            block, _ = self._evictable.popitem(last=False)
            for block_hash in self._hashes_of.pop(block):
                del self._block_of[block_hash]
        self._holders[block] = 1
        self.generations[block] += 1
        return block

    def find(self, block_hash: bytes) -> int | None:
        return self._block_of.get(block_hash)

    def share(self, block: int) -> None:
        self._evictable.pop(block, None)
        self._holders[block] = self.holders(block) + 1

    def publish(self, block: int, block_hash: bytes) -> None:
        """Register a held block under a hash. The tokens that it covers must not be rewritten."""
        if (earlier := self._block_of.get(block_hash)) is not None:
            self._hashes_of[earlier].remove(block_hash)
            if not self._hashes_of[earlier]:
                del self._hashes_of[earlier]
                if earlier in self._evictable:
                    del self._evictable[earlier]
                    self._blank.append(earlier)
        self._block_of[block_hash] = block
        self._hashes_of.setdefault(block, set()).add(block_hash)

    def release(self, blocks: Iterable[int]) -> None:
        """The first ones given are the first to be evicted."""
        for block in blocks:
            self._holders[block] -= 1
            if self._holders[block] == 0:
                del self._holders[block]
                if block in self._hashes_of:
                    self._evictable[block] = None
                else:
                    self._blank.append(block)
