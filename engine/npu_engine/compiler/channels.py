"""Keeps an image's channels last from one convolution to the next, and fuses what lies between.

PyTorch's modules put channels first, so each convolution is traced between two permutations. Here
the second is moved past the ops that follow it, until it meets the next convolution's first.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from npu_engine.device.arrays import Buffer
from npu_engine.device.program import Argument, Instruction, Ref

_PERMUTE = "aten.permute.default"
_TO_FIRST, _TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
_BATCH_NORMS = ("aten.batch_norm.default", "aten._native_batch_norm_legit_no_training.default")
_STATISTICS = ("running_mean", "running_var", "weight", "bias")


def keep_channels_last(
    instructions: list[Instruction], buffers: dict[str, Buffer], keep: Collection[str]
) -> list[Instruction]:
    """It adds its new tensors to `buffers`. `keep` names those that are read from outside."""
    if not any(each.op == "convolve" for each in instructions):
        return instructions
    rewriter = _Rewriter(buffers, Counter([*keep, *(t for i in instructions for t in i.reads())]))
    for instruction in instructions:
        rewriter.add(instruction, is_kept=any(each in keep for each in instruction.outputs))
    read = {*keep, *(tensor for each in rewriter.done for tensor in each.reads())}
    return [each for each in rewriter.done if each.op != _PERMUTE or each.outputs[0] in read]


class _Rewriter:
    def __init__(self, buffers: dict[str, Buffer], num_readers: Counter[str]) -> None:
        self.done: list[Instruction] = []
        self._buffers, self._num_readers = buffers, num_readers
        self._twins: dict[str, str] = {}  # From a tensor with channels first, to it with them last.
        self._same: dict[str, str] = {}  # From a tensor that is no longer made, to an equal one.
        self._writers: dict[str, Instruction] = {}

    def add(self, instruction: Instruction, is_kept: bool) -> None:
        arguments = {n: self._renamed(each) for n, each in instruction.arguments.items()}
        instruction = replace(instruction, arguments=arguments)
        source = next(instruction.reads(), "")
        dims = arguments.get("dims") if instruction.op == _PERMUTE else None
        if dims == _TO_LAST and source in self._twins and not is_kept:
            self._same[instruction.outputs[0]] = self._twins[source]
        elif not (self._fuse(instruction) or self._pool(instruction, source)):
            self._append(instruction)

    def _renamed(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(self._renamed, argument))
        is_gone = isinstance(argument, Ref) and argument.tensor in self._same
        return Ref(self._same[argument.tensor]) if is_gone else argument

    def _append(self, instruction: Instruction) -> None:
        self.done.append(instruction)
        self._writers |= dict.fromkeys(instruction.outputs, instruction)
        if instruction.op == _PERMUTE and instruction.arguments["dims"] == _TO_FIRST:
            self._twins[instruction.outputs[0]] = next(instruction.reads())

    def _append_for(self, original: Instruction, op: str, arguments: dict[str, Argument]) -> None:
        """An op that gives the original's result with its channels last, and the way back."""
        result = original.outputs[0]
        shape = tuple(self._buffers[result].shape[axis] for axis in _TO_LAST)
        self._buffers[twin := f"{result}/last"] = Buffer(shape, "float32")
        self._num_readers[twin] = 1
        self._append(Instruction(op, arguments, (twin,)))
        self._append(Instruction(_PERMUTE, {"self": Ref(twin), "dims": [*_TO_FIRST]}, (result,)))

    def _fuse(self, instruction: Instruction) -> bool:
        """Into the convolution whose result only this reads."""
        for source in instruction.reads("self", "input", "other"):
            twin = self._twins.get(source, "")
            writer = self._writers.get(twin)
            is_private = self._num_readers[source] == self._num_readers[twin] == 1
            if writer is None or writer.op != "convolve" or not is_private:
                continue
            if changes := self._absorbed(instruction, source, writer.arguments):
                self.done.remove(writer)
                self.done.remove(self._writers[source])
                self._append_for(instruction, "convolve", writer.arguments | changes)
                return True
        return False

    def _absorbed(
        self, instruction: Instruction, source: str, convolution: dict[str, Argument]
    ) -> dict[str, Argument] | None:
        """The arguments with which the convolution does this too, if it can."""
        op, given = instruction.op, instruction.arguments
        if convolution["activation"] != "identity":
            return None
        if op == "aten.relu.default":
            return {"activation": "relu"}
        if convolution["residual"]:
            return None
        if op == "aten.add.Tensor" and "alpha" not in given:
            others = [each for each in instruction.reads() if each != source]
            twin = self._twins.get(next(iter(others), ""))
            is_alike = twin and self._buffers.get(twin) == self._buffers[self._twins[source]]
            return {"residual": Ref(twin)} if twin and is_alike else None
        statistics = [Ref(tensor) for name in _STATISTICS for tensor in instruction.reads(name)]
        if op in _BATCH_NORMS and len(statistics) == 4 and not convolution["batch_norm"]:
            return {"batch_norm": [*statistics], "eps": given["eps"]}
        return None

    def _pool(self, instruction: Instruction, source: str) -> bool:
        given = instruction.arguments
        is_plain = instruction.op == "aten.max_pool2d.default" and not given.get("ceil_mode")
        if not (is_plain and source in self._twins):
            return False
        window = {
            "size": given["kernel_size"],
            "stride": given.get("stride") or given["kernel_size"],
            "padding": given.get("padding", [0, 0]),
            "dilation": given.get("dilation", [1, 1]),
        }
        self._append_for(instruction, "max_pool", {"x": Ref(self._twins[source]), **window})
        return True
