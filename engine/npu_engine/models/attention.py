"""Self-attention over the paged cache."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import Linear, norm_if, placeholder, state
from npu_engine.models.spec import DecoderSpec, LayerSpec, Rope

# The program inputs that hold block tables: for all of a sequence, and for its sliding window.
GLOBAL_TABLE, LOCAL_TABLE = "block_table", "local_table"


@dataclass(frozen=True)
class Step:
    """What every layer needs to know about a step's tokens."""

    positions: Tensor  # [batch, tokens]
    adapters: Tensor | None  # [batch, tokens]
    tables: Mapping[str, Tensor]  # Each [batch, blocks].
    angles: Mapping[Rope, Tensor]  # Each [batch, tokens, rotated dimensions].


class Attention(nn.Module):
    def __init__(self, spec: DecoderSpec, layer: LayerSpec) -> None:
        super().__init__()
        self.spec, self.layer = spec, layer
        self.window = spec.window_of(layer)
        self.table = LOCAL_TABLE if self.window else GLOBAL_TABLE
        self.query = Linear(spec.width, spec.heads * spec.head_dim, spec.qkv_bias)
        self.key = Linear(spec.width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.value = Linear(spec.width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.output = Linear(spec.heads * spec.head_dim, spec.width, spec.output_bias)
        self.query_norm = norm_if(spec.qk_norm, spec.head_dim, spec.norm)
        self.key_norm = norm_if(spec.qk_norm, spec.head_dim, spec.norm)
        self.sinks = placeholder(spec.heads) if spec.sinks else None
        self.cache = state()

    def forward(self, x: Tensor, step: Step) -> Tensor:
        spec, layer = self.spec, self.layer
        queries, keys, values = (f(x, step.adapters) for f in (self.query, self.key, self.value))
        queries, keys = self.query_norm(queries), self.key_norm(keys)
        if layer.rope:
            queries = ops.rotary(queries, step.angles[layer.rope], spec.head_dim)
            keys = ops.rotary(keys, step.angles[layer.rope], spec.head_dim)
        where = (step.positions, step.tables[self.table], spec.head_dim, self.window)
        ops.cache_update(self.cache, keys, values, *where)
        scoring = (layer.scale, spec.attention_softcap, self.sinks)
        mixed: Tensor = self.output(
            ops.attention(queries, self.cache, *where, *scoring), step.adapters
        )
        return mixed
