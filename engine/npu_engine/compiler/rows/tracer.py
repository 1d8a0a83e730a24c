"""Runs a module on tensors that hold addresses in place of values, and so builds its graph."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from npu_engine.compiler.rows import rules
from npu_engine.compiler.rows.formulas import evaluate
from npu_engine.compiler.rows.graph import CONSTANTS, Node, RowGraph, UntraceableError, node_of
from npu_engine.compiler.rows.patterns import as_device_op
from npu_engine.device.arrays import Array

# Ops that only move values, so PyTorch can run them on the addresses.
_MOVES = {
    *("alias", "as_strided", "cat", "clone", "detach", "expand", "flip", "lift_fresh", "permute"),
    *("repeat", "roll", "select", "slice", "split", "split_with_sizes", "squeeze", "stack", "t"),
    *("transpose", "unbind", "unfold", "unsqueeze", "view", "_reshape_alias", "_unsafe_view"),
}
# The same, if the argument at this place, an index, is constant.
_INDEXED_MOVES = {"index": 1, "index_put": 1, "index_select": 2, "gather": 2}
_LARGEST_VECTOR = 1 << 22  # A larger weight is only of use as a matrix.


class Symbol(Tensor):
    """It has a tensor's shape and dtype, and its views share their addresses with it."""

    addresses: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, addresses: Tensor, dtype: torch.dtype) -> Self:
        layout = {"strides": addresses.stride(), "storage_offset": addresses.storage_offset()}
        symbol: Self = Tensor._make_wrapper_subclass(cls, addresses.shape, dtype=dtype, **layout)  # type: ignore[arg-type]
        symbol.addresses = addresses
        return symbol

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise UntraceableError("it keeps a value from one call to the next")


class Weight(Tensor):
    """A parameter by its name, with no values."""

    path: str
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, path: str, shape: torch.Size) -> Self:
        weight: Self = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)
        weight.path = path
        return weight

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise UntraceableError("it reads a weight outside its forward pass")


