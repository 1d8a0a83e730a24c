"""Attention over the paged cache: to a sequence itself, and to its encoder's output."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import Linear, norm_if, placeholder, state
from npu_engine.models.spec import LayerSpec, ModelSpec, Rope

# The program inputs that hold block tables: for all of a sequence, for its sliding window, and
# for the one block, its slot, that holds what its encoder wrote.
GLOBAL_TABLE, LOCAL_TABLE, SOURCE_TABLE = "block_table", "local_table", "source_table"


@dataclass(frozen=True)
class Step:
    """What every layer needs to know about a step's tokens."""

    positions: Tensor  # [batch, tokens], as are the next four.
    adapters: Tensor | None
    horizons: Tensor | None  # In an encoder, the last position of each token's input.
    source_ends: Tensor | None  # The last position of what each token's encoder was given.
    watched: Tensor | None
    tables: Mapping[str, Tensor]  # Each [batch, blocks].
    angles: Mapping[Rope, Tensor]  # Each [batch, tokens, rotated dimensions].
    distance_bias: Tensor | None
    attention_weights: list[Tensor] = field(default_factory=list)  # Layers add to it.


class _Heads(nn.Module):
    def __init__(self, spec: ModelSpec, layer: LayerSpec, watches: bool, source_width: int) -> None:
        super().__init__()
        self.spec, self.layer = spec, layer
        self.query = Linear(spec.width, spec.heads * spec.head_dim, spec.qkv_bias)
        self.key = Linear(source_width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.value = Linear(source_width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.output = Linear(spec.heads * spec.head_dim, spec.width, spec.output_bias)
        self.cache = state()
        self.watches = watches and bool(layer.watched_heads)
        if self.watches:
            self.watched_heads = nn.Buffer(torch.tensor(layer.watched_heads, dtype=torch.int32))

    def _attend(
        self,
        queries: Tensor,
        step: Step,
        table: str,
        window: int,
        horizons: Tensor | None,
        bias: Tensor | None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        spec = self.spec
        where = (self.cache, step.positions, step.tables[table], spec.head_dim, window)
        if self.watches and step.watched is not None:
            heads, span = self.watched_heads, (spec.encoder or spec).context
            weights = ops.attention_weights(
                step.watched, heads, span, queries, *where, self.layer.scale, horizons, bias
            )
            step.attention_weights.append(weights)
        scoring = (self.layer.scale, spec.attention_softcap, sinks, horizons, bias)
        mixed: Tensor = self.output(ops.attention(queries, *where, *scoring), step.adapters)
        return mixed


class Attention(_Heads):
    def __init__(self, spec: ModelSpec, layer: LayerSpec) -> None:
        super().__init__(spec, layer, spec.encoder is None, spec.width)
        self.window = spec.window_of(layer)
        self.table = LOCAL_TABLE if self.window else GLOBAL_TABLE
        self.query_norm = norm_if(spec.qk_norm, spec.head_dim, spec.norm)
        self.key_norm = norm_if(spec.qk_norm, spec.head_dim, spec.norm)
        self.sinks = placeholder(spec.heads) if spec.sinks else None

    def forward(self, x: Tensor, step: Step) -> Tensor:
        spec, layer = self.spec, self.layer
        queries, keys, values = (f(x, step.adapters) for f in (self.query, self.key, self.value))
        queries, keys = self.query_norm(queries), self.key_norm(keys)
        if layer.rope:
            queries = ops.rotary(queries, step.angles[layer.rope], spec.head_dim)
            keys = ops.rotary(keys, step.angles[layer.rope], spec.head_dim)
        where = (step.positions, step.tables[self.table], spec.head_dim, self.window)
        ops.cache_update(self.cache, keys, values, *where)
        return self._attend(
            queries, step, self.table, self.window, step.horizons, step.distance_bias, self.sinks
        )


class CrossAttention(_Heads):
    table = SOURCE_TABLE

    def __init__(self, spec: ModelSpec, layer: LayerSpec, encoder: ModelSpec) -> None:
        super().__init__(spec, layer, True, encoder.width)

    def remember(self, encoded: Tensor, positions: Tensor, slot: Tensor) -> None:
        """The encoder's program ends with this."""
        keys, values = self.key(encoded, None), self.value(encoded, None)
        ops.cache_update(self.cache, keys, values, positions, slot, self.spec.head_dim, 0)

    def forward(self, x: Tensor, step: Step) -> Tensor:
        queries = self.query(x, step.adapters)
        return self._attend(queries, step, SOURCE_TABLE, 0, step.source_ends, None)
