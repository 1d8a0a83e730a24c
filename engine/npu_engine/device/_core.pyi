from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def supported_isas() -> list[str]:
    """The instruction sets that this CPU can run, fastest first."""

class Device:
    """One instruction set's kernels, and the threads that run them."""

    def __init__(self, isa: str, threads: int, /) -> None: ...
    def time_tasks(self) -> list[list[float]]:
        """From now on one thread runs and times every task. Gives their seconds so far, by job."""

class Quantization:
    """The fields of a `QuantFormat`."""

    def __init__(
        self,
        bits: int,
        group: int,
        block: int,
        scale: str,
        zero_points: bool,
        table: Sequence[int],
        is_float: bool,
        /,
    ) -> None: ...

_Operand = NDArray[Any] | tuple[NDArray[Any], Quantization] | float | str

class Routine:
    """Instructions that run in one call. Whatever is malformed raises ValueError."""

    def __init__(self, device: Device, /) -> None: ...
    def append(self, op: str, operands: dict[str, _Operand]) -> None:
        """Bind an instruction to its buffers. A uint16 array holds bfloat16."""

    def run(self, rows: int, /) -> None:
        """Run on the leading `rows` rows, without the GIL."""

    def run_timed(self, rows: int, /) -> list[int]:
        """The same. It gives the microseconds from its start to each instruction's end."""
