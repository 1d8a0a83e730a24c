"""Arm instructions for each 100 multiply-adds, counted under QEMU. That is no measure of speed.

    make test-arm
    PYTHONPATH=. python benchmarks/arm_instructions.py build/test-arm/driver path/to/llama.cpp

Both sides count only the product, and not the rounding of its inputs.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import products

from npu_engine.device import executors
from tests.arm import remote_core

COLUMNS, DEPTH = 32, 2048
# For each instruction set: the compiler's flag, and the layouts that llama.cpp repacks to.
SETS = {
    "dotprod": ("+dotprod", {"Q8_0": "4x4", "Q4_0": "4x4", "Q4_K": "8x4", "Q6_K": "8x4"}),
    "i8mm": ("+dotprod+i8mm", {"Q8_0": "4x8", "Q4_0": "4x8", "Q4_K": "8x8", "Q6_K": "8x8"}),
}


def tracing(log: Path) -> list[str]:
    return ["-singlestep", "-d", "exec,nochain", "-D", str(log)]


def count(log: Path, functions: str) -> int:
    """A line is one instruction, and ends with the name of its function."""
    with log.open() as lines:
        return sum(1 for _ in filter(re.compile(functions).search, lines))


def ours(driver: str, isa: str, name: str, rows: int, log: Path) -> int:
    with (
        remote_core.Driver(driver, "max", tracing(log)) as remote_core.driver,
        patch.multiple(executors, _core=remote_core, current_isa=lambda: isa),
        patch.object(products, "WEIGHT_BYTES", 1),
    ):
        products.products(executors.NativeExecutor(1), name, rows, COLUMNS, DEPTH)()
    return count(log, "multiply")


def build_peer(source: Path, features: str, program: Path) -> None:
    ggml, main = source / "ggml", Path(__file__).with_suffix(".cpp")
    folders = [f"-I{ggml / each}" for each in ("include", "src", "src/ggml-cpu")]
    flags = ["-O3", "-DNDEBUG", f"-march=armv8.2-a{features}", "-rdynamic", "-no-pie"]
    flags += ["-Wl,--unresolved-symbols=ignore-all"]  # Its fallbacks, which do not run.
    files = [main, ggml / "src/ggml-cpu/arch/arm/repack.cpp"]
    subprocess.run(["aarch64-linux-gnu-g++", *flags, *folders, *files, "-o", program], check=True)


def theirs(program: Path, name: str, layout: str, rows: int, log: Path) -> int:
    kind, inputs = "gemv" if rows == 1 else "gemm", "q8_K" if name.endswith("K") else "q8_0"
    function = f"ggml_{kind}_q{name[1:]}_{layout}_{inputs}"
    qemu = ["qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu", *tracing(log)]
    subprocess.run([*qemu, program, function, *map(str, (rows, COLUMNS, DEPTH))], check=True)
    return count(log, "ggml_|decode_")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("driver")
    parser.add_argument("llama_cpp", type=Path, help="its source")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log, peer = Path(folder, "log"), Path(folder, "peer")
        for isa, (features, layouts) in SETS.items():
            build_peer(options.llama_cpp, features, peer)
            for name, layout in layouts.items():
                for rows in (1, 64):
                    own = ours(options.driver, isa, name, rows, log)
                    other = theirs(peer, name, layout, rows, log)
                    scale = 100 / (rows * COLUMNS * DEPTH)
                    print(f"{isa} {name}, {rows} rows: {own * scale:.1f} / {other * scale:.1f}")


if __name__ == "__main__":
    main()
