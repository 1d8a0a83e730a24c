"""Simplifies the graph of a module that was not written for the device."""

import torch
from torch import fx


def tidy(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.op == "call_function" and getattr(node.target, "namespace", None) == "aten":
            _make_functional(node)
            is_idle = node.target is torch.ops.aten.dropout.default  # Nothing is being trained.
            same = node.all_input_nodes[0] if is_idle else _earlier_self(node)
            if same and not _feeds_output(node):
                node.replace_all_uses_with(same)
                graph.erase_node(node)
    graph.eliminate_dead_code(lambda node: node.is_impure() and not _is_check(node))


def _make_functional(node: fx.Node) -> None:
    """`x += y` becomes a sum. Export has already pointed later readers of `x` at this node."""
    _, name, overload = str(node.target).split(".")
    if name.endswith("_") and not name.endswith("__"):
        node.target = getattr(getattr(torch.ops.aten, name[:-1]), overload)
        node.meta["val"] = node.meta["val"].clone()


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
