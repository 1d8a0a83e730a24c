"""A tower's attention on the device, whether its module asks transformers for it, or PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from npu_engine.device import ops
from npu_engine.device.arrays import round_up

# Names for `attend` in transformers, which makes masks only under the second.
ATTENTION, MASKED_ATTENTION = "npuserve", "npuserve_masked"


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
        with _OnTheDevice():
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
    """Takes [batch, heads, tokens, head_dim], and gives [batch, tokens, heads, head_dim].

    `kv_end` is the last position that each token attends to, if the others are padding.
    """
    batch, heads, length, head_dim = key.shape
    for name in ("softcap", "sliding_window", "s_aux", "position_bias"):
        if options.get(name) is not None:
            raise ValueError(f"its attention takes {name}, which is not supported")
    causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
    if attention_mask is not None or batch != 1 or query.shape[2] != length:
        return _attend_densely(query, key, value, attention_mask, 0, causal, scaling), None
    # One whole sequence goes through a cache, which is narrow, and so is faster.
    queries, keys, values = (x.transpose(1, 2).flatten(2) for x in (query, key, value))
    cache = workspace.get().cache(1, heads, length, head_dim)
    positions, ends, table = workspace.get().places(length)
    ends = ends if kv_end is None else kv_end
    ops.cache_update(cache, keys, values, positions, table, head_dim, 0)
    scoring = (scaling or head_dim**-0.5, 0.0, None, None if causal else ends, None)
    mixed = ops.attention(queries, cache, positions, table, head_dim, 0, *scoring)
    return mixed.view(1, length, -1, head_dim), None


def _attend_densely(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool | None = False,
    scale: float | None = None,
) -> Tensor:
    """It has the arguments of `scaled_dot_product_attention`, and the result of `attend`."""
    batch, _, length, head_dim = query.shape
    if (is_causal and attn_mask is None) or dropout_p:
        raise ValueError("its attention is causal with no mask, or has dropout")
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = attn_mask.logical_not() * torch.finfo(torch.float32).min
    q, k, v = (x.transpose(1, 2).flatten(2) for x in (query, key, value))
    mixed = ops.dense_attention(q, k, v, attn_mask, head_dim, scale or head_dim**-0.5, 0, 1)
    return mixed.reshape(batch, length, -1, head_dim)


class _OnTheDevice(TorchFunctionMode):
    """For what a module asks of PyTorch itself, while it is traced."""

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if call is functional.scaled_dot_product_attention:
            return _attend_densely(*args, **options).transpose(1, 2)
        if call in (torch.tensor, torch.as_tensor) and not isinstance(args[0], Tensor):
            return _spelled_out(args[0], options.get("dtype"))
        return call(*args, **options)


def _spelled_out(values: Any, dtype: torch.dtype | None) -> Tensor:
    """As instructions, since a traced tensor has no values."""
    if isinstance(values, list | tuple):
        return torch.stack([_spelled_out(each, dtype) for each in values])
    return torch.full((), values, dtype=dtype, device="meta")
