"""Encoder-decoders that take vectors of features, and give a distribution of what follows."""

from typing import cast

from torch import Tensor, nn

from npu_engine.models.decoder import Decoder
from npu_engine.models.feed_forward import Affine, ResidualMlp
from npu_engine.models.layers import Linear
from npu_engine.models.spec import ForecasterSpec, QuantileForecasterSpec


class ParameterHead(nn.Module):
    def __init__(self, spec: ForecasterSpec) -> None:
        super().__init__()
        self.logits = Linear(spec.width, spec.head.outputs, bias=True)

    def forward(self, hidden: Tensor) -> Tensor:
        return cast(Tensor, self.logits(hidden, None))


class Forecaster(Decoder):
    def __init__(self, spec: ForecasterSpec) -> None:
        super().__init__(spec, head=ParameterHead(spec))
        # The host looks these up, once a request.
        self.categories = nn.ModuleList(Affine(*shape, bias=False) for shape in spec.categories)


class QuantileForecaster(Decoder):
    def __init__(self, spec: QuantileForecasterSpec) -> None:
        super().__init__(spec, head=ResidualMlp(spec.patches.mlp, spec.width, spec.head.outputs))
        # The host puts it after the patches' embeddings.
        self.register = Affine(1, spec.width, bias=False) if spec.has_register else None
