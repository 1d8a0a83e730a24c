"""Turns linear layers, and the ops around them, into `project` instructions.

Rotations likewise join the cache's write. Each fusion saves a pass over the activations and a
hand-over between threads.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from npu_engine.device.arrays import Buffer
from npu_engine.device.program import Argument, Instruction, Ref, Scalar

MAX_SIBLINGS = 4  # The kernel's limit.


def fuse(
    instructions: list[Instruction], buffers: Mapping[str, Buffer], keep: Collection[str]
) -> list[Instruction]:
    """`keep` names the tensors that are read from outside these instructions."""
    graph = _Graph([_move_to_device(instruction, buffers) for instruction in instructions], keep)
    for index, instruction in list(graph.instructions.items()):
        if instruction.op == "linear" and index in graph.instructions:
            _merge_siblings(graph, index)
            _absorb_norm(graph, index)
            index = _absorb_activation(graph, index)
            _absorb_residual(graph, index)
        elif instruction.op == "cache_update":
            _absorb_rotations(graph, index)
    return [graph.instructions[index] for index in sorted(graph.instructions)]


def _move_to_device(instruction: Instruction, buffers: Mapping[str, Buffer]) -> Instruction:
    """Lets models write a residual connection as `+`."""
    if instruction.op == "aten.add.Tensor" and "alpha" not in instruction.arguments:
        result = buffers[instruction.outputs[0]]
        terms = list(instruction.reads())
        is_rows = result.dtype == "float32" and len(result.shape) == 3
        if is_rows and [buffers.get(term) for term in terms] == [result] * 2:
            return Instruction(
                "add", {"x": Ref(terms[0]), "other": Ref(terms[1])}, instruction.outputs
            )
    return instruction


class _Graph:
    """Instructions by their place in the order, with who writes and reads each tensor."""

    def __init__(self, instructions: list[Instruction], keep: Collection[str]) -> None:
        self.instructions: dict[int, Instruction] = {}
        self.writer: dict[str, int] = {}
        self.readers: defaultdict[str, set[int]] = defaultdict(set)
        self._keep = keep
        for index, instruction in enumerate(instructions):
            self.put(index, instruction)

    def put(self, index: int, instruction: Instruction) -> None:
        self.instructions[index] = instruction
        self.writer |= dict.fromkeys(instruction.outputs, index)
        for tensor in instruction.reads():
            self.readers[tensor].add(index)

    def take(self, index: int) -> Instruction:
        instruction = self.instructions.pop(index)
        for tensor in instruction.reads():
            self.readers[tensor].discard(index)
        return instruction

    def only_reader(self, tensors: Collection[str], op: str) -> int | None:
        """The one instruction that reads any of the tensors, if there is one and it is an `op`."""
        readers = set().union(*(self.readers[tensor] for tensor in tensors))
        if len(readers) != 1 or any(tensor in self._keep for tensor in tensors):
            return None
        index = readers.pop()
        return index if self.instructions[index].op == op else None


def _changed(project: Instruction, outputs: tuple[str, ...], **arguments: Argument) -> Instruction:
    return replace(project, arguments=project.arguments | arguments, outputs=outputs)


def _merge_siblings(graph: _Graph, index: int) -> None:
    (x,) = graph.instructions[index].reads("x")
    places = [i for i in sorted(graph.readers[x]) if graph.instructions[i].op == "linear"]
    siblings = [graph.take(place) for place in places[:MAX_SIBLINGS]]

    def each(name: str) -> list[Scalar]:
        return [next(map(Ref, sibling.reads(name)), None) for sibling in siblings]

    arguments: dict[str, Argument] = {
        "x": Ref(x),
        "weights": each("weight"),
        "biases": each("bias"),
        "gated": False,
        "adapters": siblings[0].arguments["adapters"],
        **{name: each(name) for name in ("lora_a", "lora_b", "lora_ranks")},
        "norm_weight": None,
        "norm_bias": None,
        "eps": 0.0,
        "centered": False,
        "activation": "identity",
        "residual": None,
    }
    graph.put(index, Instruction("project", arguments, tuple(s.outputs[0] for s in siblings)))


def _absorb_norm(graph: _Graph, index: int) -> None:
    (x,) = graph.instructions[index].reads("x")
    if x not in graph.writer or graph.only_reader([x], "project") != index:
        return
    if graph.instructions[graph.writer[x]].op == "norm":
        norm, project = graph.take(graph.writer[x]).arguments, graph.take(index)
        before = {(f"norm_{k}" if k in ("weight", "bias") else k): v for k, v in norm.items()}
        graph.put(index, _changed(project, project.outputs, **before))


def _absorb_activation(graph: _Graph, index: int) -> int:
    """Returns where the projection now stands."""
    outputs = graph.instructions[index].outputs
    place = graph.only_reader(outputs, "activate")
    if place is None or tuple(graph.instructions[place].reads()) != outputs:
        return index
    activate, project = graph.take(place), graph.take(index)
    after = {"activation": activate.arguments["activation"], "gated": len(outputs) == 2}
    graph.put(place, _changed(project, activate.outputs, **after))
    return place


def _absorb_residual(graph: _Graph, index: int) -> None:
    outputs = graph.instructions[index].outputs
    place = graph.only_reader(outputs, "add")
    if place is None or len(outputs) > 1:
        return
    others = [term for term in graph.instructions[place].reads() if term not in outputs]
    if others:
        add, project = graph.take(place), graph.take(index)
        graph.put(place, _changed(project, add.outputs, residual=Ref(others[0])))


def _absorb_rotations(graph: _Graph, index: int) -> None:
    """Those of the keys that it writes, and of the queries that will attend to them."""
    update = graph.instructions[index]
    (keys,) = update.reads("keys")
    if keys not in graph.writer or graph.only_reader([keys], "cache_update") != index:
        return
    of_keys = graph.instructions[graph.writer[keys]]
    if of_keys.op != "rotary" or keys in update.reads("values"):
        return
    (angles,) = of_keys.reads("angles")
    for place in sorted(graph.readers[angles] - {graph.writer[keys]}):
        other = graph.instructions[place]
        readers = graph.readers[other.outputs[0]]
        if place > index or other.op != "rotary" or min(readers, default=0) < index:
            continue
        sizes = {each.arguments["head_dim"] for each in (update, of_keys, other)}
        if len(sizes) == 1 and _only_attends(graph, readers, update):
            for each in (index, place, graph.writer[keys]):
                graph.take(each)
            inputs = {"queries": other.arguments["x"], "keys": of_keys.arguments["x"]}
            arguments = update.arguments | inputs | {"angles": Ref(angles)}
            graph.put(index, Instruction("rotary_cache_update", arguments, other.outputs))
            return


def _only_attends(graph: _Graph, readers: Collection[int], update: Instruction) -> bool:
    """Whether they read that update's cache, so that their queries have whole groups of heads."""
    cache = update.arguments["cache"]
    return all(graph.instructions[each].arguments.get("cache") == cache for each in readers)
