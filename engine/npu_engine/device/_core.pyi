from typing import Any

from numpy.typing import NDArray

def supported_isas() -> list[str]:
    """The instruction sets that this CPU can run, fastest first."""

class Device:
    """One instruction set's kernels, and the threads that run them."""

    def __init__(self, isa: str, threads: int, /) -> None: ...

class Routine:
    """Instructions that run in one call. Whatever is malformed raises ValueError."""

    def __init__(self, device: Device, /) -> None: ...
    def append(self, op: str, operands: dict[str, NDArray[Any] | float | str]) -> None:
        """Bind an instruction to its buffers. A uint16 array holds bfloat16."""

    def run(self, rows: int, /) -> None:
        """Run on the leading `rows` rows, without the GIL."""

    def run_timed(self, rows: int, /) -> list[int]:
        """The same. It gives the microseconds from its start to each instruction's end."""