class RowTracer(TorchDispatchMode):
    """Enter it under `torch.inference_mode`, where ops such as `linear` arrive whole.

    `layers` take over the ops on weight matrices, by name. `context` bounds the positions.
    """

    def __init__(self, context: int, layers: dict[str, Callable[..., Any]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = RowGraph()
        self._context, self._layers = context, layers
        self._weights: dict[str, Array] = {}

    def input(self, name: str, size: int = 1) -> Array:
        """Integers that each row has."""
        return self.graph.add(Node("input", size, payload=name, is_integer=True))

    def symbol(self, addresses: Array, dtype: torch.dtype = torch.float32) -> Symbol:
        with torch._C._DisableTorchDispatch():
            return Symbol(torch.from_numpy(np.array(addresses, order="C")), dtype)

    def addresses(self, tensor: Tensor) -> Array:
        with torch._C._DisableTorchDispatch():
            return np.array(self._addresses(tensor).numpy())

    def values(self, tensor: Tensor) -> Array | None:
        """None unless it is a constant."""
        if isinstance(tensor, Weight) or node_of(addresses := self.addresses(tensor)).any():
            return None
        return np.asarray(self.graph.constants[addresses])

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        name = "maximum" if op is torch.ops.aten.max.other else name
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if name in self._layers and any(isinstance(each, Weight) for each in tensors):
            return self._layers[name](*args, **kwargs)
        if name in _MOVES:
            return self._move(op, args, kwargs)
        if op._schema.is_mutable:
            return self._write(name, args, kwargs)
        has_rule = name in rules.ELEMENTWISE or name in rules.OTHERS
        if not has_rule and op._can_decompose():
            with self:
                return op.decompose(*args, **kwargs)
        if name.endswith("_like") or name.startswith("new_"):  # They read only the shape.
            args, tensors = (torch.zeros(args[0].shape, dtype=args[0].dtype), *args[1:]), []
        if all(map(self._is_constant, tensors)):
            result = op(*self._as_values(args), **self._as_values(kwargs))
            result = result.zero_() if "empty" in name else result
            return tree_map_only(Tensor, lambda x: Symbol(self._addresses(x), x.dtype), result)
        return self._compute(op, name, args, kwargs)

    def _compute(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        if (at := _INDEXED_MOVES.get(name)) and all(map(self._is_constant, tree_leaves(args[at]))):
            return self._move(op, args, kwargs, index_at=at)
        if name == "constant_pad_nd":
            filler = int(self.graph.constant(args[2] if args[2:] else 0))
            return self._move(op, (*args[:2], filler), {})
        if name in ("mm", "bmm") and not all(map(self._depends_on_the_row, args)):
            raise UntraceableError("it multiplies by a matrix outside a linear layer")
        if name == "_to_copy":
            return self._cast(args[0], kwargs.get("dtype") or args[0].dtype)
        if name in ("index", "index_put") and (args[1][-1].dtype == torch.bool) == (
            name == "index"
        ):
            raise UntraceableError("its shapes depend on a token's values")
        if name == "_local_scalar_dense":
            return self._item(args[0])
        is_logical = name in rules.LOGICAL and args[0].dtype == torch.bool
        if rule := rules.LOGICAL[name] if is_logical else rules.ELEMENTWISE.get(name):
            ones = tree_map_only(Tensor, _one_like, (args, kwargs))
            result = as_device_op(self.graph, self._follow(rule, args, kwargs))
            return self.symbol(result, op(*ones[0], **ones[1]).dtype)
        if rule := rules.OTHERS.get(name):
            if isinstance(found := self._follow(rule, args, kwargs), tuple):
                return self.symbol(found[0]), self.symbol(found[1], torch.int64)
            is_count = name == "argmax" or (name == "sum" and not args[0].is_floating_point())
            return self.symbol(found, torch.int64 if is_count else args[0].dtype)
        if op in _decompositions():
            with self:
                return _decompositions()[op](*args, **kwargs)
        raise UntraceableError(f"it uses {name}, which the device lacks")

    def _follow(self, rule: rules.Rule, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, self.addresses, (args, kwargs))
        return rule(self.graph, *args, **kwargs)

    def _move(self, op: Any, args: Any, kwargs: Any, index_at: int | None = None) -> Any:
        moved = [
            self._as_values(each)
            if at == index_at
            else tree_map_only(Tensor, self._addresses, each)
            for at, each in enumerate(args)
        ]
        dtypes = [each.dtype for each in tree_leaves(args[0])]
        dtype = next((each for each in dtypes if each.is_floating_point), dtypes[0])
        return tree_map_only(Tensor, lambda x: Symbol(x, dtype), op(*moved, **kwargs))

    def _write(self, name: str, args: Any, kwargs: Any) -> Tensor:
        target = args[0]
        if not isinstance(target, Symbol) or not name.endswith("_"):
            raise UntraceableError("it keeps a value from one call to the next")
        with self:
            if name == "copy_":
                result = args[1].to(target.dtype)
            else:
                result = getattr(torch.ops.aten, name[:-1])(*args, **kwargs)
        target.addresses.copy_(self._addresses(result).clone())
        return target

    def _cast(self, x: Tensor, dtype: torch.dtype) -> Symbol:
        """A narrower float stays float32, which is no further from what the model means."""
        addresses = self.addresses(x)
        if dtype == torch.bool:
            addresses = rules.ELEMENTWISE["ne"](self.graph, addresses, 0)
        elif x.is_floating_point() and not dtype.is_floating_point:
            addresses = self.graph.apply("trunc", addresses)
        return self.symbol(addresses, dtype)

    def _item(self, x: Tensor) -> Any:
        """A branch is followed if every position takes it, as when a rope would rescale later."""
        graph, addresses = self.graph, self.addresses(x)
        sources = (graph.nodes[index] for index in graph.ancestors(addresses))
        if any(node.payload is not None and node.payload != "positions" for node in sources):
            raise UntraceableError("its steps depend on a token's values")
        positions = torch.linspace(0, self._context - 1, 1025, dtype=torch.float64).int()
        outcomes = evaluate(graph, addresses, positions).flatten()
        if changes := (outcomes != outcomes[0]).nonzero().tolist():
            same_until = int(positions[changes[0][0] - 1]) + 1
            advice = f", unless --max-model-len is at most {same_until}" if same_until > 1 else ""
            raise UntraceableError(f"its steps depend on the position{advice}")
        return outcomes[0].to(x.dtype).item()

    def _addresses(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Symbol):
            return tensor.addresses
        if not isinstance(tensor, Weight):
            return torch.from_numpy(self.graph.constant(tensor.double().numpy()))
        if tensor.path not in self._weights:
            if tensor.numel() > _LARGEST_VECTOR:
                raise UntraceableError(f"it uses {tensor.path} outside a linear layer")
            node = Node("weight", tensor.numel(), payload=tensor.path)
            self._weights[tensor.path] = self.graph.add(node).reshape(tensor.shape)
        return torch.from_numpy(self._weights[tensor.path].copy())

    def _is_constant(self, tensor: Tensor | None) -> bool:
        if isinstance(tensor, Symbol):
            return bool((node_of(tensor.addresses.numpy()) == CONSTANTS).all())
        return not isinstance(tensor, Weight)

    def _depends_on_the_row(self, tensor: Tensor) -> bool:
        nodes = self.graph.nodes
        near = self.graph.ancestors(self.addresses(tensor), lambda n: nodes[n].kind == "call")
        return self._is_constant(tensor) or any(nodes[n].kind in ("call", "input") for n in near)

    def _as_values(self, tree: Any) -> Any:
        return tree_map_only(Symbol, lambda x: torch.tensor(self.values(x)).to(x.dtype), tree)


def _one_like(x: Tensor) -> Tensor:
    """With this, PyTorch tells an op's dtype at no cost."""
    return torch.ones([1] * min(x.ndim, 1), dtype=x.dtype)


_decompositions = cache(lambda: dict(core_aten_decompositions().items()))
