"""Each weight format's matrix product, as a share of this machine's measured peak.

    python benchmarks/products.py
    python benchmarks/products.py --rows 1 --formats int8 Q4_K

It times the whole instruction, with the rounding of its inputs, on weights that outgrow the caches.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from peaks import peak_meter

from npu_engine.device.arrays import Buffer, allocate, as_array, with_format
from npu_engine.device.executors import NativeExecutor
from npu_engine.device.formats import FLOAT_BITS, QUANT_FORMATS, weight_bytes
from npu_engine.device.host import usable_cpus
from npu_engine.device.program import Instruction, Ref
from npu_engine.device.quantized import QuantizedTensor

FORMATS = ["float32", "bfloat16", "fp8/float32", *(n for n in QUANT_FORMATS if "/" not in n)]
WEIGHT_BYTES = 256 << 20


def some_matrix(name: str, columns: int, depth: int) -> torch.Tensor:
    """Its values do not matter to the speed, as long as no scale is subnormal."""
    if name in FLOAT_BITS:
        return torch.randn(columns, depth).to(getattr(torch, name))
    shape = QUANT_FORMATS[name].blocks_shape((columns, depth))
    return QuantizedTensor(torch.randint(0x30, 0x3C, shape, dtype=torch.uint8), QUANT_FORMATS[name])


def products(
    executor: NativeExecutor, name: str, rows: int, columns: int, depth: int
) -> Callable[[], float]:
    """Gives a function that measures the weights multiplied in a second."""
    packed = as_array(executor.lay_out(some_matrix(name, columns, depth)))
    count = -(-WEIGHT_BYTES // packed.nbytes)
    copies = Buffer((count, *packed.shape), packed.dtype.name).view(allocate(count * packed.nbytes))
    copies[:] = packed
    arrays = {str(index): with_format(each, name) for index, each in enumerate(copies)}
    arrays["x"] = np.random.default_rng(0).standard_normal((rows, 1, depth), np.float32)
    arrays["y"] = np.zeros((rows, 1, columns), np.float32)
    plain = {"x": Ref("x"), "gated": False, "activation": "identity", "eps": 0.0, "centered": False}
    (routine,) = executor.bind(
        [Instruction("project", plain | {"weights": [Ref(str(i))]}, ("y",)) for i in range(count)],
        arrays,
    )

    def measure() -> float:
        start = time.perf_counter()
        routine(rows)
        return count * columns * depth / (time.perf_counter() - start)

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--rows", type=int, nargs="+", default=[128])
    parser.add_argument("--columns", type=int, default=4096)
    parser.add_argument("--depth", type=int, default=2048)
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    executor = NativeExecutor(options.threads)
    print(executor.description)
    with peak_meter(options.threads, executor.isa) as measure_peaks:
        for name in options.formats:
            sizes = options.columns, options.depth
            runs = {rows: products(executor, name, rows, *sizes) for rows in options.rows}
            rounds = [
                (measure_peaks(), {rows: measure() for rows, measure in runs.items()})
                for _ in range(options.repeats)
            ]
            peak = median(peaks.of_format(name) for peaks, _ in rounds)
            bandwidth = median(peaks.bandwidth for peaks, _ in rounds)
            for rows in runs:
                weights = median(rates[rows] for _, rates in rounds) / 1e9
                ops, read = 2 * rows * weights, weights * weight_bytes(name)
                print(
                    f"{name}, {rows} rows: {ops:.0f} of {peak:.0f} Gop/s, {ops / peak:.0%}; "
                    f"{read:.1f} of {bandwidth:.1f} GB/s, {read / bandwidth:.0%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
