"""A layer's second half: one MLP, or a mixture of experts."""

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import Linear, placeholder
from npu_engine.models.spec import ExpertsSpec, MlpSpec


class Mlp(nn.Module):
    def __init__(self, spec: MlpSpec, width: int) -> None:
        super().__init__()
        self.activation = spec.activation
        self.gate = Linear(width, spec.width, spec.bias) if spec.gated else None
        self.up = Linear(width, spec.width, spec.bias)
        self.down = Linear(spec.width, width, spec.bias or spec.down_bias)

    def forward(self, x: Tensor, adapters: Tensor | None) -> Tensor:
        if self.gate:
            hidden = ops.activate(self.gate(x, adapters), self.activation, self.up(x, adapters))
        else:
            hidden = ops.activate(self.up(x, adapters), self.activation, None)
        result: Tensor = self.down(hidden, adapters)
        return result


class ResidualMlp(nn.Module):
    """An MLP from one width to another, beside a linear layer. It is small, and stays float32."""

    def __init__(self, spec: MlpSpec, depth: int, columns: int) -> None:
        super().__init__()
        self.activation = spec.activation
        self.up = Linear(depth, spec.width, spec.bias)
        self.down = Linear(spec.width, columns, spec.bias)
        self.skip = Linear(depth, columns, spec.bias)
        for linear in (self.up, self.down, self.skip):
            linear.keeps_float32 = True

    def forward(self, features: Tensor) -> Tensor:
        hidden = ops.activate(self.up(features, None), self.activation, None)
        result: Tensor = self.skip(features, None) + self.down(hidden, None)
        return result


class Affine(nn.Module):
    """A weight and its bias, for an op that takes them whole."""

    def __init__(self, *shape: int, bias: bool) -> None:
        super().__init__()
        self.weight = placeholder(*shape)
        self.bias = placeholder(*shape[:-1]) if bias else None


class ExpertStack(Affine):
    """One matrix of each expert: [experts, columns, depth]."""

    def __init__(
        self, experts: int, columns: int, depth: int, top_k: int, bias: bool = False
    ) -> None:
        super().__init__(experts, columns, depth, bias=bias)
        self.share = top_k / experts  # That a row uses.


class Experts(nn.Module):
    def __init__(self, spec: ExpertsSpec, width: int) -> None:
        super().__init__()
        self.spec, inner, bias = spec, spec.expert.width, spec.expert.bias
        self.router = Affine(spec.num_experts, width, bias=bias)
        self.gates = ExpertStack(spec.num_experts, inner, width, spec.top_k, bias)
        self.ups = ExpertStack(spec.num_experts, inner, width, spec.top_k, bias)
        self.downs = ExpertStack(spec.num_experts, width, inner, spec.top_k, bias)
        self.shared = spec.shared and Mlp(spec.shared, width)
        self.shared_gate = spec.shared and Linear(width, 1)

    def forward(self, x: Tensor, adapters: Tensor | None) -> Tensor:
        spec, gates, ups, downs = self.spec, self.gates, self.ups, self.downs
        ids, shares = ops.route(x, self.router.weight, self.router.bias, spec.top_k, spec.normalize)
        weights = (gates.weight, ups.weight, downs.weight, gates.bias, ups.bias, downs.bias)
        unit = (spec.expert.width, spec.expert.activation, spec.limit, spec.alpha)
        mixed = ops.experts(x, ids, shares, *weights, *unit)
        if self.shared and self.shared_gate:
            return mixed + ops.sigmoid_gate(self.shared(x, adapters), self.shared_gate(x, adapters))
        return mixed
