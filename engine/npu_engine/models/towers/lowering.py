"""Swaps the parts of a transformers module that the device has ops for. The rest stays as it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.device.arrays import round_up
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


def _as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 3 and 1 in x.shape[:2] else x.reshape(1, -1, x.shape[-1])


class Workspace:
    """What one pass's attention layers share. Each overwrites the cache before it reads it."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._made: dict[object, Any] = {}

    def cache(self, blocks: int, heads: int, positions: int, head_dim: int) -> Tensor:
        shape = ops.cache_shape(blocks, heads, round_up(positions, ops.PAGE), head_dim)
        if shape not in self._made:
            self._made[shape] = torch.zeros(shape, dtype=self._dtype, device="meta")
        return self._made[shape]  # type: ignore[no-any-return]

    def places(self, length: int) -> tuple[Tensor, Tensor, Tensor]:
        """For one whole sequence: its positions, its kv_end and its block table."""
        if length not in self._made:
            whole: dict[str, Any] = {"dtype": torch.int32, "device": "meta"}
            positions = torch.arange(length, **whole)[None]
            kv_end = torch.full((1, length), length - 1, **whole)
            self._made[length] = positions, kv_end, torch.zeros((1, 1), **whole)
        return self._made[length]  # type: ignore[no-any-return]


workspace: ContextVar[Workspace] = ContextVar("workspace")


@contextmanager
def working_in(dtype: torch.dtype) -> Iterator[None]:
    token = workspace.set(Workspace(dtype))
    try:
        yield
    finally:
        workspace.reset(token)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    is_causal: bool | None = None,
    kv_end: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, tokens, head_dim], and gives [1, tokens, heads, head_dim].

    `kv_end` is the last position that each token attends to, if the others are padding.
    """
    batch, heads, length, head_dim = key.shape
    if attention_mask is not None or batch != 1 or query.shape[2] != length:
        raise ValueError("its attention is not over one whole sequence")
    for name in ("softcap", "sliding_window", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise ValueError(f"its attention takes {name}, which is not supported")
    queries, keys, values = (x.transpose(1, 2).flatten(2) for x in (query, key, value))
    cache = workspace.get().cache(1, heads, length, head_dim)
    positions, ends, table = workspace.get().places(length)
    ends = ends if kv_end is None else kv_end
    ops.cache_update(cache, keys, values, positions, table, head_dim, 0)
    causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
    scoring = (scaling or head_dim**-0.5, 0.0, None, None if causal else ends, None)
    mixed = ops.attention(queries, cache, positions, table, head_dim, 0, *scoring)
    return mixed.view(1, length, -1, head_dim), None
