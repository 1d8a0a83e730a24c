"""The generic decoder, alone or behind an encoder."""

from typing import cast

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.attention import CrossAttention
from npu_engine.models.encoder import Encoder
from npu_engine.models.layers import Linear
from npu_engine.models.spec import ModelSpec
from npu_engine.models.stack import Body, Embed, Network

MAX_TOP_LOGPROBS = 20


class Head(nn.Module):
    """Any rows of hidden states to their logits, next tokens and logprobs."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        narrow = spec.embedding_width
        self.narrow = Linear(spec.width, narrow) if narrow else None
        self.logits = Linear(narrow or spec.width, spec.vocab_size, spec.head_bias)
        self.softcap = spec.logit_softcap
        self.first_timestamp = spec.first_timestamp
        self.top_count = min(MAX_TOP_LOGPROBS, spec.vocab_size)

    def forward(
        self, hidden: Tensor, scored: Tensor, adapters: Tensor | None = None, **sampling: Tensor
    ) -> tuple[Tensor, ...]:
        logits = self.logits(self.narrow(hidden, adapters) if self.narrow else hidden, adapters)
        if self.softcap:
            logits = ops.softcap(logits, self.softcap)
        offered = logits
        if self.first_timestamp:
            offered = ops.timestamp_filter(logits, sampling["allowed"], self.first_timestamp)
        tokens, sound = ops.sample(offered, **sampling)
        return logits, tokens, sound, *ops.logprobs(offered, tokens, scored, self.top_count)


class Memorize(nn.Module):
    """Writes every layer's keys and values of the encoder's output into a slot."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        self.layers = nn.ModuleList(m for m in body.modules() if isinstance(m, CrossAttention))

    def forward(self, hidden: Tensor, positions: Tensor, source_table: Tensor) -> tuple[()]:
        for layer in self.layers:
            cast(CrossAttention, layer).remember(hidden, positions, source_table)
        return ()


class Decoder(Network):
    def __init__(self, spec: ModelSpec, takes_adapters: bool = False) -> None:
        super().__init__(spec)
        self.takes_adapters = takes_adapters
        self.embed = Embed(spec)
        self.body = Body(spec)
        self.head = Head(spec)
        if spec.tied_head:
            self.head.logits.weight = self.embed.table.weight
        self.encoder = Encoder(spec.encoder) if spec.encoder else None
        self.memorize = spec.encoder and Memorize(self.body)
        if self.encoder and isinstance(self.encoder.embed, Embed):
            self.encoder.embed.table.weight = self.embed.table.weight
        for linear in self.linears.values() if takes_adapters else ():
            linear.add_adapter_slots()
