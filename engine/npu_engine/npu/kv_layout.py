"""A decoder's KV caches: which layers use which block table, and what a pool of blocks costs."""

from bisect import bisect_right
from collections.abc import Mapping

import numpy as np

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import Array, Buffer, round_up
from npu_engine.device.call_rules import CallRules
from npu_engine.device.ops import PAGE, state_shape
from npu_engine.models.attention import CROSS_TABLE, GLOBAL_TABLE, LOCAL_TABLE, STATE_TABLE
from npu_engine.models.decoder import Decoder
from npu_engine.models.layers import Recurrence
from npu_engine.npu.caches import cache_buffer, caching_layers, encoder_caches
from npu_engine.scheduling.beam_limits import BeamLimits
from npu_engine.scheduling.cache_groups import BlockCopier, CacheGroup, PagedCache
from npu_engine.scheduling.drafts import MAX_DRAFT
from npu_engine.scheduling.slots import Slots
from npu_engine.scheduling.windows import StateCache, WindowCache

# Of the memory that the weights leave: what the pools take by default, since the prefix cache
# fills them in time, and what they may take so that one full context fits.
_USUAL_SHARE = 0.25
_LARGEST_SHARE = 0.75
_SNAPSHOT_TOKENS = 256  # A recurrence's state is kept this often, for the prefix cache.
_HISTORY_TOKENS = 8192  # What the groups that forget can keep at least, if the pool is that large.


