"""Converts a model's weights into one slab of device memory, which all its programs share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from npu_engine.compiler.quantize import convert
from npu_engine.device.arrays import CACHE_LINE, Array, Buffer, allocate, as_array, round_up
from npu_engine.device.executors import Executor
from npu_engine.device.formats import WeightFormat
from npu_engine.device.panels import packed_bytes


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]  # A matrix may be a stack, one for each expert.
    matrix_format: WeightFormat | None  # None for all that is not a matrix, which stays float32.

    @property
    def nbytes(self) -> int:
        """Enough for either executor's layout."""
        if self.matrix_format is None:
            return round_up(4 * math.prod(self.shape), CACHE_LINE)
        *stack, columns, depth = self.shape
        return math.prod(stack) * packed_bytes(columns, depth, self.matrix_format)


def convert_weights(
    weights: Mapping[str, Weight], read: Callable[[str], Tensor], executor: Executor
) -> tuple[dict[str, Buffer], Array]:
    """Where each weight lies, and the slab. One is read at a time, in the order given."""
    slab = allocate(sum(weight.nbytes for weight in weights.values()))
    places = {}
    offset = 0
    console = Console(stderr=True)
    for name, weight in track(
        weights.items(),
        "Converting weights",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ):
        if weight.matrix_format is None:
            array = as_array(read(name).float())
        else:
            matrices = read(name).reshape(-1, *weight.shape[-2:])
            laid_out = [executor.lay_out(convert(each, weight.matrix_format)) for each in matrices]
            array = as_array(torch.stack(laid_out) if len(weight.shape) > 2 else laid_out[0])
        places[name] = Buffer(array.shape, array.dtype.name, offset)
        places[name].view(slab)[...] = array
        offset += weight.nbytes
    return places, slab
