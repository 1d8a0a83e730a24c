"""This machine's limits, measured apart from the engine's kernels by peaks.cpp. For x86 alone."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Peaks(NamedTuple):
    bandwidth: float  # GB/s. The others are Gop/s, where a multiply-add is two operations.
    float32: float
    bfloat16: float
    int8: float

    def of_format(self, name: str) -> float:
        if name == "bfloat16":
            return self.bfloat16
        return self.float32 if name.startswith(("float32", "fp8")) else self.int8


@contextmanager
def peak_meter(threads: int, isa: str) -> Iterator[Callable[[], Peaks]]:
    """Call it in turn with what is compared to it, since the machine's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_suffix(".cpp"), f"{folder}/peaks"
        flags = ["-std=c++20", "-O2", "-mavx2", "-pthread"]
        subprocess.run(["c++", *flags, source, "-o", program], check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([program, str(threads), isa], **pipes) as meter:

            def measure() -> Peaks:
                print(file=meter.stdin, flush=True)
                return Peaks(*map(float, meter.stdout.readline().split()))

            yield measure
