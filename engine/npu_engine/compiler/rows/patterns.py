"""Finds the arithmetic that has an op of its own, which a projection can then absorb."""

from typing import Any

import numpy as np

from npu_engine.compiler.rows.graph import CONSTANTS, RowGraph, node_of, place_of
from npu_engine.device import ops
from npu_engine.device.arrays import Array

_ACTIVATIONS = ("silu", "gelu", "gelu_tanh")


def as_device_op(graph: RowGraph, x: Array) -> Array:
    """The same values, from one op if `x` is the end of a pattern."""
    for match in (_residual, _gated_unit, _rms_norm):
        if (found := match(graph, x.ravel())) is not None:
            return found.reshape(x.shape)
    return x


def _residual(graph: RowGraph, x: Array) -> Array | None:
    terms = _operands(graph, x, "add")
    if not terms or not all(_is_result(graph, each) for each in terms):
        return None
    return graph.call(lambda _, a, b: ops.add(a, b), len(x), *terms)


def _gated_unit(graph: RowGraph, x: Array) -> Array | None:
    for activated, up in _factors(graph, x):
        for name in _ACTIVATIONS:
            gate = _operands(graph, activated, name)
            if gate and _is_result(graph, gate[0]) and _is_result(graph, up):
                return graph.call(lambda _, a, b, n=name: ops.activate(a, n, b), len(x), *gate, up)
    return None


def _rms_norm(graph: RowGraph, x: Array) -> Array | None:
    """weight * (source * rsqrt(sum(source * source) / width + eps)), on runs of that width."""
    for weight, normalized in _factors(graph, x):
        stored = graph.nodes[node_of(weight[0])]
        whole, width = graph.addresses_of(node_of(weight[0])), stored.size
        if stored.kind != "weight" or not np.array_equal(weight, np.tile(whole, len(x) // width)):
            continue
        for source, scale in _factors(graph, normalized):
            if (eps := _norm_eps(graph, source, scale, width)) is not None:
                return graph.call(
                    lambda _, a, w, eps=eps: ops.norm(a, w, None, eps, False),
                    len(x),
                    graph.whole(source),
                    whole,
                )
    return None


def _norm_eps(graph: RowGraph, source: Array, scale: Array, width: int) -> float | None:
    try:
        (variance,) = _operands(graph, scale, "rsqrt")
        mean, eps = _operands(graph, variance, "add")
        total, count = _operands(graph, mean, "div")
        (terms,) = _operands(graph, total[::width], "sum")
        left, right = _operands(graph, terms.ravel(), "mul")
    except ValueError:  # One of them is something else.
        return None
    is_by_run = np.array_equal(total, total[::width].repeat(width))
    is_square = np.array_equal(left, source) and np.array_equal(right, source)
    return (
        _number(graph, eps) if is_by_run and is_square and _number(graph, count) == width else None
    )


def _operands(graph: RowGraph, x: Array, kind: str) -> list[Array]:
    """For each of `x`, if all of it is from one node of that kind. Or else there are none."""
    node = graph.nodes[index := node_of(x[0])]
    is_match = node.kind == kind and (node_of(x) == index).all()
    return [each[place_of(x)] for each in node.operands] if is_match else []


def _factors(graph: RowGraph, x: Array) -> list[Any]:
    """In both orders."""
    factors = _operands(graph, x, "mul")
    return [factors, factors[::-1]] if factors else []


def _number(graph: RowGraph, x: Array) -> float | None:
    is_one_constant = node_of(x[0]) == CONSTANTS and (x == x[0]).all()
    return float(graph.constants[x[0]]) if is_one_constant else None


def _is_result(graph: RowGraph, x: Array) -> bool:
    """Of an op, whole. Other arithmetic is better left in the formula that it follows."""
    node = graph.node_at(x)
    return node is not None and node.kind == "call"
