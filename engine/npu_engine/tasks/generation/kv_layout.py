"""A decoder's KV caches: which layers use which block table, and what a pool of blocks costs."""

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Buffer
from npu_engine.models.attention import (
    GLOBAL_TABLE,
    LOCAL_TABLE,
    SOURCE_TABLE,
    Attention,
    CrossAttention,
)
from npu_engine.models.decoder import Decoder
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.slots import Slots
from npu_engine.tasks.caches import cache_buffer, encoder_caches
from npu_engine.tasks.generation.drafts import MAX_DRAFT


class KvLayout:
    def __init__(self, decoder: Decoder, config: ModelConfig) -> None:
        self._spec, self._config = decoder.spec, config
        self._table_of = {
            f"{name}.cache": layer.table
            for name, layer in decoder.body.named_modules(prefix="body")
            if isinstance(layer, Attention | CrossAttention)
        }
        self._encoder = decoder.encoder

        whole = -(-self._spec.context // config.block_size)
        window = max(map(self._spec.window_of, self._spec.layers))
        longest_write = max(config.prefill_chunk_size, 1 + MAX_DRAFT)
        # One block more, so that a step never writes to a block whose old content it still reads.
        ring = -(-(window + longest_write) // config.block_size) + 1
        widths = {GLOBAL_TABLE: whole, LOCAL_TABLE: min(ring, whole), SOURCE_TABLE: 1}
        self.table_widths = {t: n for t, n in widths.items() if t in self._table_of.values()}

    @property
    def blocks_per_sequence(self) -> int:
        """The smallest pool that holds one full context."""
        return max(self.table_widths.values())

    def context(self, pool: int) -> int:
        fits = pool >= self.blocks_per_sequence
        return self._spec.context if fits else pool * self._config.block_size

    def blocks(self, pool: int) -> dict[str, int]:
        """By table. No more than a ring, or a slot, is of use to each running sequence."""
        seqs = self._config.max_num_seqs
        counts = {
            GLOBAL_TABLE: pool,
            LOCAL_TABLE: min(pool, seqs * self.table_widths.get(LOCAL_TABLE, 0)),
            # Few answers fill half their context.
            SOURCE_TABLE: min(seqs, -(-2 * pool // self.blocks_per_sequence)),
        }
        return {table: counts[table] for table in self.table_widths}

    def nbytes(self, pool: int) -> int:
        return sum(buffer.nbytes for buffer in self.buffers(pool).values())

    def buffers(self, pool: int) -> dict[str, Buffer]:
        spec, config = self._spec, self._config
        source = (spec.encoder or spec).context
        by_table = {
            table: cache_buffer(
                spec, config, blocks, source if table == SOURCE_TABLE else config.block_size
            )
            for table, blocks in self.blocks(pool).items()
        }
        buffers = {name: by_table[table] for name, table in self._table_of.items()}
        if self._encoder:
            buffers |= encoder_caches(self._encoder, config, 1, source, prefix="encoder")
        return buffers

    def cache_groups(self, pool: int) -> list[PagedCache | Slots]:
        # A ring forgets, so a prefix's blocks would not hold all that continuing it needs. Behind
        # an encoder, a prefix is a token or two.
        reuses = self._config.enable_prefix_caching and list(self.table_widths) == [GLOBAL_TABLE]
        return [
            Slots(table, blocks, thrifty=True)
            if table == SOURCE_TABLE
            else PagedCache(
                blocks,
                self._config.block_size,
                name=table,
                prefix_caching=reuses,
                ring=self.table_widths[table] if table == LOCAL_TABLE else None,
            )
            for table, blocks in self.blocks(pool).items()
        ]
