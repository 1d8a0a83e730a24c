"""What an NPU demands of each call that writes KV. The host would let these pass."""

from collections.abc import Mapping
from dataclasses import dataclass

from npu_engine.device.arrays import Array


@dataclass(frozen=True)
class CallRules:
    """Both are by the name of a block table."""

    block_sizes: Mapping[str, int]
    scratch_blocks: Mapping[str, int]

    def check(self, inputs: Mapping[str, Array], rows: int) -> None:
        """Raises ValueError with the rule that a call on that many real rows would break."""
        positions = inputs["positions"] + inputs.get("cache_padding", 0)
        for name, size in self.block_sizes.items():
            table, scratch = inputs[name], self.scratch_blocks[name]
            if len(table) == len(positions):  # A row for each sequence.
                if (table[rows:] != scratch).any():
                    raise ValueError(f"padding rows of {name} must hold scratch block {scratch}")
            elif positions[0] % len(positions):
                raise ValueError(f"a chunk must start at a multiple of {len(positions)}")
            elif positions[0] // size != positions[rows - 1] // size:
                raise ValueError(f"a chunk's write must stay inside one block of {size}")
