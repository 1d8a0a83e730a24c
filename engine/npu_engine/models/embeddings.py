"""A stack's first module, which turns its inputs into vectors of its width."""

from typing import cast

from torch import Tensor, nn

from npu_engine.models.audio_fronts import FrameEmbed, SpectrogramEmbed
from npu_engine.models.feed_forward import ResidualMlp
from npu_engine.models.layers import Embedding, Linear, Norm, norm_if
from npu_engine.models.spec import (
    FeatureEmbedSpec,
    PatchEmbedSpec,
    SpectrogramEmbedSpec,
    StackSpec,
    TokenEmbedSpec,
    WaveformEmbedSpec,
)


def create_embed(stack: StackSpec) -> nn.Module:
    match spec := stack.embed:
        case TokenEmbedSpec():
            return TokenEmbed(spec, stack)
        case FeatureEmbedSpec():
            return FeatureEmbed(spec, stack)
        case PatchEmbedSpec():
            return ResidualMlp(spec.mlp, 2 * spec.size, stack.width)
        case SpectrogramEmbedSpec():
            return SpectrogramEmbed(spec, stack)
        case WaveformEmbedSpec():
            return FrameEmbed(spec, stack)


class TokenEmbed(nn.Module):
    def __init__(self, spec: TokenEmbedSpec, stack: StackSpec) -> None:
        super().__init__()
        width, narrow = stack.width, spec.narrow_width
        self.table = Embedding(spec.vocab_size, narrow or width, spec.scale)
        self.widen = Linear(narrow, width) if narrow else None
        self.positions = (
            Embedding(spec.learned_positions, width) if spec.learned_positions else None
        )
        self.types = Embedding(spec.segment_types, width) if spec.segment_types else None
        self.norm = norm_if(spec.has_norm, width, stack.norm)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        adapters: Tensor | None = None,
        types: Tensor | None = None,
    ) -> Tensor:
        x: Tensor = self.table(tokens)
        x = self.widen(x, adapters) if self.widen else x
        if self.types:
            x = x + self.types(types)
        if self.positions:
            x = x + self.positions(positions)
        return cast(Tensor, self.norm(x))


class FeatureEmbed(nn.Module):
    def __init__(self, spec: FeatureEmbedSpec, stack: StackSpec) -> None:
        super().__init__()
        self.values = Linear(spec.features, stack.width)
        self.positions = Embedding(spec.learned_positions, stack.width)
        self.norm = Norm(stack.width, stack.norm)

    def forward(self, features: Tensor, positions: Tensor) -> Tensor:
        return cast(Tensor, self.norm(self.values(features, None) + self.positions(positions)))