class KvLayout:
    """On the host."""

    least_pool = 1

    def __init__(self, decoder: Decoder, config: ModelConfig) -> None:
        self._spec, self._config = decoder.spec, config
        self._layers = caching_layers(decoder.body, "body")
        modules = decoder.body.named_modules(prefix="body")
        self._states = {f"{n}.state": m.sizes for n, m in modules if isinstance(m, Recurrence)}
        self._encoder, self.has_encoder = decoder.encoder, decoder.encoder is not None
        self._window = self._spec.longest_window
        self._block_sizes = {
            GLOBAL_TABLE: config.block_size,
            LOCAL_TABLE: config.block_size if config.on_host else config.prefill_chunk_size,
            CROSS_TABLE: (self._spec.encoder or self._spec).context,
            STATE_TABLE: _SNAPSHOT_TOKENS // config.block_size * config.block_size
            or _SNAPSHOT_TOKENS,
        }

        widths = {table: -(-self._spec.context // n) for table, n in self._block_sizes.items()}
        longest_write = max(config.prefill_chunk_size, 1 + MAX_DRAFT)
        for table, reach in {LOCAL_TABLE: self._window, STATE_TABLE: 0}.items():
            # One block more, so that a step never writes to a block that it still reads.
            ring = -(-(reach + longest_write) // self._block_sizes[table]) + 1
            widths[table] = min(ring, widths[table])
        widths[CROSS_TABLE] = 1
        used = {layer.table for layer in self._layers.values()}
        used |= {STATE_TABLE} if self._states else set()
        self.table_widths = {table: width for table, width in widths.items() if table in used}

    @property
    def blocks_per_sequence(self) -> int:
        """The smallest pool that holds one full context."""
        tokens = max(width * self._tokens_in(table) for table, width in self.table_widths.items())
        return -(-tokens // self._config.block_size)

    @property
    def largest_pool(self) -> int:
        """That running sequences can fill, with what they leave to the prefix cache."""
        seqs = self._config.max_num_seqs
        history = min(seqs * self._spec.context, _HISTORY_TOKENS) if self._caches_prefixes else 0
        return max(seqs * self.blocks_per_sequence, history // self._config.block_size)

    def default_pool(self, budget: int) -> int:
        def fitting(most: int, share: float) -> int:
            return bisect_right(range(1, most + 1), budget * share, key=self.nbytes)

        usual = fitting(self.largest_pool, _USUAL_SHARE)
        return max(usual, fitting(self.blocks_per_sequence, _LARGEST_SHARE), 1)

    def context(self, num_blocks: int) -> int:
        fits = self._usable(num_blocks) >= self.blocks_per_sequence
        return self._spec.context if fits else self._usable(num_blocks) * self._config.block_size

    def full_sequences(self, num_blocks: int) -> int:
        return min(self._usable(num_blocks) // self.blocks_per_sequence, self._config.max_num_seqs)

    def blocks(self, num_blocks: int) -> dict[str, int]:
        """By table. A running sequence has use for no more than a ring, or a slot."""
        seqs = self._config.max_num_seqs

        def rings(table: str) -> int:
            ring = self.table_widths.get(table, 0)
            history = ring + _HISTORY_TOKENS // self._block_sizes[table]
            useful = max(seqs * ring, history if self._caches_prefixes else 0)
            return min(-(-num_blocks * self._config.block_size // self._tokens_in(table)), useful)

        counts = {
            GLOBAL_TABLE: num_blocks,
            LOCAL_TABLE: rings(LOCAL_TABLE),
            STATE_TABLE: rings(STATE_TABLE),
            # Few answers fill half their context.
            CROSS_TABLE: min(seqs, -(-2 * num_blocks // self.blocks_per_sequence)),
        }
        return {table: counts[table] for table in self.table_widths}

    def stored_blocks(self, num_blocks: int) -> dict[str, int]:
        """With those that no sequence can hold."""
        blocks = self.blocks(num_blocks)
        if self._states and self._config.speculates:
            blocks[STATE_TABLE] += MAX_DRAFT
        return blocks

    def call_rules(self, num_blocks: int) -> CallRules | None:
        return None

    def nbytes(self, num_blocks: int) -> int:
        return sum(buffer.nbytes for buffer in self.buffers(num_blocks).values())

    def device_memory(self, num_blocks: int) -> dict[str, int]:
        """On each device, by purpose."""
        return {"kv_blocks": self.nbytes(num_blocks)}

    def device_bytes(self, num_blocks: int) -> int:
        return sum(self.device_memory(num_blocks).values())

    def buffers(self, num_blocks: int) -> dict[str, Buffer]:
        blocks, sizes = self.stored_blocks(num_blocks), self._block_sizes
        kv_format = self._config.kv_format
        buffers = {
            name: cache_buffer(layer.spec, kv_format, blocks[layer.table], sizes[layer.table])
            for name, layer in self._layers.items()
        }
        for name, matrices in self._states.items():
            buffers[name] = Buffer(state_shape(blocks[STATE_TABLE], *matrices), "float32")
        if self._encoder:
            frames = self._block_sizes[CROSS_TABLE]
            buffers |= encoder_caches(self._encoder, self._config, 1, frames, prefix="encoder")
        return buffers

    def cache_groups(self, num_blocks: int, caches: Mapping[str, Array]) -> list[CacheGroup]:
        """For the scheduler. `caches` are the arrays that `buffers` describes, if they exist."""
        groups: list[CacheGroup] = []
        reuse = self._caches_prefixes
        for table, blocks in self.blocks(num_blocks).items():
            size, ring = self._block_sizes[table], self.table_widths[table]
            copy = _copier(self.arrays_of(table, caches) if caches else [], table != STATE_TABLE)
            if table == CROSS_TABLE:
                groups.append(Slots(table, blocks, idle_first=True))
            elif table == LOCAL_TABLE:
                groups.append(
                    WindowCache(
                        blocks,
                        size,
                        copy,
                        ring=ring,
                        lookback=self._window - 1,
                        name=table,
                        prefix_caching=reuse,
                    )
                )
            elif table == STATE_TABLE:
                groups.append(
                    StateCache(blocks, size, copy, ring=ring, name=table, prefix_caching=reuse)
                )
            else:
                groups.append(self._global_cache(blocks, reuse, copy))
        return groups

    def beam_limits(self, num_blocks: int) -> BeamLimits:
        groups = self.cache_groups(num_blocks, {})
        return BeamLimits(self._config.max_num_seqs, self.context(num_blocks), groups)

    def arrays_of(self, table: str, caches: Mapping[str, Array]) -> list[Array]:
        """Those of the `caches` in which that table's blocks lie."""
        names = [name for name, layer in self._layers.items() if layer.table == table]
        return [caches[name] for name in [*names, *(self._states if table == STATE_TABLE else ())]]

    @property
    def _caches_prefixes(self) -> bool:
        # Behind an encoder, a prefix is a token or two. An NPU has no room for what is forgotten.
        is_possible = self._config.on_host or list(self.table_widths) == [GLOBAL_TABLE]
        return self._config.enable_prefix_caching and is_possible and not self.has_encoder

    def _tokens_in(self, table: str) -> int:
        """How much of the pool, in tokens, one of this table's blocks stands for."""
        if table != STATE_TABLE:
            return self._config.block_size
        return min(self._block_sizes[table], round_up(self._spec.context, self._config.block_size))

    def _global_cache(self, blocks: int, prefix_caching: bool, copy: BlockCopier) -> PagedCache:
        size = self._config.block_size
        return PagedCache(blocks, size, copy, name=GLOBAL_TABLE, prefix_caching=prefix_caching)

    def _usable(self, num_blocks: int) -> int:
        return num_blocks


def _copier(arrays: list[Array], is_paged: bool) -> BlockCopier:
    def copy(source: int, target: int, tokens: int) -> None:
        # Whole pages, which lie in order of position for either executor.
        part = np.s_[:, :, : round_up(tokens, PAGE)] if is_paged else ...
        for array in arrays:
            array[target][part] = array[source][part]

    return copy
