"""Random matrices in every format of the device's."""

import torch

from npu_engine.device.formats import FLOAT_BITS, QUANT_FORMATS
from npu_engine.device.quantized import QuantizedTensor, widen
from npu_engine.weights.quantize import convert

# Every kernel, and every type of scale.
FORMATS = [
    *FLOAT_BITS,
    *(name for name in QUANT_FORMATS if "/" not in name),
    *("uint4b8/bfloat16", "uint4/float16", "int8/float32", "fp8/float32", "fp8/bfloat16"),
]


def whole_blocks(depth, format_name):
    """Only a block of one group may be cut short."""
    block = QUANT_FORMATS[format_name].block if format_name in QUANT_FORMATS else 32
    return depth if block == 32 else -(-depth // block) * block


def random_matrix(columns, depth, format_name, codes=None):
    """Its products with unit inputs are near 1. `codes` gives them all one value."""
    if format_name in (*FLOAT_BITS, "int8", "int4") and codes is None:
        return convert(torch.randn(columns, depth) / depth**0.5, format_name)
    target = QUANT_FORMATS[format_name]
    size = target.blocks_shape((columns, depth))[:2]
    low, high = (0, 1 << target.bits) if codes is None else (codes, codes + 1)
    values = torch.randint(low, high, (*size, target.block), dtype=torch.uint8)
    if target.is_float:
        values[values & 127 == 127] = 0  # Not a number.
    groups = (*size, target.block // target.group)
    headers = {
        "group_scales": torch.randint(*((0, 64) if target.zero_points else (-128, 128)), groups),
        "zero_points": torch.randint(64 if groups[-1] > 1 else 16, groups),
    }

    def scaled(factor):
        scales = {name: torch.randn(*size, 1) * factor for name in ("scale", "minimum_scale")}
        return QuantizedTensor(target.encode(values, **headers, **scales), target, depth)

    return scaled(1 / (depth**0.5 * widen(scaled(1)).square().mean().sqrt().clamp_min(1)))
