"""The two ways to run instructions: the C++ core, and the PyTorch definitions that check it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import groupby
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from npu_engine.device import _core, host
from npu_engine.device.arrays import Array, QuantizedArray, as_tensor
from npu_engine.device.host_threads import HostThreads, store, use_torch_threads
from npu_engine.device.isa import current_isa
from npu_engine.device.ops import OPS
from npu_engine.device.panels import pack, pack_strips
from npu_engine.device.profiler import Profiler
from npu_engine.device.program import Instruction
from npu_engine.device.quantized import QuantizedTensor
from npu_engine.errors import LoadError

MAX_THREADS = 1024

ExecutorName = Literal["native", "reference"]

# Runs some instructions on that many real rows.
Routine = Callable[[int], None]


class Executor(Protocol):
    name: ExecutorName
    description: str
    profiler: Profiler | None

    def lay_out(self, matrix: Tensor) -> Tensor:
        """A weight matrix in the form that this executor reads: floats, or plain bytes."""

    def lay_out_lora(self, matrix: Tensor) -> Tensor:
        """The same for one slot of an adapter's A or B, which keeps its shape."""

    def bind(
        self, instructions: Sequence[Instruction], arrays: Mapping[str, Array]
    ) -> list[Routine]:
        """Routines that run the instructions when called in order."""


def create_executor(
    name: ExecutorName, threads: int | None, profiler: Profiler | None = None
) -> Executor:
    threads = host.usable_cpus() if threads is None else threads
    if not 1 <= threads <= MAX_THREADS:
        raise LoadError(f"--threads must be from 1 to {MAX_THREADS}, not {threads}.")
    if name == "native":
        return NativeExecutor(threads, profiler)
    if name == "reference":
        return ReferenceExecutor(threads, profiler)
    raise LoadError(f"There is no executor {name!r}; choose native or reference.")


class NativeExecutor:
    name: ExecutorName = "native"

    def __init__(self, threads: int, profiler: Profiler | None = None) -> None:
        self.profiler, self.isa = profiler, current_isa()
        self.description = f"native ({self.isa}, {threads} threads)"
        self.device = _core.Device(self.isa, threads)
        self._host = HostThreads(threads)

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
                routines += [
                    _bind_to_torch(each, arrays, self._host, self.profiler) for each in run
                ]
                continue
            routine, names = _core.Routine(self.device), []
            for instruction in run:
                routine.append(instruction.op, _flat_operands(instruction, arrays))
                names.append(instruction.op)
            profiler = self.profiler
            routines.append(
                partial(_profile, profiler, routine, names) if profiler else routine.run
            )
        return routines


class ReferenceExecutor:
    name: ExecutorName = "reference"

    def __init__(self, threads: int, profiler: Profiler | None = None) -> None:
        self.profiler = profiler
        self.description = f"reference ({threads} threads)"
        self._host = HostThreads(threads)

    def lay_out(self, matrix: Tensor) -> Tensor:
        return matrix.blocks if isinstance(matrix, QuantizedTensor) else matrix

    def lay_out_lora(self, matrix: Tensor) -> Tensor:
        return matrix

    def bind(
        self, instructions: Sequence[Instruction], arrays: Mapping[str, Array]
    ) -> list[Routine]:
        return [_bind_to_torch(each, arrays, self._host, self.profiler) for each in instructions]


def _profile(profiler: Profiler, routine: _core.Routine, names: list[str], rows: int) -> None:
    profiler.instructions(names, profiler.now(), routine.run_timed(rows))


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
    return {name: _for_core(operand) for name, operand in flat.items() if operand is not None}


def _for_core(operand: Any) -> Any:
    if isinstance(operand, QuantizedArray):
        its = operand.format
        sizes = (its.bits, its.group, its.block)
        return operand, _core.Quantization(
            *sizes, its.scale, its.zero_points, its.table, its.is_float
        )
    return float(operand) if isinstance(operand, int) else operand


def _bind_to_torch(
    instruction: Instruction,
    arrays: Mapping[str, Array],
    threads: HostThreads,
    profiler: Profiler | None,
) -> Routine:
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
        if instruction.on_host:
            threads.run(instruction.op, function, arguments, outputs)
        else:
            arguments, outputs = OPS[instruction.op].drop_padding(arguments, outputs, rows)
            use_torch_threads(threads.count)
            store(function(**arguments), outputs)

    def run_profiled(rows: int) -> None:
        assert profiler is not None
        with profiler.span(instruction.op, "instruction"):
            run(rows)

    return run_profiled if profiler else run
