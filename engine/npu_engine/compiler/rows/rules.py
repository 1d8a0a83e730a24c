"""PyTorch's ops in a formula's terms. A rule takes the graph, and then the op's own arguments.

Ops that are not here, and do not only move values, are first decomposed by PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from npu_engine.compiler.rows.graph import Operand, RowGraph, UntraceableError
from npu_engine.device.arrays import Array

Rule = Callable[..., Any]

# A lookup compares its index with every place, and a product of activations is not tiled.
_MOST_TERMS = 1 << 20


def _function(name: str) -> Rule:
    return lambda graph, *operands: graph.apply(name, *operands)


def _scaled(name: str, graph: RowGraph, x: Operand, y: Operand, alpha: float = 1) -> Array:
    return graph.apply(name, x, y if alpha == 1 else graph.apply("mul", y, alpha))


def _not(graph: RowGraph, x: Operand) -> Array:
    return graph.apply("eq", x, 0)


def _floor(graph: RowGraph, x: Array) -> Array:
    whole = graph.apply("trunc", x)
    return graph.apply("sub", whole, graph.apply("lt", x, whole))


def _div(graph: RowGraph, x: Operand, y: Operand, rounding_mode: str | None = None) -> Array:
    quotient = graph.apply("div", x, y)
    if rounding_mode == "floor":
        return _floor(graph, quotient)
    return graph.apply("trunc", quotient) if rounding_mode else quotient


def _pow(graph: RowGraph, x: Operand, exponent: Operand) -> Array:
    match exponent if isinstance(exponent, int | float) else None:
        case 2:
            return graph.apply("mul", x, x)
        case 3:
            return graph.apply("mul", graph.apply("mul", x, x), x)
        case -0.5:
            return graph.apply("rsqrt", x)
    return graph.apply("pow", x, exponent)


def _clamp(graph: RowGraph, x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else graph.apply("maximum", x, min)
    return x if max is None else graph.apply("minimum", x, max)


# Each of these gives a value for each of its operands', after broadcasting.
ELEMENTWISE: dict[str, Rule] = {
    **{
        name: _function(name)
        for name in (
            *("mul", "maximum", "minimum", "eq", "lt", "where", "exp", "log", "log1p", "sin"),
            *("cos", "erf", "sqrt", "rsqrt", "trunc", "sigmoid", "tanh", "silu"),
        )
    },
    "add": partial(_scaled, "add"),
    "sub": partial(_scaled, "sub"),
    "rsub": lambda graph, x, y, alpha=1: _scaled("sub", graph, y, x, alpha),
    "div": _div,
    "floor_divide": partial(_div, rounding_mode="floor"),
    "reciprocal": lambda graph, x: graph.apply("div", 1, x),
    "neg": lambda graph, x: graph.apply("mul", x, -1),
    "abs": lambda graph, x: graph.apply("maximum", x, graph.apply("mul", x, -1)),
    "sign": lambda graph, x: graph.apply("sub", graph.apply("lt", 0, x), graph.apply("lt", x, 0)),
    "floor": _floor,
    "pow": _pow,
    "expm1": lambda graph, x: graph.apply("sub", graph.apply("exp", x), 1),
    "clamp": _clamp,
    "relu": partial(_clamp, min=0),
    "gelu": lambda graph, x, approximate="none": graph.apply(
        "gelu" if approximate == "none" else "gelu_tanh", x
    ),
    "gt": lambda graph, x, y: graph.apply("lt", y, x),
    "ge": lambda graph, x, y: _not(graph, graph.apply("lt", x, y)),
    "le": lambda graph, x, y: _not(graph, graph.apply("lt", y, x)),
    "ne": lambda graph, x, y: _not(graph, graph.apply("eq", x, y)),
    "logical_not": _not,
    "masked_fill": lambda graph, x, mask, value: graph.apply("where", mask, value, x),
}
# These have a rule only for truth values.
LOGICAL: dict[str, Rule] = {
    "bitwise_not": _not,
    **dict.fromkeys(("bitwise_and", "logical_and"), _function("minimum")),
    **dict.fromkeys(("bitwise_or", "logical_or"), _function("maximum")),
}


def _reduce(
    function: str, graph: RowGraph, x: Array, dim: Any = None, keepdim: bool = False, **_: Any
) -> Array:
    axes = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    total = graph.reduce(function, x, axes)
    return total if keepdim else total.squeeze(tuple(axes))


def _mean(graph: RowGraph, x: Array, *arguments: Any, **options: Any) -> Array:
    total = _reduce("sum", graph, x, *arguments, **options)
    return graph.apply("div", total, x.size // total.size)


def _norm(graph: RowGraph, x: Array, ord: float = 2, *arguments: Any, **options: Any) -> Array:
    if ord == 1:
        return _reduce("sum", graph, ELEMENTWISE["abs"](graph, x), *arguments, **options)
    if ord != 2:
        raise UntraceableError(f"it takes a norm of order {ord}")
    squares = graph.apply("mul", x, x)
    return graph.apply("sqrt", _reduce("sum", graph, squares, *arguments, **options))


def _normalize(
    centered: bool, graph: RowGraph, x: Array, shape: Sequence[int], *affine: Any, eps: float
) -> Array:
    axes = range(-len(shape), 0)
    if centered:
        x = graph.apply("sub", x, _mean(graph, x, axes, True))
    variance = _mean(graph, graph.apply("mul", x, x), axes, True)
    x = graph.apply("mul", x, graph.apply("rsqrt", graph.apply("add", variance, eps)))
    for function, operand in zip(("mul", "add"), affine, strict=False):
        x = x if operand is None else graph.apply(function, x, operand)
    return x


def _softmax(graph: RowGraph, x: Array, dim: int, *_: Any) -> Array:
    powers = graph.apply("exp", graph.apply("sub", x, graph.reduce("amax", x, [dim])))
    return graph.apply("div", powers, graph.reduce("sum", powers, [dim]))


def _matmul(graph: RowGraph, x: Array, y: Array) -> Array:
    _check_terms(x.size * y.shape[-1])
    products = graph.apply("mul", x[..., :, :, None], y[..., None, :, :])
    return graph.reduce("sum", products, [-2]).squeeze(-2)


def _topk(
    graph: RowGraph, x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, Array]:
    """Takes the best k times over. Of equals, the first wins."""
    _check_terms(x.size * k)
    rest = x = np.moveaxis(x, dim, -1)
    rest = rest if largest else graph.apply("mul", rest, -1)
    rest = graph.apply("maximum", rest, -3e38)  # So that none ties with one that is taken.
    places, indices = graph.constant(-np.arange(x.shape[-1])), []
    for _ in range(k):
        is_best = graph.apply("eq", rest, graph.reduce("amax", rest, [-1]))
        first = graph.reduce("amax", graph.apply("where", is_best, places, 1 - x.shape[-1]), [-1])
        rest = graph.apply("where", graph.apply("eq", places, first), -math.inf, rest)
        indices.append(first)
    chosen = graph.apply("mul", np.concatenate(indices, -1), -1)
    return np.moveaxis(gather(graph, x, -1, chosen), -1, dim), np.moveaxis(chosen, -1, dim)


def _max(graph: RowGraph, x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _reduce("amax", graph, x)
    return tuple(each if keepdim else each.squeeze(dim) for each in _topk(graph, x, 1, dim))


def one_hot(graph: RowGraph, index: Array, num_classes: int) -> Array:
    _check_terms(index.size * num_classes)
    return graph.apply("eq", index[..., None], graph.constant(np.arange(num_classes)))


def gather(graph: RowGraph, x: Array, dim: int, index: Array, **_: Any) -> Array:
    x, index = np.moveaxis(x, dim, -1), np.moveaxis(index, dim, -1)
    picked = graph.apply("where", one_hot(graph, index, x.shape[-1]), x[..., None, :], 0)
    return np.moveaxis(graph.reduce("sum", picked, [-1])[..., 0], -1, dim)


def _index(graph: RowGraph, table: Array, indices: list[Array | None]) -> Array:
    if len(indices) != 1 or (index := indices[0]) is None:
        raise UntraceableError("it indexes a tensor by several of a token's values")
    columns = table.reshape(len(table), -1).T
    picked = gather(graph, columns, -1, np.broadcast_to(index.ravel(), (len(columns), index.size)))
    return picked.T.reshape(*index.shape, *table.shape[1:])


def _scatter(graph: RowGraph, x: Array, dim: int, index: Array, values: Operand) -> Array:
    x, index = np.moveaxis(x, dim, -1), np.moveaxis(index, dim, -1)
    hits = one_hot(graph, index, x.shape[-1])
    for n in range(index.shape[-1]):
        value = np.moveaxis(values, dim, -1)[..., [n]] if isinstance(values, np.ndarray) else values
        x = graph.apply("where", hits[..., n, :], value, x)
    return np.moveaxis(x, -1, dim)


def _index_put(graph: RowGraph, x: Array, indices: list[Array], value: Array) -> Array:
    """Only `x[mask] = number`, which is the one whose shapes do not depend on the mask."""
    if len(indices) != 1 or indices[0].shape != x.shape or value.size != 1:
        raise UntraceableError("it writes to places that depend on a token's values")
    return graph.apply("where", indices[0], value.reshape(()), x)


def _check_terms(count: int) -> None:
    if count > _MOST_TERMS:
        raise UntraceableError("it multiplies or searches large tensors outside a linear layer")


# A rule that gives two results gives values, and then their indices.
OTHERS: dict[str, Rule] = {
    "sum": partial(_reduce, "sum"),
    "amax": partial(_reduce, "amax"),
    "any": partial(_reduce, "amax"),
    "mean": _mean,
    "linalg_vector_norm": _norm,
    "layer_norm": lambda graph, x, shape, weight=None, bias=None, eps=1e-5, *_: _normalize(
        True, graph, x, shape, weight, bias, eps=eps
    ),
    "rms_norm": lambda graph, x, shape, weight=None, eps=None: _normalize(
        False, graph, x, shape, weight, eps=2**-23 if eps is None else eps
    ),
    "_softmax": _softmax,
    "mm": _matmul,
    "bmm": _matmul,
    "topk": _topk,
    "max": _max,
    "argmax": lambda graph, x, dim, keepdim=False: _max(graph, x, dim, keepdim)[1],
    "one_hot": one_hot,
    "gather": gather,
    "index": _index,
    "index_put": _index_put,
    "scatter": _scatter,
}
