"""A decoder's KV caches: which layers use which block table, and what a pool of blocks costs."""

import torch

from npu_engine.config import ModelConfig
from npu_engine.device import ops
from npu_engine.device.arrays import Array, Buffer, allocate, dtype_name
from npu_engine.models.attention import GLOBAL_TABLE, LOCAL_TABLE, Attention
from npu_engine.models.decoder import Decoder
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.tasks.generation.drafts import MAX_DRAFT


class KvLayout:
    def __init__(self, decoder: Decoder, config: ModelConfig) -> None:
        self._spec, self._config = decoder.spec, config
        layers = {n: m for n, m in decoder.named_modules() if isinstance(m, Attention)}
        self._table_of = {f"{name}.cache": layer.table for name, layer in layers.items()}

        whole = -(-self._spec.context // config.block_size)
        window = max(layer.window for layer in layers.values())
        longest_write = max(config.prefill_chunk_size, 1 + MAX_DRAFT)
        # One block more, so that a step never writes to a block whose old content it still reads.
        ring = -(-(window + longest_write) // config.block_size) + 1
        widths = {GLOBAL_TABLE: whole, LOCAL_TABLE: min(ring, whole)}
        self.table_widths = {t: n for t, n in widths.items() if t in self._table_of.values()}

    @property
    def blocks_per_sequence(self) -> int:
        """The smallest pool that holds one full context."""
        return max(self.table_widths.values())

    def context(self, pool: int) -> int:
        fits = pool >= self.blocks_per_sequence
        return self._spec.context if fits else pool * self._config.block_size

    def blocks(self, pool: int) -> dict[str, int]:
        """By table. Sliding layers have no use for more than a ring for each running sequence."""
        seqs = self._config.max_num_seqs
        return {
            table: min(pool, seqs * width) if table == LOCAL_TABLE else pool
            for table, width in self.table_widths.items()
        }

    def nbytes(self, pool: int) -> int:
        return sum(buffer.nbytes for buffer in self._buffers(pool).values())

    def allocate(self, pool: int) -> dict[str, Array]:
        # With huge pages, all layers would fault one in on the same step, and stall it.
        return {
            name: buffer.view(allocate(buffer.nbytes, huge_pages=False))
            for name, buffer in self._buffers(pool).items()
        }

    def cache_groups(self, pool: int) -> list[PagedCache]:
        # A ring forgets, so a prefix's blocks would not hold all that continuing it needs.
        reuses = self._config.enable_prefix_caching and LOCAL_TABLE not in self.table_widths
        return [
            PagedCache(
                blocks,
                self._config.block_size,
                name=table,
                prefix_caching=reuses,
                ring=self.table_widths[table] if table == LOCAL_TABLE else None,
            )
            for table, blocks in self.blocks(pool).items()
        ]

    def _buffers(self, pool: int) -> dict[str, Buffer]:
        spec, config = self._spec, self._config
        dtype = dtype_name(getattr(torch, config.float_format))
        by_table = {
            table: Buffer(
                ops.cache_shape(n, spec.kv_heads, config.block_size, spec.head_dim), dtype
            )
            for table, n in self.blocks(pool).items()
        }
        return {name: by_table[table] for name, table in self._table_of.items()}
