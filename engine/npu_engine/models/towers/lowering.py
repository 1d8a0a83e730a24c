"""Swaps the parts of a transformers module that the device has ops for. The rest stays as it is."""

from typing import Any

from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.layers import placeholder

_ACTIVATIONS = {
    **dict.fromkeys(("GELU", "GELUActivation"), "gelu"),
    **dict.fromkeys(("GELUTanh", "NewGELUActivation", "PytorchGELUTanh"), "gelu_tanh"),
    **dict.fromkeys(("SiLU", "SiLUActivation"), "silu"),
}


class DeviceLinear(nn.Module):
    def __init__(self, original: nn.Linear | nn.Conv2d | nn.Conv3d) -> None:
        super().__init__()
        self.weight = placeholder(*original.weight.flatten(1).shape)
        self.bias = original.bias

    def forward(self, x: Tensor) -> Tensor:
        rows = ops.linear(_as_rows(x), self.weight, self.bias, None, None, None, None)
        return rows.reshape(*x.shape[:-1], -1)


class DevicePatches(DeviceLinear):
    """A convolution whose windows tile its input, which is a linear layer over patches."""

    def __init__(self, original: nn.Conv2d | nn.Conv3d) -> None:
        super().__init__(original)
        self.size = original.kernel_size

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] == self.size:  # It has been cut up already.
            return super().forward(x.flatten(1))
        (batch, channels, *_), (high, wide) = x.shape, self.size
        down, across = x.shape[2] // high, x.shape[3] // wide
        grid = x[..., : down * high, : across * wide].reshape(batch, channels, down, high, -1, wide)
        patches = grid.permute(0, 2, 4, 1, 3, 5).reshape(batch, down * across, -1)
        return super().forward(patches).transpose(1, 2).reshape(batch, -1, down, across)


class DeviceConvolution(DeviceLinear):
    def __init__(self, original: nn.Conv2d) -> None:
        super().__init__(original)
        names = ("kernel_size", "stride", "padding", "dilation")
        self.window = [getattr(original, name) for name in names]

    def forward(self, x: Tensor) -> Tensor:
        alone: Any = ([], 0.0, None, "identity", 0, 1)
        image = ops.convolve(x.permute(0, 2, 3, 1), self.weight, self.bias, *self.window, *alone)
        return image.permute(0, 3, 1, 2)


class DeviceNorm(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.centered = isinstance(original, nn.LayerNorm)
        self.weight, self.bias = original.weight, getattr(original, "bias", None)
        self.eps = original.eps if self.centered else original.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        return ops.norm(_as_rows(x), self.weight, self.bias, self.eps, self.centered).view(x.shape)


class DeviceActivation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return ops.activate(_as_rows(x), self.name, None).view(x.shape)


def lower(module: nn.Module) -> nn.Module:
    """Parameters keep their names."""
    if type(module) is nn.Linear:
        return DeviceLinear(module)
    if isinstance(module, nn.Conv2d | nn.Conv3d) and _cuts_patches(module):
        return DevicePatches(module)
    if type(module) is nn.Conv2d and module.groups == 1 and _pads_with_zeros(module):
        return DeviceConvolution(module)
    if type(module).__name__.endswith("FrozenBatchNorm2d"):  # The compiler knows the usual one.
        usual = nn.BatchNorm2d(len(module.get_buffer("weight")), device="meta")
        usual.num_batches_tracked = None
        return usual.eval()
    # The RMS norms with that attribute are the plain ones, with no offset to their weight.
    is_plain_rms = type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")
    is_plain_rms &= hasattr(module, "weight")
    if is_plain_rms or (type(module) is nn.LayerNorm and len(module.normalized_shape) == 1):
        return DeviceNorm(module)
    if isinstance(module, nn.GELU) and module.approximate == "tanh":
        return DeviceActivation("gelu_tanh")
    if name := _ACTIVATIONS.get(type(module).__name__):
        return DeviceActivation(name)
    for name, child in module.named_children():
        setattr(module, name, lower(child))
    return module


def _cuts_patches(convolution: nn.Conv2d | nn.Conv3d) -> bool:
    is_unpadded = convolution.padding == "valid" or not any(convolution.padding)
    tiles = convolution.kernel_size == convolution.stride and max(convolution.stride) > 1
    return tiles and is_unpadded and convolution.groups == 1 and max(convolution.dilation) == 1


def _pads_with_zeros(convolution: nn.Conv2d) -> bool:
    return convolution.padding_mode == "zeros" and not isinstance(convolution.padding, str)


def _as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 3 and 1 in x.shape[:2] else x.reshape(1, -1, x.shape[-1])
