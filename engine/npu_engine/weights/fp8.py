"""FP8 weights that are stored beside their scales, as NVIDIA's Model Optimizer writes them."""

import torch
from torch import Tensor

FP8_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
# For hardware that rounds a layer's inputs or the KV cache to FP8. Here neither is rounded so.
ACTIVATION_SCALES = r"(input|output|q|k|v|kv|prob)_scale"


def dequantize(weight: Tensor, scale: Tensor) -> Tensor:
    """Takes one scale for the whole matrix, or one for each row."""
    by_row = weight.ndim == 2 and scale.shape in ((len(weight),), (len(weight), 1))
    if not scale.is_floating_point() or not (by_row or scale.numel() == 1):
        raise ValueError(
            f"it is {scale.dtype} {list(scale.shape)}, and only one float for the whole "
            "matrix, or one for each row, is supported"
        )
    return weight.float() * scale.float().reshape((-1, 1) if by_row else ())
