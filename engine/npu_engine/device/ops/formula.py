"""Any arithmetic within a row, as a list of steps. It covers what has no op of its own.

A row's memory is its `inputs`, the `shared` tensors, its outputs and `scratch` more values, end to
end. A step is nine integers:

    function, length, result, and for each of three operands its first address and its stride

It writes `length` values from `result` on, or one if it is a reduction. A run stays within one
tensor. Truth values and integers are held as floats, which are exact up to 2**24.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from npu_engine.device.ops.registry import device_op, rows_of
from npu_engine.device.ops.rowwise import ACTIVATIONS

OPERANDS = 3
LARGEST_INTEGER = 1 << 24

_BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", "eq", "lt")
_UNARY = ("exp", "log", "log1p", "sin", "cos", "erf", "sqrt", "rsqrt", "trunc", "sigmoid")
REDUCTIONS = ("sum", "amax")

# With how many operands each takes. A step gives its function's place here.
FUNCTIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "copy": (1, torch.clone),
    **{name: (2, getattr(torch, name)) for name in _BINARY},
    "where": (3, lambda condition, x, y: torch.where(condition != 0, x, y)),
    "pow": (2, torch.pow),
    **{name: (1, getattr(torch, name)) for name in _UNARY},
    **{name: (1, ACTIVATIONS[name]) for name in ("tanh", "silu", "gelu", "gelu_tanh")},
    "sum": (1, lambda x: x.sum(-1, keepdim=True)),
    "amax": (1, lambda x: x.amax(-1, keepdim=True)),
}


def _results(
    inputs: Sequence[Tensor], widths: Sequence[int], are_integers: Sequence[bool], *_: object
) -> list[Tensor]:
    dtypes = (torch.int32 if is_integer else torch.float32 for is_integer in are_integers)
    return [rows_of(inputs[0], *each) for each in zip(widths, dtypes, strict=True)]


@device_op(_results, shared=("shared", "steps"))
def formula(
    inputs: Sequence[Tensor],
    widths: Sequence[int],
    are_integers: Sequence[bool],
    shared: Sequence[Tensor],
    scratch: int,
    steps: Tensor,
) -> list[Tensor]:
    """`widths` and `are_integers` describe its outputs."""
    rows, functions = inputs[0].shape[:2], list(FUNCTIONS.values())
    given = [each.reshape(*rows, -1).float() for each in inputs]
    given += [each.flatten().expand(*rows, -1) for each in shared]
    memory = torch.cat([*given, torch.zeros(*rows, sum(widths) + scratch)], dim=-1)
    for code, length, result, *runs in steps.tolist():
        count, function = functions[code]
        addresses = (runs[2 * n] + runs[2 * n + 1] * torch.arange(length) for n in range(count))
        values = function(*(memory[..., each] for each in addresses))
        memory[..., result : result + values.shape[-1]] = values
    outputs = memory[..., sum(each.shape[-1] for each in given) :].split([*widths, scratch], -1)
    return [
        x.int() if is_int else x.clone() for x, is_int in zip(outputs, are_integers, strict=False)
    ]
