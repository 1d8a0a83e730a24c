"""Checks a program as it loads, since one from a file may be anything.

Each kernel checks its operands' shapes when it is bound, and its ids before it runs. That holds
only if no instruction can change what it has checked, and if the host runs nothing but arithmetic.
"""

from collections.abc import Mapping

import numpy as np
import torch

from npu_engine.device.arrays import Array
from npu_engine.device.ops import OPS
from npu_engine.device.program import Instruction

# Besides those that PyTorch marks as pointwise.
_HOST_OPS = {
    *("arange", "chunk", "conv1d", "gelu", "layer_norm", "matmul", "select", "slice", "sum"),
    *("transpose", "unsqueeze", "where"),
    # For towers.
    *("adaptive_avg_pool2d", "argmax", "avg_pool2d", "batch_norm", "bucketize", "cat", "clone"),
    *("contiguous", "conv2d", "embedding", "expand", "flatten", "full", "index", "max_pool2d"),
    *("mean", "ones", "permute", "reshape", "squeeze", "to", "type_as", "view", "zeros"),
    "split_with_sizes",
    # For detectors, models of depth, and diffusion.
    *("all", "amax", "any", "constant_pad_nd", "conv_transpose2d", "cummax", "cummin", "cumsum"),
    *(
        "bmm",
        "eye",
        "flip",
        "full_like",
        "gather",
        "grid_sampler",
        "group_norm",
        "isin",
        "linspace",
    ),
    *("max", "meshgrid", "new_full", "new_ones", "new_zeros", "ones_like", "pad", "prod", "repeat"),
    *("roll", "softmax", "stack", "topk", "unbind", "upsample_bicubic2d", "upsample_bilinear2d"),
    *(
        "upsample_nearest2d",
        "zeros_like",
        "__and__",
        "__or__",
        "detach",
        "concat",
        "expand_as",
        "special_logit",
    ),
    # What functionalizing makes of writes in place, and of the ops above that may return a view.
    *("alias", "copy", "fill", "index_put", "masked_fill", "select_scatter", "slice_scatter"),
    *("scalar_tensor", "split", "zero"),
    *("_native_batch_norm_legit_no_training", "_to_copy", "_unsafe_view"),
}


def check_instruction(instruction: Instruction, arrays: Mapping[str, Array]) -> None:
    """Raises ValueError with the cause."""
    op, reads = instruction.op, list(instruction.reads())
    if op not in OPS and not _is_arithmetic(op):
        raise ValueError(f"there is no instruction {op!r:.100}")
    if missing := {*reads, *instruction.outputs} - arrays.keys():
        raise ValueError(f"{op} names the unknown tensor {min(missing)!r:.100}")
    writes = list(instruction.outputs)
    for name in OPS[op].mutates if op in OPS else ():
        for tensor in instruction.reads(name):
            reads.remove(tensor)
            writes.append(tensor)
    for index, written in enumerate(writes):
        for other in (*reads, *writes[:index]):
            if np.may_share_memory(arrays[written], arrays[other]):
                raise ValueError(f"{op} would write {written!r:.100} over {other!r:.100}")


def _is_arithmetic(op: str) -> bool:
    match op.split("."):
        case ["aten", name, overload]:
            function = getattr(getattr(torch.ops.aten, name, None), overload, None)
            if isinstance(function, torch._ops.OpOverload) and not function._schema.is_mutable:
                return name in _HOST_OPS or torch.Tag.pointwise in function.tags
    return False
