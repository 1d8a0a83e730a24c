"""A layer's second half: one MLP, or a mixture of experts."""

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import Linear, placeholder
from npu_engine.models.spec import ExpertsSpec, ModelSpec


class Mlp(nn.Module):
    def __init__(self, spec: ModelSpec, inner: int) -> None:
        super().__init__()
        self.activation = spec.activation
        self.gate = Linear(spec.width, inner, spec.mlp_bias) if spec.gated_mlp else None
        self.up = Linear(spec.width, inner, spec.mlp_bias)
        self.down = Linear(inner, spec.width, spec.mlp_bias)

    def forward(self, x: Tensor, adapters: Tensor | None) -> Tensor:
        if self.gate:
            hidden = ops.activate(self.gate(x, adapters), self.activation, self.up(x, adapters))
        else:
            hidden = ops.activate(self.up(x, adapters), self.activation, None)
        result: Tensor = self.down(hidden, adapters)
        return result


class Affine(nn.Module):
    """A weight and its bias, for an op that takes them whole."""

    def __init__(self, *shape: int, bias: bool) -> None:
        super().__init__()
        self.weight = placeholder(*shape)
        self.bias = placeholder(*shape[:-1]) if bias else None


class ExpertStack(Affine):
    """One matrix of each expert: [experts, columns, depth]."""


class Experts(nn.Module):
    def __init__(self, spec: ModelSpec, experts: ExpertsSpec) -> None:
        super().__init__()
        self.activation, self.spec = spec.activation, experts
        self.router = Affine(experts.count, spec.width, bias=experts.bias)
        self.gates = ExpertStack(experts.count, experts.width, spec.width, bias=experts.bias)
        self.ups = ExpertStack(experts.count, experts.width, spec.width, bias=experts.bias)
        self.downs = ExpertStack(experts.count, spec.width, experts.width, bias=experts.bias)
        self.shared = Mlp(spec, experts.shared_width) if experts.shared_width else None
        self.shared_gate = Linear(spec.width, 1) if experts.shared_width else None

    def forward(self, x: Tensor, adapters: Tensor | None) -> Tensor:
        spec, gates, ups, downs = self.spec, self.gates, self.ups, self.downs
        ids, shares = ops.route(
            x, self.router.weight, self.router.bias, spec.chosen, spec.normalize
        )
        weights = (gates.weight, ups.weight, downs.weight, gates.bias, ups.bias, downs.bias)
        unit = (spec.width, self.activation, spec.limit, spec.alpha)
        mixed = ops.experts(x, ids, shares, *weights, *unit)
        if self.shared and self.shared_gate:
            return mixed + ops.sigmoid_gate(self.shared(x, adapters), self.shared_gate(x, adapters))
        return mixed
