"""Where a tensor's bytes lie in a file."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from gguf import GGMLQuantizationType, quant_shape_to_byte_shape
from torch import Tensor

from npu_engine.weights.gguf.tensors import to_tensor


@dataclass(frozen=True)
class StoredTensor:
    """A whole tensor, or a part of one that can be read without the rest."""

    path: Path
    offset: int
    ggml_type: GGMLQuantizationType
    shape: tuple[int, ...]  # In PyTorch's order, which is the reverse of the file's.
    gap: int = 0  # The bytes between one matrix of a stack and the next.

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return quant_shape_to_byte_shape(self.shape, self.ggml_type)

    @property
    def nbytes(self) -> int:
        return math.prod(self.byte_shape)

    def expert(self, index: int) -> Self:
        """One matrix of a stack."""
        offset = self.offset + index * (self.nbytes // self.shape[0] + self.gap)
        return replace(self, offset=offset, shape=self.shape[1:], gap=0)

    def outputs(self, start: int, stop: int) -> Self:
        """These rows of each matrix, or these elements of a bias."""
        axis = max(len(self.shape) - 2, 0)
        each = math.prod(self.byte_shape[axis:]) // self.shape[axis]
        return replace(
            self,
            offset=self.offset + start * each,
            shape=(*self.shape[:axis], stop - start, *self.shape[axis + 1 :]),
            gap=self.gap + (self.shape[axis] - stop + start) * each,
        )

    def load(self) -> Tensor:
        # Read and not mapped, so a file that is cut meanwhile gives an error and not a SIGBUS.
        data = torch.empty(self.byte_shape, dtype=torch.uint8)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for matrix in data.view(math.prod(self.shape[:-2]), -1).numpy():
                if file.readinto(matrix.data) != len(matrix):
                    raise EOFError("it is cut short")
                file.seek(self.gap, 1)
        return to_tensor(data, self.ggml_type, self.shape)

    def header(self) -> Tensor:
        """What `load` would give, with a shape and no values."""
        data = torch.empty(self.byte_shape, dtype=torch.uint8, device="meta")
        return to_tensor(data, self.ggml_type, self.shape)
