"""The two ways to run instructions: the C++ core, and the PyTorch definitions that check it."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from itertools import groupby
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from npu_engine.device import _core
from npu_engine.device.arrays import Array, as_tensor
from npu_engine.device.ops import OPS
from npu_engine.device.panels import pack, pack_strips
from npu_engine.device.program import Instruction
from npu_engine.errors import LoadError

ExecutorName = Literal["native", "reference"]

# Runs some instructions on that many real rows.
Routine = Callable[[int], None]


class Executor(Protocol):
    name: ExecutorName
    description: str

    def lay_out(self, matrix: Tensor) -> Tensor:
        """A weight matrix in the form that this executor reads."""

    def lay_out_lora(self, matrix: Tensor) -> Tensor:
        """The same for one slot of an adapter's A or B, which keeps its shape."""

    def bind(
        self, instructions: Sequence[Instruction], arrays: Mapping[str, Array]
    ) -> list[Routine]:
        """Routines that run the instructions when called in order."""


def create_executor(name: ExecutorName, threads: int) -> Executor:
    if name == "native":
        return NativeExecutor(threads, os.environ.get("NPUSERVE_ISA"))
    if name == "reference":
        return ReferenceExecutor(threads)
    raise LoadError(f"There is no executor {name!r}; choose native or reference.")


class NativeExecutor:
    name: ExecutorName = "native"

    def __init__(self, threads: int, isa: str | None = None) -> None:
        supported = _core.supported_isas()
        isa = isa or supported[0]
        if isa not in supported:
            raise LoadError(
                f"This CPU cannot run {isa!r}; set NPUSERVE_ISA to one of {', '.join(supported)}."
            )
        self.description = f"native ({isa}, {threads} threads)"
        self._device = _core.Device(isa, threads)

    def lay_out(self, matrix: Tensor) -> Tensor:
        return pack(matrix)

    def lay_out_lora(self, matrix: Tensor) -> Tensor:
        return pack_strips(matrix)

    def bind(
        self, instructions: Sequence[Instruction], arrays: Mapping[str, Array]
    ) -> list[Routine]:
        routines: list[Routine] = []
        for on_host, run in groupby(instructions, lambda instruction: instruction.on_host):
            if on_host:
                routines += [_bind_to_torch(instruction, arrays) for instruction in run]
                continue
            routine = _core.Routine(self._device)
            for instruction in run:
                routine.append(instruction.op, _flat_operands(instruction, arrays))
            routines.append(routine.run)
        return routines


class ReferenceExecutor:
    name: ExecutorName = "reference"

    def __init__(self, threads: int) -> None:
        self.description = f"reference ({threads} threads)"
        torch.set_num_threads(threads)

    def lay_out(self, matrix: Tensor) -> Tensor:
        return matrix

    def lay_out_lora(self, matrix: Tensor) -> Tensor:
        return matrix

    def bind(
        self, instructions: Sequence[Instruction], arrays: Mapping[str, Array]
    ) -> list[Routine]:
        return [_bind_to_torch(instruction, arrays) for instruction in instructions]


def _flat_operands(instruction: Instruction, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """The operands as the core names them: lists are spread out, and absent ones left out."""
    operands = instruction.resolve(arrays.__getitem__)
    outputs = [arrays[name] for name in instruction.outputs]
    operands["out"] = outputs if OPS[instruction.op].returns_several else next(iter(outputs), None)
    flat: dict[str, Any] = {}
    for name, operand in operands.items():
        if isinstance(operand, list):
            flat |= {f"{name}.{index}": item for index, item in enumerate(operand)}
        else:
            flat[name] = operand
    return {
        name: float(operand) if isinstance(operand, int) else operand
        for name, operand in flat.items()
        if operand is not None
    }


def _bind_to_torch(instruction: Instruction, arrays: Mapping[str, Array]) -> Routine:
    @cache
    def bound() -> tuple[Callable[..., Any], dict[str, Any], list[Tensor]]:
        if instruction.on_host:
            function: Any = reduce(getattr, instruction.op.split("."), torch.ops)
        else:
            function = OPS[instruction.op].definition
        arguments = instruction.resolve(lambda name: as_tensor(arrays[name]))
        return function, arguments, [as_tensor(arrays[name]) for name in instruction.outputs]

    def run(rows: int) -> None:
        function, arguments, outputs = bound()
        if not instruction.on_host:
            arguments, outputs = OPS[instruction.op].drop_padding(arguments, outputs, rows)
        results = function(**arguments)
        results = [results] if isinstance(results, Tensor) else results or []
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)

    return run
