"""Simplifies the graph of a module that was not written for the device."""

import operator
import warnings
from typing import Any, cast

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2
from torch.export import ExportedProgram

# Nothing is being trained, and each instruction's result is a copy anyway.
_IDLE = (torch.ops.aten.dropout.default, torch.ops.aten.clone.default)


def functionalize(exported: ExportedProgram) -> ExportedProgram:
    """Turns writes in place, such as `x[:, :k] = y`, into ops that give a new tensor.

    A view is a copy on the device, so a write through one would not reach the tensor behind it.
    """
    if not any(_is_aten(node) and node.target._schema.is_mutable for node in exported.graph.nodes):
        return exported  # Tracing it again would only cost time.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's, to itself.
        exported = exported.run_decompositions({})
    signature = exported.graph_signature
    if written := [spec.target for spec in signature.output_specs if spec.target]:
        raise ValueError(f"it writes to {written[0]}, which outlives the call")
    for node in exported.graph.find_nodes(op="call_function", target=auto_functionalized_v2):
        _write_in_place(node)
    return exported


def _write_in_place(node: fx.Node) -> None:
    """A device op that fills a cache goes on doing so, since a copy would be the whole cache."""
    op: Any = node.args[0]
    given: dict[str, Any] = dict(node.kwargs)
    caches, names = given["_all_bases"], [argument.name for argument in op._schema.arguments]
    is_view = any(key.endswith(("_size", "_slice_dim")) for key in given.keys() - {*names})
    if is_view or op._schema.returns:
        raise ValueError(f"{op} must be given a whole cache, and return nothing")
    for user in list(node.users):  # Each picks a cache as it is afterwards, from 1 on.
        assert user.target is operator.getitem
        if index := cast(int, user.args[1]):
            user.replace_all_uses_with(caches[index - 1])
        node.graph.erase_node(user)
    node.target, node.kwargs, node.meta["val"] = op, {}, None
    node.args = tuple(given[n] if n in given else caches[given[f"_{n}_base_index"]] for n in names)


def tidy(graph: fx.Graph) -> None:
    """Drops what would only be copied, and what nothing reads. The graph must be functional."""
    for node in list(filter(_is_aten, graph.nodes)):
        same = node.all_input_nodes[0] if node.target in _IDLE else _earlier_self(node)
        if same and not _feeds_output(node):
            node.replace_all_uses_with(same)
            graph.erase_node(node)
    graph.eliminate_dead_code(lambda node: node.is_impure() and not _is_check(node))


def _is_aten(node: fx.Node) -> bool:
    return node.op == "call_function" and getattr(node.target, "namespace", None) == "aten"


def _earlier_self(node: fx.Node) -> fx.Node | None:
    """The first tensor that this is a view of, with the same layout. Each view would be a copy."""
    value, source, found = node.meta.get("val"), node, None
    while isinstance(value, torch.Tensor) and source.all_input_nodes:
        source = source.all_input_nodes[0]
        other = source.meta.get("val")
        if (
            not isinstance(other, torch.Tensor)
            or other.untyped_storage() is not value.untyped_storage()
        ):
            break
        found = source if _layout(other) == _layout(value) else found
    return found


def _layout(tensor: torch.Tensor) -> object:
    steps = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.shape, steps, tensor.storage_offset(), tensor.dtype


def _feeds_output(node: fx.Node) -> bool:
    return any(user.op == "output" for user in node.users)


def _is_check(node: fx.Node) -> bool:
    return "_assert" in str(node.target)
