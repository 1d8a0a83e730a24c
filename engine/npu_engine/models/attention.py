"""Attention over the paged cache: to a sequence itself, and to its encoder's output."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import Linear, norm_if, placeholder, state
from npu_engine.models.spec import AttentionSpec, Disentangled, Rope, StackSpec

# The program inputs that hold block tables: for all of a sequence, for its sliding window, and
# for the one block, its slot, that holds what its encoder wrote.
GLOBAL_TABLE, LOCAL_TABLE, CROSS_TABLE = "block_table", "local_table", "cross_table"
# In place of the first two, where a sequence's blocks are consecutive: the id of its first.
FIRST_BLOCK = "first_block"
STATE_TABLE = (
    "state_slots"  # For recurrences. It holds two slots for each token: see `ops.recurrence`.
)


# The `query_bias`, `key_bias` and `distance_buckets` of `ops.attention`.
TokenBias = tuple[Tensor | None, Tensor | None, Tensor | None]


@dataclass(frozen=True)
class AttentionMetadata:
    """What every layer needs to know about a step's tokens."""

    positions: Tensor  # [batch, tokens], as are the next four.
    adapters: Tensor | None
    kv_end: Tensor | None  # The last position that each token attends to, if not its own.
    encoder_end: Tensor | None  # The last position of what each token's encoder was given.
    wants_weights: Tensor | None
    tables: Mapping[str, Tensor]  # Each [batch, blocks].
    angles: Mapping[Rope, Tensor]  # Each [batch, tokens, rotated dimensions].
    distance_bias: Tensor | None
    attention_weights: list[Tensor] = field(default_factory=list)  # Layers add to it.
    window_end: Tensor | None = None  # The `kv_end` of layers whose window has two sides.
    key_bias: Tensor | None = None  # [batch, tokens, heads]: added to the scores of each key.


class KvLayer(nn.Module):
    """Its state is `cache`, whose blocks a sequence finds through the input named `table`."""

    table: str
    window = 0

    def __init__(self, spec: AttentionSpec, kv_context: int) -> None:
        super().__init__()
        self.spec, self.kv_context = spec, kv_context
        self.cache = state()


class AttentionBase(KvLayer):
    def __init__(self, spec: AttentionSpec, stack: StackSpec, attended: StackSpec) -> None:
        super().__init__(spec, attended.context)
        self.query = Linear(stack.width, spec.heads * spec.head_dim, spec.qkv_bias)
        self.key = Linear(attended.width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.value = Linear(attended.width, spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.output = Linear(spec.heads * spec.head_dim, stack.width, spec.output_bias)
        if spec.output_heads:
            self.output_heads = nn.Buffer(torch.tensor(spec.output_heads, dtype=torch.int32))

    def _blocks(self, metadata: AttentionMetadata) -> tuple[Tensor, bool]:
        """Its block table, and whether that names only the first of consecutive blocks."""
        consecutive = FIRST_BLOCK in metadata.tables
        return metadata.tables[FIRST_BLOCK if consecutive else self.table], consecutive

    def _attend(
        self,
        queries: Tensor,
        metadata: AttentionMetadata,
        kv_end: Tensor | None,
        bias: Tensor | None = None,
        sinks: Tensor | None = None,
        token_bias: TokenBias = (None, None, None),
    ) -> Tensor:
        spec, (table, consecutive) = self.spec, self._blocks(metadata)
        lookup = (queries, self.cache, metadata.positions, table, spec.head_dim, self.window)
        masks = (kv_end, bias, consecutive, *token_bias)
        if spec.output_heads and metadata.wants_weights is not None:
            wanted = (metadata.wants_weights, self.output_heads, self.kv_context)
            operands = (*wanted, *lookup, spec.scale, *masks)
            metadata.attention_weights.append(ops.attention_weights(*operands))
        arguments = (*lookup, spec.scale, spec.softcap, sinks, *masks)
        mixed: Tensor = self.output(ops.attention(*arguments), metadata.adapters)
        return mixed


class DisentangledBias(nn.Module):
    def __init__(self, spec: Disentangled, heads: int, head_dim: int) -> None:
        super().__init__()
        shape = (heads, head_dim, spec.num_buckets)
        self.keys = placeholder(*shape) if spec.has_keys else None
        self.queries = placeholder(*shape) if spec.has_queries else None
        self.buckets = nn.Buffer(spec.buckets.clone())

    def forward(self, queries: Tensor, keys: Tensor) -> TokenBias:
        return (
            None if self.keys is None else ops.linear_by_head(queries, self.keys),
            None if self.queries is None else ops.linear_by_head(keys, self.queries),
            self.buckets,
        )


class Attention(AttentionBase):
    def __init__(self, spec: AttentionSpec, stack: StackSpec) -> None:
        super().__init__(spec, stack, stack)
        self.window = stack.window_of(spec)
        self.table = LOCAL_TABLE if self.window else GLOBAL_TABLE
        self.query_norm = norm_if(spec.qk_norm, spec.head_dim, stack.norm)
        self.key_norm = norm_if(spec.qk_norm, spec.head_dim, stack.norm)
        self.sinks = placeholder(spec.heads) if spec.sinks else None
        self.relative = spec.disentangled and DisentangledBias(
            spec.disentangled, spec.heads, spec.head_dim
        )

    def forward(self, x: Tensor, metadata: AttentionMetadata) -> Tensor:
        spec = self.spec
        queries, keys, values = (
            f(x, metadata.adapters) for f in (self.query, self.key, self.value)
        )
        queries, keys = self.query_norm(queries), self.key_norm(keys)
        if spec.rope:
            queries = ops.rotary(queries, metadata.angles[spec.rope], spec.head_dim)
            keys = ops.rotary(keys, metadata.angles[spec.rope], spec.head_dim)
        table, consecutive = self._blocks(metadata)
        where = (metadata.positions, table, spec.head_dim, self.window, consecutive)
        ops.cache_update(self.cache, keys, values, *where)
        token_bias = (
            self.relative(queries, keys) if self.relative else (None, metadata.key_bias, None)
        )
        is_two_sided = self.window and metadata.window_end is not None
        kv_end = metadata.window_end if is_two_sided else metadata.kv_end
        return self._attend(
            queries, metadata, kv_end, metadata.distance_bias, self.sinks, token_bias
        )


class CrossAttention(AttentionBase):
    table = CROSS_TABLE

    def write_kv(self, encoded: Tensor, positions: Tensor, slot: Tensor) -> None:
        """The encoder's program ends with this."""
        keys, values = self.key(encoded, None), self.value(encoded, None)
        ops.cache_update(self.cache, keys, values, positions, slot, self.spec.head_dim, 0)

    def forward(self, x: Tensor, metadata: AttentionMetadata) -> Tensor:
        return self._attend(self.query(x, metadata.adapters), metadata, metadata.encoder_end)
