"""A quantized matrix that passes for a tensor of floats."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from npu_engine.device.formats import QuantFormat, in_groups
from npu_engine.device.isa import has_short_sums

_WEIGHTS_AT_ONCE = 1 << 20  # So that decoding stays in the cache, and needs little memory.

# Ops on one dimension, and how many dimensions they add.
_ALONG_A_DIMENSION = {
    **dict.fromkeys(("slice", "select", "index_select", "unbind", "split", "split_with_sizes"), 0),
    "cat": 0,
    "stack": 1,
    "unsqueeze": 1,
}


class QuantizedTensor(Tensor):
    """It keeps its blocks while only whole rows move, and any other op widens it to float32.

    So the code that slices, stacks and reorders a checkpoint's tensors need not know of formats.
    """

    blocks: Tensor  # [..., blocks, a block's bytes]
    format: QuantFormat
    # A checkpoint may hold [depth, columns], for a reader to turn around. No other op keeps that.
    is_transposed: bool

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls,
        blocks: Tensor,
        format: QuantFormat,
        depth: int | None = None,
        is_transposed: bool = False,
    ) -> Self:
        shape = [*blocks.shape[:-2], depth or blocks.shape[-2] * format.block]
        if blocks.dtype != torch.uint8 or blocks.shape != format.blocks_shape(tuple(shape)):
            raise ValueError(f"{blocks.dtype} {list(blocks.shape)} is not {format.name} of {shape}")
        if is_transposed:
            shape[-2:] = shape[:-3:-1]
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32, device=blocks.device)
        self.blocks, self.format, self.is_transposed = blocks, format, is_transposed
        return self

    @classmethod
    def placeholder(cls, format: QuantFormat, shape: Sequence[int]) -> Self:
        """With no values."""
        blocks = torch.empty(format.blocks_shape(tuple(shape)), dtype=torch.uint8, device="meta")
        return cls(blocks, format, shape[-1])

    @property
    def depth(self) -> int:
        return self.shape[-2 if self.is_transposed else -1]

    def widened(self) -> Tensor:
        if self.is_meta:
            return torch.empty(self.shape, device="meta")
        rows = self.blocks.reshape(-1, *self.blocks.shape[-2:])
        floats, count = torch.empty(len(rows), self.depth), max(1, _WEIGHTS_AT_ONCE // self.depth)
        for first in range(0, len(rows), count):
            decoded = self.format.decode(rows[first : first + count])
            floats[first : first + count] = decoded[:, : self.depth]
        floats = floats.view(*self.blocks.shape[:-2], self.depth)
        return floats.mT.contiguous() if self.is_transposed else floats

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"QuantizedTensor({self.format.name}, {list(self.shape)})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        # In inference mode, ops such as `reshape` and `chunk` arrive whole.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if (result := _move_rows(op, args, kwargs)) is not None:
            return result
        if op._schema.is_mutable and isinstance(args[0], cls):
            raise TypeError(f"{op} cannot change a quantized matrix in place")
        args, kwargs = tree_map_only(cls, cls.widened, (args, kwargs))
        return op(*args, **kwargs)


def _move_rows(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The op's result, made of the same blocks, or None if it reaches into rows."""
    name, first, rest = op.overloadpacket.__name__, args[0], args[1:]
    tensors = first if isinstance(first, list | tuple) else [first]
    x = tensors[0]
    if not all(isinstance(each, QuantizedTensor) for each in tensors):
        return None
    if any((each.format, each.depth) != (x.format, x.depth) for each in tensors):
        return None
    named = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    order, last = _new_order(name, x.ndim, rest), x.ndim - 1
    if name in ("alias", "clone", "detach"):
        return QuantizedTensor(x.blocks, x.format, x.depth, x.is_transposed)
    if x.ndim > 1 and order == [*range(last - 1), last, last - 1]:
        return QuantizedTensor(x.blocks, x.format, x.depth, not x.is_transposed)
    if any(each.is_transposed for each in tensors):
        return None
    if name in ("view", "_unsafe_view") and op._overloadname == "default":
        *rows, depth = torch.empty(x.shape, device="meta").view(rest[0]).shape
        if depth != x.depth:
            return None
        return QuantizedTensor(x.blocks.reshape(*rows, *x.blocks.shape[-2:]), x.format, depth)
    if name in _ALONG_A_DIMENSION:
        dimensions = x.ndim + _ALONG_A_DIMENSION[name]
        keeps_rows = named.get("dim", 0) % dimensions != dimensions - 1
    elif name == "index":
        indexed = (n.ndim if n is not None and n.dtype == torch.bool else 1 for n in rest[0])
        keeps_rows = sum(indexed) < x.ndim
    else:
        keeps_rows = order is not None and order[-1] == last
    if not keeps_rows:
        return None
    # With each row's bytes as its last dimension, the op means the same.
    rows = tree_map_only(QuantizedTensor, lambda each: each.blocks.flatten(-2), first)
    return tree_map_only(
        Tensor,
        lambda each: QuantizedTensor(each.unflatten(-1, x.blocks.shape[-2:]), x.format, x.depth),
        op(rows, *rest, **kwargs),
    )


def _new_order(op: str, count: int, arguments: Sequence[Any]) -> list[int] | None:
    """Of the dimensions, if the op does nothing but reorder them."""
    if op == "permute":
        return [each % count for each in arguments[0]]
    if op not in ("t", "transpose"):
        return None
    order, (one, other) = list(range(count)), arguments or (0, -1)
    order[one], order[other] = order[other], order[one]
    return order


def widen(weight: Tensor, depth: int | None = None) -> Tensor:
    """The float32 [..., depth] that a matrix, or some rows of it, stands for."""
    floats = weight.widened() if isinstance(weight, QuantizedTensor) else weight.float()
    return floats if depth is None else floats[..., :depth]


def narrow(x: Tensor, weight: Tensor) -> Tensor:
    """`x` as it enters a product with `weight`: rounded to its float type, or to int8 by groups."""
    if not isinstance(weight, QuantizedTensor) or weight.format.is_float:
        return x.to(weight.dtype).float()
    in_sets = weight.format.fills_a_byte and has_short_sums()
    return (_round_sets if in_sets else _round_groups)(in_groups(x)).flatten(-2)[..., : x.shape[-1]]


def round_to_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Levels, and the scale that the last dimension shares."""
    peak = x.abs().amax(-1, keepdim=True).clamp_min(1e-30)
    return (x * torch.tensor(127.0).div(peak)).round(), peak * (1 / 127)


def _round_groups(groups: Tensor) -> Tensor:
    return torch.mul(*round_to_int8(groups))


def _round_sets(groups: Tensor) -> Tensor:
    """A scale for each eight inputs that share a 16-bit sum: see csrc/kernels/inputs.h."""
    x = torch.unflatten(groups, -1, (2, 4, 2, 2))  # [..., half, quad, set, pair]
    peak = torch.maximum(x.abs().amax(-1), x.sum(-1).abs()).amax(-2)
    a, b, c, d = x.abs().sum(-1).unbind(-2)
    ranges = torch.maximum(peak, ((a + c) + (b + d)) * (127 / 251))[..., None, :, None]
    unit = ranges.amax((-4, -2), keepdim=True).clamp_min(1e-24) / 2**13
    steps = (ranges / unit).round() + 1
    levels = (x * torch.tensor(127.0).div(unit * steps)).round()
    return (levels * steps * (unit * (1 / 127))).flatten(-4)
