"""Converts a model's weights into one slab of device memory, which all its programs share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from npu_engine.device.arrays import CACHE_LINE, Array, Buffer, allocate, as_array, round_up
from npu_engine.device.executors import Executor
from npu_engine.device.panels import packed_bytes
from npu_engine.device.quantized import widen
from npu_engine.progress import track
from npu_engine.weights.quantize import convert


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]  # A matrix may be a stack, one for each expert.
    matrix_format: str | None  # None for all that is not a matrix, which stays float32.

    @property
    def nbytes(self) -> int:
        """Enough for either executor's layout."""
        if self.matrix_format is None:
            return round_up(4 * math.prod(self.shape), CACHE_LINE)
        *stack, columns, depth = self.shape
        return math.prod(stack) * packed_bytes(columns, depth, self.matrix_format)

    def convert(self, tensor: Tensor) -> Tensor:
        """From a checkpoint's tensor to its own format."""
        return convert(tensor, self.matrix_format) if self.matrix_format else widen(tensor)


def convert_weights(
    weights: Mapping[str, Weight], read: Callable[[str], Tensor], executor: Executor
) -> tuple[dict[str, Buffer], Array]:
    """Where each weight lies, and the slab. `read` gives one at a time, in its own format."""
    slab = allocate(sum(weight.nbytes for weight in weights.values()))
    places = {}
    offset = 0
    for name in track(weights, "converting"):
        weight, tensor = weights[name], read(name)
        if weight.matrix_format is not None:
            is_stack = len(weight.shape) > 2
            laid_out = [executor.lay_out(each) for each in (tensor if is_stack else [tensor])]
            tensor = torch.stack(laid_out) if is_stack else laid_out[0]
        array = as_array(tensor)
        places[name] = Buffer(array.shape, array.dtype.name, offset)
        places[name].view(slab)[...] = array
        offset += weight.nbytes
    return places, slab
