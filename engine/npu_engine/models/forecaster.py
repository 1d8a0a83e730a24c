"""An encoder-decoder that takes vectors of features, and gives a distribution's parameters."""

from typing import cast

from torch import Tensor, nn

from npu_engine.models.decoder import Decoder
from npu_engine.models.feed_forward import Affine
from npu_engine.models.layers import Embedding, Linear, Norm
from npu_engine.models.spec import ModelSpec


class FeatureEmbed(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.values = Linear(spec.features, spec.width)
        self.positions = Embedding(spec.learned_positions, spec.width)
        self.norm = Norm(spec.width, spec.norm)

    def forward(self, features: Tensor, positions: Tensor) -> Tensor:
        return cast(Tensor, self.norm(self.values(features, None) + self.positions(positions)))


class ParameterHead(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.logits = Linear(spec.width, spec.vocab_size, bias=True)

    def forward(self, hidden: Tensor) -> Tensor:
        return cast(Tensor, self.logits(hidden, None))


class Forecaster(Decoder):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert spec.encoder is not None
        self.set_submodule("embed", FeatureEmbed(spec))
        self.set_submodule("encoder.embed", FeatureEmbed(spec.encoder))
        self.set_submodule("head", ParameterHead(spec))
        # The host looks these up, once a request.
        self.categories = nn.ModuleList(Affine(*shape, bias=False) for shape in spec.categories)
