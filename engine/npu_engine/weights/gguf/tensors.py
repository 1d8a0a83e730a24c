"""From a GGUF tensor's bytes to its values."""

from collections.abc import Sequence

import torch
from gguf import GGMLQuantizationType, dequantize
from torch import Tensor

_FLOATS = {
    GGMLQuantizationType.F32: torch.float32,
    GGMLQuantizationType.F16: torch.float16,
    GGMLQuantizationType.BF16: torch.bfloat16,
}


def to_tensor(data: Tensor, ggml_type: GGMLQuantizationType, shape: Sequence[int]) -> Tensor:
    """`data` is uint8 [..., rows, bytes of a row], and may be on the meta device."""
    if ggml_type in _FLOATS:
        return data.view(_FLOATS[ggml_type])
    if data.is_meta:
        return torch.empty(shape, device="meta")
    return torch.from_numpy(dequantize(data.numpy(), ggml_type)).float()
