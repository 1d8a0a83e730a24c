"""A compiled program: flat instructions of static shape over preplanned buffers."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from npu_engine.device.arrays import Buffer


@dataclass(frozen=True)
class Ref:
    """A tensor by name: one of the program's buffers, or a weight or cache that programs share."""

    tensor: str


@dataclass(frozen=True)
class TorchConstant:
    """A dtype, layout or memory format, by its name in `torch`."""

    constant: str

    def __post_init__(self) -> None:
        kinds = torch.dtype | torch.layout | torch.memory_format
        if not isinstance(vars(torch).get(self.constant), kinds):
            raise ValueError(f"{self.constant!r:.100} is not one of PyTorch's constants")


Scalar = bool | int | float | str | Ref | TorchConstant | None
Argument = Scalar | list[Scalar]


@dataclass(frozen=True)
class Instruction:
    op: str  # A device op such as "attention", or a host op such as "aten.mul.Tensor".
    arguments: dict[str, Argument]
    outputs: tuple[str, ...]

    @property
    def on_host(self) -> bool:
        return "." in self.op

    def reads(self, *only: str) -> Iterator[str]:
        """The tensors among its arguments, or among those named."""
        for name, argument in self.arguments.items():
            if name in only or not only:
                items = argument if isinstance(argument, list) else [argument]
                yield from (item.tensor for item in items if isinstance(item, Ref))

    def resolve(self, look_up: Callable[[str], Any]) -> dict[str, Any]:
        """Its arguments, with each tensor's name replaced by what `look_up` gives for it."""
        return {name: _resolve(argument, look_up) for name, argument in self.arguments.items()}


def _resolve(argument: Argument, look_up: Callable[[str], Any]) -> Any:
    """A closure that calls itself is a cycle, which would hold an unloaded model's memory."""
    match argument:
        case list():
            return [_resolve(item, look_up) for item in argument]
        case Ref(name):
            return look_up(name)
        case TorchConstant(name):
            return getattr(torch, name)
    return argument


@dataclass(frozen=True)
class Program:
    name: str
    rows: int  # Batch times tokens. A call says how many of them are real.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    per_sequence: tuple[str, ...]  # Inputs of [batch, ...], and not [batch, tokens, ...].
    buffers: dict[str, Buffer]
    segments: dict[str, list[Instruction]]  # In order. A call may return between two.

    @property
    def arena_bytes(self) -> int:
        return max(buffer.offset + buffer.nbytes for buffer in self.buffers.values())

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for segment in self.segments.values() for instruction in segment]

    def rows_of(self, instruction: Instruction) -> int:
        """Batch times tokens, of a device instruction."""
        if instruction.on_host:
            return 1
        tensors = (*instruction.outputs, *instruction.reads("keys"))
        return math.prod(self.buffers[tensors[0]].shape[:2])


def multiplications(instruction: Instruction, buffers: Mapping[str, Buffer]) -> int:
    """Of the products in a tower's instruction, with all its parts."""
    given: dict[str, Any] = instruction.arguments
    results = sum(math.prod(buffers[name].shape) for name in instruction.outputs)
    match instruction.op:
        case "project":
            return results * buffers[given["x"].tensor].shape[-1] * (2 if given["gated"] else 1)
        case "convolve":
            return int(results * math.prod(given["size"]) * buffers[given["x"].tensor].shape[-1])
        case "dense_attention":
            return results * 2 * buffers[given["keys"].tensor].shape[1]
        case "attention":
            return results * 2 * math.prod(buffers[instruction.outputs[0]].shape[:2])
    return 0
