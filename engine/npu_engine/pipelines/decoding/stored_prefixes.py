"""Copies the prefix cache to disk as it fills, and back when a prompt can use what is there."""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.runtime.job import run_for_a_turn
from npu_engine.scheduling.cache_groups import CacheGroup, PagedCache, common_prefix
from npu_engine.scheduling.sequence import Sequence
from npu_engine.weights.block_files import BlockFiles

_writer = ThreadPoolExecutor(1, "npuserve-prefixes")  # The process waits for it at exit.


def wait_for_writes() -> None:
    with suppress(RuntimeError):  # At exit, it has finished already.
        _writer.submit(lambda: None).result()


class _Pending(NamedTuple):
    group: PagedCache
    key: bytes
    block: int
    generation: int
    used_ns: int


class StoredPrefixes(CacheGroup):
    """It comes after the groups that it copies, and holds none of their blocks."""

    def __init__(self, files: BlockFiles, arrays: Mapping[PagedCache, list[Array]]) -> None:
        """Each of a group's `arrays` is [blocks, ...]."""
        self._files, self._arrays = files, arrays
        self._admitted_ns: dict[Sequence, int] = {}

    def can_admit(
        self, sequence: Sequence, prefix: int, num_staying: int, leaving: Iterable[Sequence]
    ) -> bool:
        return True

    def restore(self, sequence: Sequence) -> bool:
        """Blocks come back as free ones with a hash, where admission then finds them.

        The sequence fits, so the blocks that it needs do not evict each other.
        """
        has_block = [(g, partial(self._has, g, sequence)) for g in self._arrays]
        prefix = common_prefix(
            sequence, [partial(group.longest_prefix, has_block=has) for group, has in has_block]
        )
        missing = []
        for group in self._arrays:
            for index in group.blocks_needed(prefix):
                if (
                    block := group.pool.find(block_hash := group.block_hash(sequence, index))
                ) is None:
                    missing.append((group, block_hash))
                else:  # It becomes the last to be evicted.
                    group.pool.share(block)
                    group.pool.release([block])
        run_for_a_turn(self._read(missing))
        return bool(missing)

    def admit(self, sequence: Sequence, prefix: int) -> None:
        self._admitted_ns[sequence] = time.time_ns()
        self._keep(sequence, {group: group.blocks_needed(prefix) for group in self._arrays})

    def fork(self, parent: Sequence, beam: Sequence) -> None:
        self._admitted_ns[beam] = self._admitted_ns[parent]

    def commit(self, sequence: Sequence, start: int, end: int) -> None:
        self._keep(sequence, {group: group.blocks_filled(start, end) for group in self._arrays})

    def release(self, sequence: Sequence) -> None:
        del self._admitted_ns[sequence]

    def _has(self, group: PagedCache, sequence: Sequence, index: int) -> bool:
        block_hash = group.block_hash(sequence, index)
        return group.pool.find(block_hash) is not None or self._files.has(_key(group, block_hash))

    def _read(self, missing: list[tuple[PagedCache, bytes]]) -> Iterator[None]:
        for group, block_hash in missing:
            nbytes = sum(array[0].nbytes for array in self._arrays[group])
            if (content := self._files.read(_key(group, block_hash), nbytes)) is None:
                return
            block = group.pool.allocate()
            for place in self._bytes_of(group, block):
                place[:], content = content[: len(place)], content[len(place) :]
            group.pool.publish(block, block_hash)
            group.pool.release([block])
            yield

    def _keep(self, sequence: Sequence, indices: Mapping[PagedCache, range]) -> None:
        pending = []
        for group, span in indices.items():
            for index in span:
                if (
                    block := group.pool.find(block_hash := group.block_hash(sequence, index))
                ) is not None:
                    # A later block counts as older, since it is of no use without the earlier ones.
                    used_ns = self._admitted_ns[sequence] - group.end_of(index)
                    key, generation = _key(group, block_hash), group.pool.generations[block]
                    pending.append(_Pending(group, key, block, generation, used_ns))
        if pending:
            with suppress(RuntimeError):  # The process is ending.
                _writer.submit(self._write, pending)

    def _write(self, pending: list[_Pending]) -> None:
        """On the writer's thread. A block that was handed out again meanwhile is skipped."""
        for group, key, block, generation, used_ns in pending:
            if not self._files.touch(key, used_ns):
                content = np.concatenate(self._bytes_of(group, block))
                if group.pool.generations[block] == generation:
                    self._files.write(key, content, used_ns)

    def _bytes_of(self, group: PagedCache, block: int) -> list[Array]:
        return [array[block].reshape(-1).view(np.uint8) for array in self._arrays[group]]


def _key(group: PagedCache, block_hash: bytes) -> bytes:
    return group.name.encode() + block_hash
