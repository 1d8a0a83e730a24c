"""Measures the host's peaks, with the kernel that multiplies weights."""

import time
from statistics import median

import numpy as np
import torch

from npu_engine.config import ModelConfig
from npu_engine.device.arrays import allocate, as_array, with_format
from npu_engine.device.executors import Executor
from npu_engine.device.formats import QUANT_FORMATS
from npu_engine.device.program import Argument, Instruction, Ref
from npu_engine.device.quantized import QuantizedTensor
from npu_engine.npu.profiles import Peak

_SWEPT_BYTES = 512 << 20  # More than a CPU's caches hold.
_WIDTH, _MANY_ROWS = 1024, 128
_REPEATS = 5

_PLAIN_PRODUCT: dict[str, Argument] = {
    **{name: [None] for name in ("biases", "lora_a", "lora_b", "lora_ranks")},
    **dict.fromkeys(("adapters", "norm_weight", "norm_bias", "residual")),
    "x": Ref("x"),
    "gated": False,
    "eps": 0.0,
    "centered": False,
    "activation": "identity",
}


def measure_host(executor: Executor, config: ModelConfig, layer_format: str) -> Peak:
    float_ops, _ = _rates(executor, config.float_format, _MANY_ROWS)
    quantized_ops, _ = _rates(executor, layer_format, _MANY_ROWS)
    _, bytes_read = _rates(executor, layer_format, 1)
    return Peak(float_ops, quantized_ops, bytes_read)


def _rates(executor: Executor, format_name: str, rows: int) -> tuple[float, float]:
    """Operations and bytes a second, over a row of matrices."""
    shape = (_WIDTH, _WIDTH)
    if quantized := QUANT_FORMATS.get(
        format_name
    ):  # In each field, these bytes are a plain number.
        blocks = torch.full(quantized.blocks_shape(shape), 0x3C, dtype=torch.uint8)
        matrix = as_array(executor.lay_out(QuantizedTensor(blocks, quantized)))
    else:
        matrix = as_array(executor.lay_out(torch.ones(shape, dtype=getattr(torch, format_name))))
    count = _SWEPT_BYTES // matrix.nbytes // (1 if rows == 1 else 4)
    copies = allocate(count * matrix.nbytes).view(matrix.dtype).reshape(count, *matrix.shape)
    copies[...] = matrix
    arrays = {name: np.ones((1, rows, _WIDTH), np.float32) for name in ("x", "y")}
    arrays |= {str(index): with_format(copy, format_name) for index, copy in enumerate(copies)}
    products = [
        Instruction("project", _PLAIN_PRODUCT | {"weights": [Ref(str(index))]}, ("y",))
        for index in range(count)
    ]
    (routine,) = executor.bind(products, arrays)

    def seconds() -> float:
        start = time.perf_counter()
        routine(rows)
        return time.perf_counter() - start

    typical = median(seconds() for _ in range(_REPEATS))
    return 2 * rows * _WIDTH**2 * count / typical, copies.nbytes / typical
