"""The generic decoder. Its three parts are traced apart, and joined into programs by name."""

from typing import cast

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.attention import Attention, Step
from npu_engine.models.feed_forward import Experts, Mlp
from npu_engine.models.layers import Embedding, Linear, RotaryAngles, norm_if
from npu_engine.models.spec import DecoderSpec

MAX_TOP_LOGPROBS = 20


class Layer(nn.Module):
    def __init__(self, spec: DecoderSpec, index: int) -> None:
        super().__init__()
        self.norm_place = place = spec.norm_place
        is_sparse = spec.experts is not None and index in spec.experts.layers
        self.attention_norm = norm_if(place != "output", spec.width, spec.norm)
        self.attention = Attention(spec, spec.layers[index])
        self.attention_output_norm = norm_if(place in ("output", "both"), spec.width, spec.norm)
        self.mlp_norm = norm_if(place not in ("output", "parallel"), spec.width, spec.norm)
        self.mlp = (
            Experts(spec, spec.experts) if spec.experts and is_sparse else Mlp(spec, spec.mlp_width)
        )
        self.mlp_output_norm = norm_if(place in ("output", "both"), spec.width, spec.norm)

    def forward(self, x: Tensor, step: Step) -> Tensor:
        if self.norm_place == "parallel":
            normed = self.attention_norm(x)
            x = x + self.mlp(normed, step.adapters) + self.attention(normed, step)
        elif self.norm_place == "sum":
            x = self.attention_norm(x + self.attention(x, step))
            x = self.mlp_norm(x + self.mlp(x, step.adapters))
        else:
            x = x + self.attention_output_norm(self.attention(self.attention_norm(x), step))
            x = x + self.mlp_output_norm(self.mlp(self.mlp_norm(x), step.adapters))
        return cast(Tensor, x)


class Embed(nn.Module):
    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        narrow = spec.embedding_width
        self.table = Embedding(spec.vocab_size, narrow or spec.width, spec.embedding_scale)
        self.widen = Linear(narrow, spec.width) if narrow else None
        self.positions = (
            Embedding(spec.learned_positions, spec.width) if spec.learned_positions else None
        )

    def forward(self, tokens: Tensor, positions: Tensor, adapters: Tensor | None = None) -> Tensor:
        x: Tensor = self.table(tokens)
        x = self.widen(x, adapters) if self.widen else x
        if self.positions:
            x = x + self.positions(positions)
        return x


class Body(nn.Module):
    """Embeddings to hidden states, both [batch, tokens, width]."""

    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        self.ropes = list({layer.rope: None for layer in spec.layers if layer.rope})
        self.angles = nn.ModuleList(RotaryAngles(rope) for rope in self.ropes)
        self.layers = nn.ModuleList(Layer(spec, index) for index in range(len(spec.layers)))
        self.norm = norm_if(spec.final_norm, spec.width, spec.norm)

    def forward(
        self,
        embeddings: Tensor,
        positions: Tensor,
        adapters: Tensor | None = None,
        **tables: Tensor,
    ) -> Tensor:
        angles = {rope: of(positions) for rope, of in zip(self.ropes, self.angles, strict=True)}
        step = Step(positions, adapters, tables, angles)
        x = embeddings
        for layer in self.layers:
            x = layer(x, step)
        hidden: Tensor = self.norm(x)
        return hidden


class Head(nn.Module):
    """Any rows of hidden states to their logits, next tokens and logprobs."""

    def __init__(self, spec: DecoderSpec) -> None:
        super().__init__()
        narrow = spec.embedding_width
        self.narrow = Linear(spec.width, narrow) if narrow else None
        self.logits = Linear(narrow or spec.width, spec.vocab_size, spec.head_bias)
        self.softcap = spec.logit_softcap
        self.top_count = min(MAX_TOP_LOGPROBS, spec.vocab_size)

    def forward(
        self, hidden: Tensor, scored: Tensor, adapters: Tensor | None = None, **sampling: Tensor
    ) -> tuple[Tensor, ...]:
        logits = self.logits(self.narrow(hidden, adapters) if self.narrow else hidden, adapters)
        if self.softcap:
            logits = ops.softcap(logits, self.softcap)
        tokens, sound = ops.sample(logits, **sampling)
        return logits, tokens, sound, *ops.logprobs(logits, tokens, scored, self.top_count)


class Decoder(nn.Module):
    def __init__(self, spec: DecoderSpec, takes_adapters: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.embed = Embed(spec)
        self.body = Body(spec)
        self.head = Head(spec)
        if spec.tied_head:
            self.head.logits.weight = self.embed.table.weight
        self.linears = {n: m for n, m in self.named_modules() if isinstance(m, Linear)}
        for linear in self.linears.values() if takes_adapters else ():
            linear.add_adapter_slots()
