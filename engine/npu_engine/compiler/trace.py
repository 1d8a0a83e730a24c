"""Traces a module once with torch.export, and lowers the graph to instructions."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import fx, nn

from npu_engine.compiler.tidy import functionalize, tidy
from npu_engine.device.arrays import Buffer, dtype_name
from npu_engine.device.ops import NAMESPACE
from npu_engine.device.program import Instruction, Ref, TorchConstant

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Input:
    """A dimension given by name takes its size from the bucket."""

    shape: tuple[int | str, ...]
    dtype: torch.dtype

    @property
    def per_token(self) -> bool:
        return "tokens" in self.shape


class TracedModule:
    """A submodule of `model`, traced. Segments of a program meet at tensors of the same name."""

    def __init__(
        self,
        model: nn.Module,
        name: str,
        inputs: Mapping[str, Input],
        outputs: Sequence[str],
        *,
        foreign: bool = False,
    ) -> None:
        """A `foreign` one is transformers' own, and is traced at fixed sizes."""
        self.name = name
        self.inputs = inputs
        self.outputs = tuple(outputs)
        module = _ByName(model.get_submodule(name))
        exported = _export(module, inputs)
        if foreign:
            exported = functionalize(exported)
            tidy(exported.graph)
        self._nodes = list(exported.graph.nodes)
        by_name = {node.name: node for node in self._nodes}

        # A tied weight goes by its first name in the whole model, so that it is held once.
        owners = {id(t): path for path, t in chain(model.named_parameters(), model.named_buffers())}
        state = module.state_dict(keep_vars=True) | dict(module.named_buffers())
        signature = exported.graph_signature
        lifted = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
        self._names = {by_name[node]: owners[id(state[path])] for node, path in lifted.items()}

        self._input_nodes = [by_name[str(node)] for node in signature.user_inputs]
        self._names |= zip(self._input_nodes, inputs, strict=True)
        self._names |= zip(self._nodes[-1].args[0], outputs, strict=True)
        self._symbols = {
            size.node.expr: dimension
            for node, spec in zip(self._input_nodes, inputs.values(), strict=True)
            for size, dimension in zip(node.meta["val"].shape, spec.shape, strict=True)
            if isinstance(dimension, str)
        }

    def lower(self, sizes: Sizes) -> tuple[list[Instruction], dict[str, Buffer]]:
        """The instructions for one bucket, and the shapes of what they take and give."""
        known = {symbol: sizes[dimension] for symbol, dimension in self._symbols.items()}

        def concrete(size: Any) -> int:
            if isinstance(size, int):
                return size
            expression = size.node.expr
            return known.get(expression) or int(expression.subs(known))

        def buffer(value: torch.Tensor) -> Buffer:
            return Buffer(tuple(map(concrete, value.shape)), dtype_name(value.dtype))

        def argument(value: Any) -> Any:
            match value:
                case fx.Node() if isinstance(value.meta["val"], torch.SymInt):
                    return concrete(value.meta["val"])
                case fx.Node():
                    return Ref(self._name(value))
                case list() | tuple():
                    return [argument(item) for item in value]
                case torch.dtype() | torch.layout() | torch.memory_format():
                    return TorchConstant(str(value).removeprefix("torch."))
                case torch.device():
                    return "cpu"
            return value

        buffers = {self._name(node): buffer(node.meta["val"]) for node in self._input_nodes}
        instructions = []
        for node in self._nodes:
            if not _computes(node):
                continue
            results = self._results(node)
            buffers |= {name: buffer(value) for name, value in results.items()}
            names = [parameter.name for parameter in node.target._schema.arguments]
            given = dict(zip(names, node.args, strict=False)) | node.kwargs
            arguments = {name: argument(value) for name, value in given.items()}
            op = str(node.target).removeprefix(f"{NAMESPACE}.")
            op = op.removesuffix(".default") if node.target.namespace == NAMESPACE else op
            instructions.append(Instruction(op, arguments, tuple(results)))
        return instructions, buffers

    def _name(self, node: fx.Node) -> str:
        return self._names.get(node) or f"{self.name}/{node.name}"

    def _results(self, node: fx.Node) -> dict[str, torch.Tensor]:
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor):
            return {self._name(node): value}
        picked = {user.args[1]: self._name(user) for user in node.users}
        return {
            picked.get(index, f"{self._name(node)}.{index}"): item
            for index, item in enumerate(value or ())
        }


class _ByName(nn.Module):
    """Takes a module's inputs as one dict, since export cannot give shapes to `**inputs`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: dict[str, torch.Tensor]) -> Any:
        return self.module(**inputs)


def _export(module: nn.Module, inputs: Mapping[str, Input]) -> torch.export.ExportedProgram:
    named = sorted(
        {size for spec in inputs.values() for size in spec.shape if isinstance(size, str)}
    )
    dims = {name: torch.export.Dim(name) for name in named}
    # Export fixes sizes of 0 and 1, and may confuse equal ones.
    examples: dict[int | str, int] = {name: 2 + index for index, name in enumerate(named)}
    tensors = {
        name: torch.empty(
            [int(examples.get(n, n)) for n in spec.shape], dtype=spec.dtype, device="meta"
        )
        for name, spec in inputs.items()
    }
    dynamic = {
        name: {axis: dims[size] for axis, size in enumerate(spec.shape) if isinstance(size, str)}
        for name, spec in inputs.items()
    }
    return torch.export.export(module, (tensors,), dynamic_shapes=(dynamic,))


def _computes(node: fx.Node) -> bool:
    """Whether a node makes or changes a tensor, unlike size arithmetic and export's checks."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    schema = getattr(node.target, "_schema", None)
    makes_tensors = isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
    return schema is not None and (makes_tensors or schema.is_mutable)
