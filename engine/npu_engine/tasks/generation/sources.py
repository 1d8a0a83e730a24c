"""What an encoder-decoder model's request attends to, and the running of its encoder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import SOURCE_TABLE
from npu_engine.tasks.job import take_turn


@dataclass(frozen=True)
class Source:
    key: str  # Requests with the same key share one run of the encoder, and its slot.
    length: int  # In the encoder's positions.
    inputs: Mapping[str, Array]


class SourceEncoder:
    """Fills one slot at a time, over as many turns as that takes."""

    def __init__(self, program: LoadedProgram) -> None:
        self._program = program
        self._resident: dict[int, str] = {}
        self._under_way: tuple[str, int] | None = None
        self._work: Iterator[None] = iter(())

    def holds(self, source: Source, slot: int) -> bool:
        return self._resident.get(slot) == source.key

    def advance(self, source: Source, slot: int) -> None:
        if self._under_way != (source.key, slot):
            self._work = self._encode(source, slot)
        self._under_way = None  # So that work which raises is never resumed.
        if not take_turn(self._work):
            self._under_way = (source.key, slot)

    def _encode(self, source: Source, slot: int) -> Iterator[None]:
        self._resident.pop(slot, None)
        inputs = {
            "positions": np.arange(source.length, dtype=np.int32),
            "horizons": np.full(source.length, source.length - 1, np.int32),
            SOURCE_TABLE: np.array([[slot]], np.int32),
            **source.inputs,
        }
        for name, values in inputs.items():
            self._program.write(name, values)
        yield from self._program.run_in_segments(source.length)
        self._resident[slot] = source.key
