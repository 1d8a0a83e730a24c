"""Loads programs onto the device and runs them, refusing whatever real hardware would."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from npu_engine.device.arrays import Array, allocate
from npu_engine.device.call_rules import CallRules
from npu_engine.device.executors import Executor
from npu_engine.device.program import Program
from npu_engine.device.validation import check_instruction
from npu_engine.errors import DeviceError, summarize

# A call's seconds on an NPU, from its program's name and rows, and how far each real row attends.
Estimator = Callable[[str, int, Array], float]


@dataclass
class ProgramStats:
    """One program's calls since the start."""

    real_rows: int = 0
    padding_rows: int = 0
    device_seconds: float = 0.0  # Measured on the host, and estimated on an NPU.


class LoadedProgram:
    """A program bound to memory. Inputs and outputs are seen as [rows, ...] or [sequences, ...]."""

    def __init__(
        self,
        program: Program,
        executor: Executor,
        shared: Mapping[str, Array],
        id_limits: Mapping[str, int],
        rules: CallRules | None = None,
        estimator: Estimator | None = None,
    ) -> None:
        """`shared` holds weights and caches; an input in `id_limits` must stay below its limit."""
        self.name = program.name
        self.rows = program.rows
        self.inputs, self.outputs = program.inputs, program.outputs
        self.table_shapes = {name: program.buffers[name].shape for name in program.per_sequence}
        self.stats = ProgramStats()
        self._id_limits, self._rules, self._estimator = id_limits, rules, estimator
        self._profiler = executor.profiler
        try:
            self._bind(program, executor, shared)
        except (ValueError, TypeError, LookupError) as error:
            raise DeviceError(f"{self.name} is malformed: {summarize(error)}") from error

    def _bind(self, program: Program, executor: Executor, shared: Mapping[str, Array]) -> None:
        arena = allocate(program.arena_bytes)
        buffers = {name: buffer.view(arena) for name, buffer in program.buffers.items()}

        def by_row(name: str) -> Array:
            array = buffers[name]
            return array if name in program.per_sequence else array.reshape(-1, *array.shape[2:])

        self._inputs = {name: by_row(name) for name in program.inputs}
        self._outputs = {name: by_row(name) for name in program.outputs}
        arrays = {**shared, **buffers}
        for instruction in program.instructions:
            check_instruction(instruction, arrays)
        # In a tower, some instructions have fewer rows than the program.
        self._segments = {
            name: [
                (routine, capacity)
                for capacity, run in groupby(instructions, program.rows_of)
                for routine in executor.bind(list(run), arrays)
            ]
            for name, instructions in program.segments.items()
        }

    def write(self, name: str, values: Array, first_row: int = 0) -> None:
        """Fill some rows of an input. The others keep what they held."""
        target = self._inputs.get(name)
        if target is None:
            raise DeviceError(f"{self.name} has no input {name!r}")
        rows = target[first_row : first_row + len(values)]
        if values.dtype != rows.dtype or values.shape != rows.shape:
            raise DeviceError(
                f"input {name!r} of {self.name} is {target.dtype} {list(target.shape)}, and "
                f"cannot take {values.dtype} {list(values.shape)} at row {first_row}"
            )
        limit = self._id_limits.get(name)
        # Seen as unsigned, a negative id is a huge one.
        if limit is not None and values.view(np.uint32).max() >= limit:
            bad = values[(values < 0) | (values >= limit)][0]
            raise DeviceError(f"input {name!r} of {self.name} holds {bad}, outside 0..{limit - 1}")
        rows[...] = values

    def run(self, rows: int, segment: str | None = None) -> None:
        """Run one segment, or all, on the leading `rows` rows. The rest are padding."""
        if not 0 < rows <= self.rows:
            raise DeviceError(f"{self.name} runs 1 to {self.rows} rows, not {rows}")
        if segment is not None and segment not in self._segments:
            raise DeviceError(f"{self.name} has no segment {segment!r}")
        try:
            if segment in (None, next(iter(self._segments))):
                self._begin_call(rows)
            if self._profiler:
                with self._profiler.span(self.name, "program", rows=rows, bucket=self.rows):
                    self._execute(rows, segment)
            else:
                self._execute(rows, segment)
        except ValueError as error:
            raise DeviceError(f"{self.name}: {error}") from error

    def _begin_call(self, rows: int) -> None:
        if self._rules:
            self._rules.check(self._inputs, rows)
        self.stats.real_rows += rows
        self.stats.padding_rows += self.rows - rows
        if self._estimator:
            ends = self._inputs.get("kv_end", self._inputs.get("positions", np.zeros(rows)))
            self.stats.device_seconds += self._estimator(self.name, self.rows, ends[:rows] + 1)

    def _execute(self, rows: int, segment: str | None) -> None:
        start = time.perf_counter()
        for name in self._segments if segment is None else [segment]:
            for routine, capacity in self._segments[name]:
                routine(min(rows, capacity))
        if not self._estimator:
            self.stats.device_seconds += time.perf_counter() - start

    def run_in_segments(self, rows: int) -> Iterator[None]:
        """Run it all, yielding wherever other programs may run."""
        for index, segment in enumerate(self._segments):
            if index:
                yield
            self.run(rows, segment)

    def read(self, name: str) -> Array:
        """An output, valid until the program runs again."""
        if name not in self._outputs:
            raise DeviceError(f"the output {name!r} was not compiled into {self.name}")
        return self._outputs[name]
