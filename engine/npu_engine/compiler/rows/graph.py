"""What is computed for one row, as nodes that are flat vectors.

Every value has an address: its node's number, and its place in that node. A tensor is then just an
array of addresses, so views, transposes, concatenations and writes in place compute nothing.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_engine.device.arrays import Array

_PLACE_BITS = 32
CONSTANTS = 0  # The node that holds them all.

Operand = Array | float  # Addresses, or a number.


class UntraceableError(ValueError):
    """The module does something that no program can. The message completes "because ..."."""


@dataclass(frozen=True, eq=False)
class Node:
    # "constants", "input", "weight", "call", or one of the functions of a formula.
    kind: str
    size: int
    operands: tuple[Array, ...] = ()  # Each [size], or [size, terms] in a reduction.
    payload: Any = None  # The name of an input or a weight, or what a call calls.
    is_integer: bool = False  # Whether it is stored as int32, as ids must be.


def node_of(addresses: Any) -> Any:
    return addresses >> _PLACE_BITS


def place_of(addresses: Any) -> Any:
    return addresses & ((1 << _PLACE_BITS) - 1)


class RowGraph:
    def __init__(self) -> None:
        self.nodes = [Node("constants", 0)]  # Each reads only those before it.
        self.constants = np.zeros(1024)  # Doubles, which hold integers and floats alike.
        self._num_constants = 0
        self._copies: dict[Hashable, Array] = {}

    def add(self, node: Node) -> Array:
        self.nodes.append(node)
        return self.addresses_of(len(self.nodes) - 1)

    def addresses_of(self, index: int) -> Array:
        return np.arange(self.nodes[index].size) + (index << _PLACE_BITS)

    def constant(self, values: Any) -> Array:
        values = np.asarray(values, np.float64)
        first, self._num_constants = self._num_constants, self._num_constants + values.size
        if self._num_constants > len(self.constants):
            self.constants = np.resize(self.constants, 2 * self._num_constants)
        self.constants[first : self._num_constants] = values.ravel()
        return np.arange(first, self._num_constants).reshape(values.shape)

    def apply(self, function: str, *operands: Operand) -> Array:
        """An elementwise function, on operands that broadcast."""
        arrays = np.broadcast_arrays(
            *(x if isinstance(x, np.ndarray) else self.constant(x) for x in operands)
        )
        node = Node(function, arrays[0].size, tuple(x.flatten() for x in arrays))
        return self.add(node).reshape(arrays[0].shape)

    def reduce(self, function: str, x: Array, axes: Sequence[int]) -> Array:
        """A "sum" or an "amax". The axes stay, with a size of 1."""
        axes = [axis % x.ndim for axis in axes]
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        terms = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(np.prod(shape, dtype=int), -1)
        if len(terms) <= terms.shape[1]:
            in_order = self.whole(terms).reshape(terms.shape) if _is_scattered(terms) else terms
            return self.add(Node(function, len(terms), (in_order.copy(),))).reshape(shape)
        total = terms[:, 0]  # Many short sums are quicker side by side.
        for column in terms.T[1:]:
            total = self.apply("add" if function == "sum" else "maximum", total, column)
        return total.reshape(shape)

    def call(self, function: Callable[..., Any], size: int, *operands: Array) -> Array:
        """`function` takes and gives tensors of [batch, tokens, size]. Operands are `whole`."""
        return self.add(Node("call", size, operands, function))

    def whole(self, x: Array, is_integer: bool = False) -> Array:
        """The same values as one node in order, as an op needs."""
        x = x.flatten()
        node = self.node_at(x)
        if node and node.kind != "weight" and node.is_integer == is_integer:
            return x
        if (key := (x.tobytes(), is_integer)) not in self._copies:
            self._copies[key] = self.add(Node("copy", len(x), (x,), is_integer=is_integer))
        return self._copies[key]

    def node_at(self, x: Array) -> Node | None:
        """The node that these addresses are the whole of, in order."""
        index = int(node_of(x.flat[0]))
        return self.nodes[index] if np.array_equal(x.ravel(), self.addresses_of(index)) else None

    def ancestors(self, x: Array, stop: Callable[[int], bool] = lambda _: False) -> list[int]:
        """The nodes that `x` depends on, in order. What lies behind a `stop` is left out."""
        found, pending = set(), nodes_in(x)
        while pending:
            found.add(index := pending.pop())
            if not stop(index):
                pending |= nodes_in(*self.nodes[index].operands) - found
        return sorted(found)


def nodes_in(*arrays: Array) -> set[int]:
    numbers = (node_of(x.ravel()) for x in arrays)
    return {int(n) for each in numbers for n in each[np.flatnonzero(np.diff(each, prepend=-1))]}


def _is_scattered(terms: Array) -> bool:
    """Whether some row is not one run, at one stride within one node."""
    return bool(np.diff(terms, 2).any() or np.diff(node_of(terms)).any())
