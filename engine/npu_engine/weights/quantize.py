"""Makes each weight format from an ordinary matrix, with no calibration data."""

import torch
from torch import Tensor

from npu_engine.device.formats import FLOAT_BITS, INT4_LEVELS, QUANT_FORMATS, in_groups
from npu_engine.device.quantized import QuantizedTensor, widen

# Weights worked on at once: the search passes over them many times, so they should stay in cache.
_SLICE = 1 << 18
# The levels at which the search tries a group's largest weight.
_INT4_PEAK_LEVELS = (-127, -117, -137, -107, -148, -97, -160, 99, 108, 91)

_LEVELS = torch.tensor(INT4_LEVELS, dtype=torch.float32)
# Levels are whole numbers, so the nearest one is the same throughout each half-unit step.
_NEAREST = torch.bucketize(torch.arange(512) / 2 - 127.75, (_LEVELS[1:] + _LEVELS[:-1]) / 2)
_NEAREST_LEVEL = _LEVELS[_NEAREST]


def convert(matrix: Tensor, format_name: str) -> Tensor:
    """A matrix or a stack. Only floats, int8 and int4 can be made from another format."""
    if isinstance(matrix, QuantizedTensor) and matrix.format.name == format_name:
        return matrix
    if matrix.ndim > 2:
        return torch.stack([convert(each, format_name) for each in matrix])
    if isinstance(matrix, QuantizedTensor):
        matrix = widen(matrix)
    if format_name in FLOAT_BITS:
        return matrix.to(getattr(torch, format_name))
    quantize, depth = {"int8": _to_int8, "int4": _to_int4}[format_name], matrix.shape[1]
    parts = [quantize(in_groups(part.float())) for part in matrix.split(max(1, _SLICE // depth))]
    return QuantizedTensor(torch.cat(parts), QUANT_FORMATS[format_name], depth)


def _to_int8(groups: Tensor) -> Tensor:
    # Rounded upward, so that the largest weight is not clipped.
    scales = (groups.abs().amax(-1, keepdim=True) * ((1 + 2**-8) / 127)).bfloat16()
    levels = (groups / scales).nan_to_num(0).round().to(torch.int8)
    return QUANT_FORMATS["int8"].encode(levels, scale=scales)


def _to_int4(groups: Tensor) -> Tensor:
    """Try several scales for each group, refit each by least squares, and keep the best."""
    peaks = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    unit = (groups / peaks).nan_to_num(0)
    best_fit, best_scale = torch.zeros_like(peaks), torch.zeros_like(peaks)
    for peak_level in _INT4_PEAK_LEVELS:
        levels = _look_up(_NEAREST_LEVEL, unit, peak_level)
        overlap = (levels * unit).sum(-1, keepdim=True)
        scale = overlap / levels.square().sum(-1, keepdim=True)
        fit = overlap * scale  # The squared error is a constant less this.
        best_scale = torch.where(fit > best_fit, scale, best_scale)
        best_fit = torch.fmax(fit, best_fit)
    scales = (best_scale * peaks).bfloat16()
    codes = _look_up(_NEAREST, (groups / scales).nan_to_num(0), 1).to(torch.uint8)
    return QUANT_FORMATS["int4"].encode(codes, scale=scales)


def _look_up(table: Tensor, values: Tensor, factor: float) -> Tensor:
    """The table's entry for the half-unit step that holds each of `values * factor`."""
    steps = (values * (2 * factor)).add_(256).clamp_(0, 511).int()
    return table.index_select(0, steps.flatten()).view(values.shape)
