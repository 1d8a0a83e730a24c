"""A decoder's KV caches on an NPU: big blocks, a scratch block, and fixed room for the rest."""

from bisect import bisect_right
from collections import Counter

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import round_up
from npu_engine.device.call_rules import CallRules
from npu_engine.errors import LoadError
from npu_engine.models.attention import CROSS_TABLE, GLOBAL_TABLE, LOCAL_TABLE
from npu_engine.models.decoder import Decoder
from npu_engine.npu.kv_layout import KvLayout
from npu_engine.npu.memory import kv_layer_memory
from npu_engine.npu.profiles import ALIGNMENT
from npu_engine.scheduling.big_blocks import BigBlockCache
from npu_engine.scheduling.cache_groups import BlockCopier, PagedCache

_PURPOSES = {GLOBAL_TABLE: "kv_blocks", LOCAL_TABLE: "sliding_kv", CROSS_TABLE: "cross_kv"}


class NpuKvLayout(KvLayout):
    def __init__(self, decoder: Decoder, config: ModelConfig) -> None:
        super().__init__(decoder, config)
        # With eager attention, a sequence has one block, and this comes to one for each.
        needed = max(self.blocks_per_sequence, config.max_num_seqs) + 1
        self.least_pool = least = min(needed, most := self.largest_pool)
        if config.num_kv_blocks is not None and not least <= config.num_kv_blocks <= most:
            valid = f"from {least} to {most}" if least < most else most
            raise LoadError(
                f"For {config.served_name} on {config.npu}, with a --max-num-seqs of "
                f"{config.max_num_seqs}, --num-kv-blocks must be {valid}, "
                f"not {config.num_kv_blocks}."
            )

    @property
    def blocks_per_sequence(self) -> int:
        return -(-self._spec.context // self._config.block_size)

    def default_pool(self, budget: int) -> int:
        larger = range(self.least_pool + 1, self.largest_pool + 1)
        return self.least_pool + bisect_right(larger, budget, key=self.device_bytes)

    def blocks(self, num_blocks: int) -> dict[str, int]:
        return {
            table: self._usable(num_blocks)
            if table == GLOBAL_TABLE
            else self._config.max_num_seqs * width
            for table, width in self.table_widths.items()
        }

    def stored_blocks(self, num_blocks: int) -> dict[str, int]:
        return {table: blocks + 1 for table, blocks in super().stored_blocks(num_blocks).items()}

    def call_rules(self, num_blocks: int) -> CallRules:
        written = {
            t: self._block_sizes[t] for t in self.table_widths if t in (GLOBAL_TABLE, LOCAL_TABLE)
        }
        return CallRules(written, scratch_blocks=self.blocks(num_blocks))

    def device_memory(self, num_blocks: int) -> dict[str, int]:
        config, sizes = self._config, self._block_sizes
        tokens = {
            GLOBAL_TABLE: num_blocks * config.block_size,
            LOCAL_TABLE: config.max_num_seqs * (self._window + config.prefill_chunk_size),
            CROSS_TABLE: config.max_num_seqs * sizes[CROSS_TABLE],
        }
        memory: Counter[str] = Counter()
        for layer in self._layers.values():
            memory[_PURPOSES[layer.table]] += kv_layer_memory(
                layer.spec, config, tokens[layer.table]
            )
        buffers = self.buffers(num_blocks) if self._states else {}
        for name in self._states:
            memory["states"] += round_up(
                -(-buffers[name].nbytes // config.tensor_parallel_size), ALIGNMENT
            )
        return dict(memory)

    def _global_cache(self, blocks: int, prefix_caching: bool, copy: BlockCopier) -> PagedCache:
        sizes = self._config.block_size, self._config.prefill_chunk_size
        return BigBlockCache(blocks, *sizes, copy, name=GLOBAL_TABLE, prefix_caching=prefix_caching)

    def _usable(self, num_blocks: int) -> int:
        """The largest pool needs no scratch block: a batch with padding leaves room unused."""
        return num_blocks if num_blocks == self.largest_pool else num_blocks - 1
