"""Writes some of a graph's nodes as the steps of one `formula` instruction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from npu_engine.compiler.rows.graph import CONSTANTS, RowGraph, node_of, nodes_in, place_of
from npu_engine.device.arrays import Array
from npu_engine.device.ops.formula import FUNCTIONS, OPERANDS, REDUCTIONS, formula

_CODES = {name: code for code, name in enumerate(FUNCTIONS)}


@dataclass(frozen=True)
class Formula:
    inputs: list[int]  # Nodes, as are the outputs.
    outputs: list[int]
    weights: list[str]  # These and then the constants are its shared tensors.
    constants: Tensor
    widths: list[int]
    are_integers: list[bool]
    scratch: int
    steps: Tensor


def write_formula(
    graph: RowGraph, computed: Sequence[int], outputs: Sequence[int], any_input: int
) -> Formula:
    """`any_input` gives the rows, should it read only weights."""
    nodes = graph.nodes
    operands = [x for index in computed for x in nodes[index].operands]
    read = sorted(nodes_in(*operands) - {*computed, CONSTANTS})
    weights = [index for index in read if nodes[index].kind == "weight"]
    inputs = [index for index in read if index not in weights] or [any_input]
    used = np.unique(np.concatenate([[0], *(x[node_of(x) == CONSTANTS] for x in operands)]))
    temporary = [index for index in computed if index not in outputs]

    order = [*inputs, *weights, CONSTANTS, *outputs, *temporary]
    sizes = [len(used) if index == CONSTANTS else nodes[index].size for index in order]
    first = np.zeros(len(nodes), np.int64)
    first[order] = np.cumsum([0, *sizes[:-1]])

    def in_memory(x: Array) -> Array:
        places = np.where(node_of(x) == CONSTANTS, np.searchsorted(used, x), place_of(x))
        return np.asarray(first[node_of(x)] + places)

    steps = []
    for index in computed:
        node, sources = nodes[index], np.stack(nodes[index].operands)
        addresses = in_memory(sources)
        if node.kind in REDUCTIONS:
            runs = [(at, terms[None]) for at, terms in enumerate(addresses[0])]
        else:
            runs = [(start, addresses[:, start:end]) for start, end in _runs(sources, addresses)]
        for at, run in runs:
            strides = run[:, min(1, run.shape[1] - 1)] - run[:, 0]
            fields = np.stack([run[:, 0], strides], axis=1).flatten().tolist()
            unused = [0] * (2 * OPERANDS - len(fields))
            steps.append([_CODES[node.kind], run.shape[1], first[index] + at, *fields, *unused])
    return Formula(
        inputs=inputs,
        outputs=list(outputs),
        weights=[nodes[index].payload for index in weights],
        constants=torch.tensor(graph.constants[used]).float(),
        widths=[nodes[index].size for index in outputs],
        are_integers=[nodes[index].is_integer for index in outputs],
        scratch=sum(nodes[index].size for index in temporary),
        steps=torch.tensor(np.array(steps, np.int32)),
    )


def evaluate(graph: RowGraph, x: Array, positions: Tensor) -> Tensor:
    """The values, at each position, of what depends on nothing else."""
    ancestors = graph.ancestors(result := graph.whole(x))
    computed = [index for index in ancestors if graph.nodes[index].kind in FUNCTIONS]
    f = write_formula(graph, computed, [int(node_of(result[0]))], CONSTANTS)
    return formula([positions[None]], f.widths, f.are_integers, [f.constants], f.scratch, f.steps)[
        0
    ]


def _runs(sources: Array, addresses: Array) -> Iterator[tuple[int, int]]:
    """Cuts [operands, size] wherever an operand changes its node or its stride."""
    size = sources.shape[1]
    leaves_node = np.append(np.diff(node_of(sources)).any(0), True)  # After each element.
    changes_stride = np.append(False, np.append(np.diff(addresses, 2).any(0), True))[:size]
    last_ones = np.flatnonzero(leaves_node | changes_stride)
    start = 0
    while start < size:
        last = start if leaves_node[start] else last_ones[np.searchsorted(last_ones, start + 1)]
        yield start, int(last) + 1
        start = int(last) + 1
