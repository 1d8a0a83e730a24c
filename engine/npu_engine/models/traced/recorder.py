"""One token's way through a module, with a layer of ours for each op on a weight matrix."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from npu_engine.compiler.rows.graph import UntraceableError
from npu_engine.compiler.rows.tracer import RowTracer, Weight
from npu_engine.models.layers import placeholder
from npu_engine.models.traced.layers import ExpertProjection, Lookup, Projection

Layer = TypeVar("Layer", Projection, Lookup, ExpertProjection)

_MOST_USES = 64  # Of one linear layer in one call, as when it is applied to each head.


@torch.inference_mode()
def without_values(model: nn.Module) -> dict[str, list[str]]:
    """Makes each stored tensor a `Weight`. Gives all the names of each, by its first."""
    weights: dict[int, Weight] = {}
    names: dict[str, list[str]] = {}
    stored = model.state_dict(keep_vars=True)
    for name, tensor in stored.items():
        weight = weights.setdefault(id(tensor), Weight(name, tensor.shape))
        names.setdefault(weight.path, []).append(name)
        path, _, leaf = name.rpartition(".")
        owner = model.get_submodule(path)
        (owner._parameters if leaf in owner._parameters else owner._buffers)[leaf] = weight  # type: ignore[assignment]
    for module in model.modules():  # Outside inference mode, a tensor's views are tracked.
        for leaf, buffer in module.named_buffers(recurse=False):
            module._buffers[leaf] = buffer if isinstance(buffer, Weight) else buffer.clone()
    return names


class Recorder(RowTracer):
    def __init__(self, context: int) -> None:
        super().__init__(
            context, {"linear": self._linear, "addmm": self._addmm, "embedding": self._embedding}
        )
        self.parameters: dict[str, nn.Parameter] = {}  # By the module's name for each.
        self.transposed: set[str] = set()  # Those that it stores as [..., depth, columns].
        self._layers_made: dict[tuple[type, str], Any] = {}

    def parameter(self, path: str, *shape: int) -> nn.Parameter:
        if path not in self.parameters:
            with torch._C._DisableTorchDispatch():
                self.parameters[path] = placeholder(*shape)
        return self.parameters[path]

    def vector(self, path: str, size: int) -> nn.Parameter:
        """For a formula, which cannot read a matrix once that is packed."""
        if any(path == matrix for _, matrix in self._layers_made):
            raise UntraceableError(f"it uses {path} outside a linear layer")
        return self.parameter(path, size)

    def stored(self, tensor: Tensor | None) -> nn.Parameter | None:
        """For an op that takes a tensor just as it is stored."""
        if tensor is not None and not isinstance(tensor, Weight):
            raise UntraceableError("it computes a weight that the device takes only as stored")
        return None if tensor is None else self.parameter(tensor.path, *tensor.shape)

    def make(self, kind: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A layer of ours, whose own tensors are no part of the trace."""
        with torch._C._DisableTorchDispatch():
            return kind(*arguments, **options)

    def call(self, run: Callable[..., Tensor], shape: Any, *operands: Tensor) -> Tensor:
        """Operands that are not floats are ids."""
        wholes = (self.graph.whole(self.addresses(x), not x.is_floating_point()) for x in operands)
        return self.symbol(self.graph.call(run, int(np.prod(shape)), *wholes).reshape(shape))

    def _addmm(self, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        self._store_transposed(weight)
        return self._linear(x, weight, bias)

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        columns, depth = self._matrix(weight).shape
        layer = self._layer(Projection, weight, bias, depth, columns)
        rows = self.addresses(x).reshape(-1, depth)
        if len(rows) > _MOST_USES:
            raise UntraceableError("it applies a linear layer to many vectors of one token")
        results = [self.graph.call(layer.run, columns, self.graph.whole(row)) for row in rows]
        return self.symbol(np.reshape(results, (*x.shape[:-1], columns)))

    def _embedding(self, weight: Tensor, ids: Tensor, *_: Any) -> Tensor:
        layer, width = self._layer(Lookup, weight, None, *weight.shape), weight.shape[1]
        each_id = (self.graph.whole(one, True) for one in self.addresses(ids).reshape(-1, 1))
        results = [self.graph.call(layer.run, width, one) for one in each_id]
        return self.symbol(np.reshape(results, (*ids.shape, width)))

    def expert_linear(
        self, x: Tensor, ids: Tensor, weight: Tensor, bias: Tensor | None, is_transposed: bool
    ) -> Tensor:
        """`x` is [chosen experts, depth]."""
        if is_transposed:
            self._store_transposed(weight)
        experts, columns, depth = self._matrix(weight).shape
        layer = self._layer(ExpertProjection, weight, bias, experts, columns, depth, len(x))
        return self.call(layer.run, (len(x), columns), x, ids)

    def _matrix(self, weight: Tensor) -> nn.Parameter:
        matrix = self.stored(weight)
        assert matrix is not None
        return matrix

    def _store_transposed(self, weight: Tensor) -> None:
        if isinstance(weight, Weight):
            *stack, depth, columns = weight.shape
            self.transposed.add(weight.path)
            self.parameter(weight.path, *stack, columns, depth)

    def _layer(self, kind: type[Layer], weight: Any, bias: Tensor | None, *sizes: int) -> Layer:
        matrix, offsets = self.stored(weight), self.stored(bias)
        if (key := (kind, weight.path)) not in self._layers_made:
            self._layers_made[key] = layer = self.make(kind, *sizes)
            layer.weight, layer.bias = matrix, offsets
        made: Layer = self._layers_made[key]
        if made.bias is not offsets:
            raise UntraceableError(f"it uses {weight.path} with several biases")
        return made
