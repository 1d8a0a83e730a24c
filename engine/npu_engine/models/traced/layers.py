"""What a traced graph calls. Each `run` takes the step's metadata, and then its operands."""

from dataclasses import dataclass

from torch import Tensor

from npu_engine.device import ops
from npu_engine.models.attention import GLOBAL_TABLE, LOCAL_TABLE, STATE_TABLE, KvLayer
from npu_engine.models.feed_forward import ExpertStack
from npu_engine.models.layers import Embedding, Linear, Recurrence
from npu_engine.models.spec import AttentionSpec


@dataclass(frozen=True)
class Metadata:
    positions: Tensor
    adapters: Tensor | None
    inputs: dict[str, Tensor]  # The block tables and the state slots, by their names.


class Projection(Linear):
    def run(self, metadata: Metadata, x: Tensor) -> Tensor:
        return self.forward(x, metadata.adapters)


class Lookup(Embedding):
    def run(self, _: Metadata, ids: Tensor) -> Tensor:
        return self.forward(ids)


class ExpertProjection(ExpertStack):
    def run(self, _: Metadata, x: Tensor, ids: Tensor) -> Tensor:
        return ops.expert_linear(x, ids, self.weight, self.bias)


class PagedAttention(KvLayer):
    def __init__(
        self,
        spec: AttentionSpec,
        context: int,
        sinks: Tensor | None,
        writer: KvLayer | None,
        looks_ahead: bool,
    ) -> None:
        """`writer` is an earlier layer that has already cached the same keys and values.

        With `looks_ahead`, an image's tokens attend to one another both ways.
        """
        super().__init__(spec, context)
        self.window, self.sinks, self._looks_ahead = spec.window or 0, sinks, looks_ahead
        self.table = LOCAL_TABLE if self.window else GLOBAL_TABLE
        self.cache, self._writes = (writer or self).cache, writer is None

    def run(self, metadata: Metadata, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        spec = self.spec
        where = (metadata.positions, metadata.inputs[self.table], spec.head_dim, self.window)
        if self._writes:
            ops.cache_update(self.cache, keys, values, *where)
        kv_end = metadata.inputs.get("kv_end") if self._looks_ahead else None
        scoring = (spec.scale, spec.softcap, self.sinks, kv_end)
        return ops.attention(queries, self.cache, *where, *scoring)


class CausalConv(Recurrence):
    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str) -> None:
        channels, _, taps = weight.shape
        super().__init__(1, taps - 1, channels)
        self.weight, self.bias, self.activation = weight, bias, activation

    def run(self, metadata: Metadata, x: Tensor) -> Tensor:
        return ops.causal_conv(x, self.weight, self.bias, self.activation, *_where(self, metadata))


class LinearAttention(Recurrence):
    def run(
        self,
        metadata: Metadata,
        values: Tensor,
        keys: Tensor,
        queries: Tensor,
        decay: Tensor,
        beta: Tensor | None = None,
    ) -> Tensor:
        heads, where = self.sizes[0], _where(self, metadata)
        return ops.linear_attention(values, keys, queries, decay, beta, heads, *where)


def _where(layer: Recurrence, metadata: Metadata) -> tuple[Tensor, Tensor, Tensor]:
    return layer.state, metadata.inputs[STATE_TABLE], metadata.positions
