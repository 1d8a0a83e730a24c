"""Cache groups that forget: a sliding window's KV, and a recurrence's state."""

from collections.abc import Callable, Iterable

from npu_engine.scheduling.cache_groups import BlockCopier, PagedCache
from npu_engine.scheduling.sequence import Sequence


class WindowCache(PagedCache):
    """A sequence holds at most `ring` blocks, and its nth block is entry `n % ring` of its table.

    A token needs the `lookback` tokens before it. A block that falls out of reach goes back to the
    pool with its hash, so a prefix can be reused wherever the blocks just before its end remain.
    """

    def __init__(
        self,
        blocks: int,
        block_size: int,
        copy: BlockCopier,
        *,
        ring: int,
        lookback: int,
        name: str = "window",
        prefix_caching: bool = True,
    ) -> None:
        super().__init__(blocks, block_size, copy, name=name, prefix_caching=prefix_caching)
        self._ring, self._lookback = ring, lookback
        # Entries in all tables. A shared block counts for each holder, who will need its own.
        self._claimed = 0

    def longest_prefix(self, limit: int, has_block: Callable[[int], bool]) -> int:
        end = count = limit // self._block_size if self._prefix_caching else 0
        while count > self._num_forgotten(end * self._block_size):
            if not has_block(count - 1):
                end = count - 1
            count -= 1
        return end * self._block_size

    def blocks_needed(self, prefix: int) -> range:
        return range(self._num_forgotten(prefix), prefix // self._block_size)

    def can_admit(
        self, sequence: Sequence, prefix: int, num_staying: int, leaving: Iterable[Sequence]
    ) -> bool:
        freed = sum(len(each.block_tables[self.name]) for each in leaving)
        needed = sequence.width * self._blocks_for(sequence.length_to_admit)
        return self._claimed - freed + needed <= self.pool.size

    def admit(self, sequence: Sequence, prefix: int) -> None:
        cached = {}
        for index in self.blocks_needed(prefix):
            block = self._find(sequence, (index + 1) * self._block_size)
            assert block is not None
            self.pool.share(block)
            cached[index % self._ring] = block
        entries = range(self._blocks_for(len(sequence.tokens)))
        sequence.block_tables[self.name] = [
            cached[entry] if entry in cached else self.pool.allocate() for entry in entries
        ]
        self._claimed += len(entries)

    def reserve(self, sequence: Sequence, length: int) -> bool:
        missing = max(self._blocks_for(length) - len(sequence.block_tables[self.name]), 0)
        if self._claimed + missing > self.pool.size:
            return False
        self._claimed += missing
        return super().reserve(sequence, length)

    def fork(self, parent: Sequence, beam: Sequence) -> None:
        """The claims may now exceed the pool. If so, `reserve` fails before the next step."""
        super().fork(parent, beam)
        self._claimed += len(beam.block_tables[self.name])

    def commit(self, sequence: Sequence, start: int, end: int) -> None:
        super().commit(sequence, start, end)
        table = sequence.block_tables[self.name]
        for index in range(self._num_forgotten(start), self._num_forgotten(end)):
            self.pool.release([table[index % self._ring]])
            table[index % self._ring] = self.pool.allocate()

    def release(self, sequence: Sequence) -> None:
        self._claimed -= len(sequence.block_tables[self.name])
        super().release(sequence)

    def _entry(self, index: int) -> int:
        return index % self._ring

    def _blocks_for(self, tokens: int) -> int:
        return min(super()._blocks_for(tokens), self._ring)

    def _num_forgotten(self, num_computed: int) -> int:
        """The leading blocks that no later token needs."""
        return max(num_computed - self._lookback, 0) // self._block_size


class StateCache(WindowCache):
    """A block is one slot of state: the state after the latest of the block's tokens.

    So a full block is a snapshot at its border, and the next token reads it and writes to another.
    Drafted tokens write to spare slots past the pool's, since their state cannot be taken back.
    """

    def __init__(
        self,
        blocks: int,
        block_size: int,
        copy: BlockCopier,
        *,
        ring: int,
        name: str = "state",
        prefix_caching: bool = True,
    ) -> None:
        """`copy` copies a whole slot, however many tokens it is asked for."""
        super().__init__(
            blocks,
            block_size,
            copy,
            ring=ring,
            lookback=1,
            name=name,
            prefix_caching=prefix_caching,
        )
        self._drafts: dict[tuple[Sequence, int], int] = {}  # The step's spare slots, by position.

    def route(self, rows: Iterable[tuple[Sequence, int]]) -> list[tuple[int, int]]:
        """For each of a step's positions, the slot that it reads and the one that it writes."""
        self._drafts, routes = {}, []
        for sequence, position in rows:
            if position >= len(sequence.tokens):
                self._drafts[sequence, position] = self.pool.size + len(self._drafts)
            routes.append(
                (self._slot(sequence, max(position - 1, 0)), self._slot(sequence, position))
            )
        return routes

    def commit(self, sequence: Sequence, start: int, end: int) -> None:
        if (spare := self._drafts.pop((sequence, start), None)) is not None:
            self._copy(spare, self._slot(sequence, start), 1)
        super().commit(sequence, start, end)

    def _slot(self, sequence: Sequence, position: int) -> int:
        if (spare := self._drafts.get((sequence, position))) is not None:
            return spare
        return self._block(sequence, position // self._block_size)
