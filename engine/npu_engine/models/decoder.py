"""The generic decoder, alone or behind an encoder."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import cast

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.attention import CrossAttention
from npu_engine.models.encoder import Encoder
from npu_engine.models.layers import Linear
from npu_engine.models.spec import DecoderSpec, TokenEmbedSpec
from npu_engine.models.stack import Body, Stack

MAX_TOP_LOGPROBS = 20


class SamplingHead(nn.Module):
    """Any rows of hidden states to their logits, next tokens and logprobs."""

    first_timestamp = 0  # If not 0, the tokens from here on are a transcript's times.

    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        head, narrow = spec.head, spec.tokens.narrow_width
        self.narrow = Linear(spec.width, narrow) if narrow else None
        self.logits = Linear(narrow or spec.width, head.outputs, head.bias)
        self.softcap = head.softcap
        self.top_count = min(MAX_TOP_LOGPROBS, head.outputs)

    def forward(
        self, hidden: Tensor, scored: Tensor, adapters: Tensor | None = None, **sampling: Tensor
    ) -> tuple[Tensor, ...]:
        offered = logits = self.compute_logits(hidden, sampling["positions"], adapters)
        if self.first_timestamp:
            offered = ops.timestamp_filter(logits, sampling["allowed"], self.first_timestamp)
        tokens, is_finite = ops.sample(offered, **sampling)
        return logits, tokens, is_finite, *ops.logprobs(offered, tokens, scored, self.top_count)

    def compute_logits(self, hidden: Tensor, positions: Tensor, adapters: Tensor | None) -> Tensor:
        narrowed = self.narrow(hidden, adapters) if self.narrow else hidden
        logits: Tensor = self.logits(narrowed, adapters)
        return ops.softcap(logits, self.softcap) if self.softcap else logits


class StatesHead(nn.Module):
    """Any rows of hidden states as they are, or projected to that many `outputs`."""

    def __init__(self, width: int, outputs: int | None) -> None:
        super().__init__()
        self.projection = Linear(width, outputs, True) if outputs else None

    def forward(self, hidden: Tensor) -> Tensor:
        project = self.projection
        result: Tensor = (
            project(hidden, None) if project else ops.activate(hidden, "identity", None)
        )
        return result


class CrossKv(nn.Module):
    """Writes every layer's keys and values of the encoder's output into a slot."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.layers = nn.ModuleList(m for m in body.attentions if isinstance(m, CrossAttention))

    def forward(self, hidden: Tensor, positions: Tensor, cross_table: Tensor) -> tuple[()]:
        for layer in self.layers:
            cast(CrossAttention, layer).write_kv(hidden, positions, cross_table)
        return ()


class Decoder(Stack):
    spec: DecoderSpec
    # More integers that the body takes for each row, and their shapes.
    body_inputs: Mapping[str, tuple[int, ...]] = MappingProxyType({})

    def __init__(
        self, spec: DecoderSpec, takes_adapters: bool = False, head: nn.Module | None = None
    ) -> None:
        """A `head` of another kind that is one linear layer must also call it `logits`."""
        super().__init__(spec, spec.encoder, keeps_states=False)
        self.takes_adapters = takes_adapters
        self.head = head or SamplingHead(spec)
        self.encoder = Encoder(spec.encoder) if spec.encoder else None
        self.cross_kv = spec.encoder and CrossKv(self.body)
        if spec.head.tied:
            self._share_table("head.logits")
        if spec.encoder and isinstance(spec.encoder.embed, TokenEmbedSpec):
            self._share_table("encoder.embed.table")
        for linear in self.linears.values() if takes_adapters else ():
            linear.add_adapter_slots()

    def _share_table(self, module: str) -> None:
        self.get_submodule(module).weight = self.get_parameter("embed.table.weight")
