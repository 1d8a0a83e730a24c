"""A graph as a module on the op set, which is then compiled like one that was written by hand."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from npu_engine.compiler.rows.formulas import Formula, write_formula
from npu_engine.compiler.rows.graph import RowGraph, node_of, nodes_in
from npu_engine.device import ops
from npu_engine.device.arrays import Array
from npu_engine.device.ops.formula import FUNCTIONS


class Replay(nn.Module):
    """Calls run in their order. Before each, one formula computes whatever it still needs."""

    def __init__(self, graph: RowGraph, given: Mapping[str, Array], result: Array) -> None:
        """`given` are whole nodes, where the replay starts."""
        super().__init__()
        self._given = {name: int(node_of(x[0])) for name, x in given.items()}
        self._result = int(node_of((result := graph.whole(result))[0]))
        self._stages: list[Formula | tuple[int, Callable[..., Tensor], list[int]]] = []
        nodes, done = graph.nodes, set(self._given.values())
        live = graph.ancestors(result, stop=done.__contains__)
        self.calls = [nodes[n].payload for n in live if nodes[n].kind == "call" and n not in done]
        self._weight_nodes = {n: nodes[n].payload for n in live if nodes[n].kind == "weight"}
        self.weights = {name: nodes[index].size for index, name in self._weight_nodes.items()}
        self.widest = max(nodes[index].size for index in live)
        readers = defaultdict(set, {self._result: {-1}})
        for index in set(live) - done:
            for source in nodes_in(*nodes[index].operands):
                readers[source].add(index)

        def compute(*needed: Array) -> None:
            behind = {index for x in needed for index in graph.ancestors(x, done.__contains__)}
            if computed := sorted(n for n in behind - done if nodes[n].kind in FUNCTIONS):
                outputs = [index for index in computed if not readers[index] <= behind - done]
                self._add(write_formula(graph, computed, outputs, min(self._given.values())))
                done.update(computed)

        for index in live:
            if (node := nodes[index]).kind == "call" and index not in done:
                compute(*node.operands)
                self._stages.append((index, node.payload, [node_of(x[0]) for x in node.operands]))
                done.add(index)
        compute(result)

    def _add(self, formula: Formula) -> None:
        self.register_buffer(f"steps_{len(self._stages)}", formula.steps)
        self.register_buffer(f"constants_{len(self._stages)}", formula.constants)
        self._stages.append(formula)

    def forward(
        self, weight_named: Callable[[str], Tensor], metadata: Any, given: Mapping[str, Tensor]
    ) -> Tensor:
        """Each call gets `metadata`, and then its operands."""
        tensors = {index: given[name] for name, index in self._given.items()}
        tensors |= {index: weight_named(name) for index, name in self._weight_nodes.items()}
        for number, stage in enumerate(self._stages):
            if isinstance(stage, Formula):
                shared = [*map(weight_named, stage.weights), getattr(self, f"constants_{number}")]
                inputs, steps = [tensors[n] for n in stage.inputs], getattr(self, f"steps_{number}")
                results = ops.formula(
                    inputs, stage.widths, stage.are_integers, shared, stage.scratch, steps
                )
                tensors |= zip(stage.outputs, results, strict=True)
            else:
                index, function, operands = stage
                tensors[index] = function(metadata, *(tensors[n] for n in operands))
        return tensors[self._result]
