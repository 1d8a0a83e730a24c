"""From a GGUF tensor's bytes to the device's format for the same values, or else to floats."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from gguf import GGMLQuantizationType, dequantize
from torch import Tensor

from npu_engine.device.formats import QUANT_FORMATS, split_bytes, view_as
from npu_engine.device.quantized import QuantizedTensor

FLOATS = {
    GGMLQuantizationType.F32: torch.float32,
    GGMLQuantizationType.F16: torch.float16,
    GGMLQuantizationType.BF16: torch.bfloat16,
}
_BYTES_AT_ONCE = 1 << 19  # So that the work stays in the cache.

Fields = dict[str, Tensor]  # What `QuantFormat.encode` takes.


def to_tensor(data: Tensor, ggml_type: GGMLQuantizationType, shape: Sequence[int]) -> Tensor:
    """`data` is uint8 [..., rows, bytes of a row], and may be on the meta device."""
    if ggml_type in FLOATS:
        return data.view(FLOATS[ggml_type])
    if ggml_type.name not in _READERS or len(shape) < 2:
        if data.is_meta:
            return torch.empty(shape, device="meta")
        return torch.from_numpy(dequantize(data.numpy(), ggml_type)).float()
    target, read = QUANT_FORMATS[ggml_type.name], _READERS[ggml_type.name]
    if data.is_meta:
        return QuantizedTensor.placeholder(target, shape)
    source = data.reshape(-1, data.shape[-1] * target.block // shape[-1])  # A block a row.
    blocks = torch.empty(len(source), target.block_bytes, dtype=torch.uint8)
    count = _BYTES_AT_ONCE // target.block_bytes
    for part, encoded in zip(source.split(count), blocks.split(count), strict=True):
        encoded[...] = target.encode(**read(part))
    return QuantizedTensor(blocks.view(target.blocks_shape(tuple(shape))), target)


def _half(data: Tensor) -> Tensor:
    return view_as(data, torch.float16)


def _eight_bits(blocks: Tensor) -> Fields:
    return {"scale": _half(blocks[:, :2]), "codes": blocks[:, 2:]}


def _four_bits(blocks: Tensor) -> Fields:
    return {"scale": _half(blocks[:, :2]), "codes": split_bytes(blocks[:, 2:], 4, 16)}


def _five_bits(blocks: Tensor) -> Fields:
    scale, high, low = blocks.split([2, 4, 16], 1)
    return {"scale": _half(scale), "codes": split_bytes(low, 4, 16) | split_bytes(high, 1, 1) << 4}


def _mxfp4(blocks: Tensor) -> Fields:
    return {"scale": torch.exp2(blocks[:, :1] - 128.0), "codes": split_bytes(blocks[:, 1:], 4, 16)}


def _k_with_minimums(bits: int, blocks: Tensor) -> Fields:
    scale, minimum_scale, small, high, low = blocks.split([2, 2, 12, 32 * (bits - 4), 128], 1)
    # Four scales and four minimums have six bits of a byte each. The other eight have a nibble of
    # the last four bytes, and the two bits that those leave over.
    early = small[:, :8]
    late = split_bytes(small[:, 8:], 4, 4) | early >> 6 << 4
    both = torch.cat([(early & 63).view(-1, 2, 4), late.view(-1, 2, 4)], 2)
    codes = split_bytes(low, 4, 32)
    return {
        "scale": _half(scale),
        "minimum_scale": _half(minimum_scale),
        "group_scales": both[:, 0],
        "zero_points": both[:, 1],
        "codes": codes | split_bytes(high, 1, 32) << 4 if bits == 5 else codes,
    }


def _k_six_bits(blocks: Tensor) -> Fields:
    low, high, group_scales, scale = blocks.split([128, 64, 16, 2], 1)
    codes = split_bytes(low, 4, 64) | split_bytes(high, 2, 32) << 4
    return {"scale": _half(scale), "group_scales": group_scales.view(torch.int8), "codes": codes}


_READERS: dict[str, Callable[[Tensor], Fields]] = {
    "Q8_0": _eight_bits,
    "Q5_0": _five_bits,
    "Q4_0": _four_bits,
    "IQ4_NL": _four_bits,
    "MXFP4": _mxfp4,
    "Q4_K": partial(_k_with_minimums, 4),
    "Q5_K": partial(_k_with_minimums, 5),
    "Q6_K": _k_six_bits,
}
