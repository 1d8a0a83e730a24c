"""Loads programs onto the device and runs them, refusing whatever real hardware would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from npu_engine.device.arrays import Array, allocate
from npu_engine.device.executors import Executor
from npu_engine.device.ledger import Ledger
from npu_engine.device.program import Program
from npu_engine.errors import DeviceError


class LoadedProgram:
    """A program bound to memory. Inputs and outputs are seen as [rows, ...] or [sequences, ...]."""

    def __init__(
        self,
        program: Program,
        executor: Executor,
        shared: Mapping[str, Array],
        id_limits: Mapping[str, int],
    ) -> None:
        """`shared` holds weights and caches; an input in `id_limits` must stay below its limit."""
        self.name = program.name
        self.rows = program.rows
        self.inputs, self.outputs = program.inputs, program.outputs
        self._id_limits = id_limits
        arena = allocate(program.arena_bytes)
        buffers = {name: buffer.view(arena) for name, buffer in program.buffers.items()}

        def by_row(name: str) -> Array:
            array = buffers[name]
            return array if name in program.per_sequence else array.reshape(-1, *array.shape[2:])

        self._inputs = {name: by_row(name) for name in program.inputs}
        self._outputs = {name: by_row(name) for name in program.outputs}
        arrays = {**shared, **buffers}
        try:
            self._segments = {
                name: executor.bind(instructions, arrays)
                for name, instructions in program.segments.items()
            }
        except ValueError as error:
            raise DeviceError(f"{self.name} is malformed: {error}") from error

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
            for name in self._segments if segment is None else [segment]:
                for routine in self._segments[name]:
                    routine(rows)
        except ValueError as error:
            raise DeviceError(f"{self.name}: {error}") from error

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


@dataclass(frozen=True)
class Device:
    """One executor, and the memory that all models share."""

    executor: Executor
    ledger: Ledger
