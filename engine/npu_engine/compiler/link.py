"""Joins traced segments into the program for one bucket, and gives each tensor its place."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from npu_engine.compiler.channels import keep_channels_last
from npu_engine.compiler.fuse import fuse
from npu_engine.compiler.trace import Sizes, TracedModule
from npu_engine.device.arrays import CACHE_LINE, Buffer, round_up
from npu_engine.device.program import Instruction, Program, multiplications

_PAUSES = ("project", "cache_update", "rotary_cache_update", "convolve", "dense_attention")
_LONGEST_PART = 1 << 32  # In multiplications.


def link(
    name: str, segments: Sequence[TracedModule], sizes: Sizes, pausable: bool = False
) -> Program:
    """What no segment gives is an input of the program, and what none takes is an output.

    A `pausable` program is cut further, so that it can return before each projection, attention
    and host instruction.
    """
    shapes: dict[str, Buffer] = {}
    lowered: dict[str, list[Instruction]] = {}
    for segment in segments:
        instructions, buffers = segment.lower(sizes)
        instructions = keep_channels_last(instructions, buffers, keep=segment.outputs)
        fused = fuse(instructions, buffers, keep=segment.outputs)
        fused = [part for each in fused for part in _parts_of(each, buffers)]
        lowered |= _cut(segment.name, fused) if pausable else {segment.name: fused}
        shapes |= buffers
    given = [output for segment in segments for output in segment.outputs]
    taken = {n: spec for segment in segments for n, spec in segment.inputs.items()}
    inputs = {n: spec for n, spec in taken.items() if n not in given}
    outputs = tuple(output for output in given if output not in taken)
    flat = [instruction for instructions in lowered.values() for instruction in instructions]
    return Program(
        name=name,
        rows=sizes["batch"] * sizes["tokens"],
        inputs=tuple(inputs),
        outputs=outputs,
        per_sequence=tuple(name for name, spec in inputs.items() if not spec.per_token),
        buffers=plan_memory(flat, shapes, pinned=(*inputs, *outputs)),
        segments=lowered,
    )


def _parts_of(instruction: Instruction, buffers: Mapping[str, Buffer]) -> list[Instruction]:
    """One that would hold the device for long is repeated, for a part of its result each time."""
    if "parts" not in instruction.arguments:
        return [instruction]
    parts = -(-multiplications(instruction, buffers) // _LONGEST_PART)
    shares = ({"part": part, "parts": parts} for part in range(parts))
    return [replace(instruction, arguments=instruction.arguments | each) for each in shares]


def _cut(name: str, instructions: list[Instruction]) -> dict[str, list[Instruction]]:
    pieces: list[list[Instruction]] = []
    for instruction in instructions:
        if not pieces or instruction.on_host or instruction.op in _PAUSES:
            pieces.append([])
        pieces[-1].append(instruction)
    return {f"{name}/{index}": piece for index, piece in enumerate(pieces)}


def plan_memory(
    instructions: Sequence[Instruction], shapes: Mapping[str, Buffer], pinned: Collection[str]
) -> dict[str, Buffer]:
    """Put each tensor in the first gap that fits, so that layers reuse the same warm memory.

    A pinned tensor keeps its place for good. No instruction writes over what it reads.
    """
    last_use = {
        tensor: index
        for index, instruction in enumerate(instructions)
        for tensor in (*instruction.reads(), *instruction.outputs)
    }
    placed: dict[str, Buffer] = {}
    live: dict[str, tuple[int, int]] = {}

    def place(tensor: str) -> None:
        size, offset = round_up(shapes[tensor].nbytes, CACHE_LINE), 0
        for start, end in sorted(live.values()):
            if start - offset >= size:
                break
            offset = end
        live[tensor] = (offset, offset + size)
        placed[tensor] = replace(shapes[tensor], offset=offset)

    for tensor in pinned:
        place(tensor)
    for index, instruction in enumerate(instructions):
        for tensor in instruction.outputs:
            if tensor not in placed:
                place(tensor)
        for tensor in (*instruction.reads(), *instruction.outputs):
            if last_use[tensor] == index and tensor not in pinned:
                live.pop(tensor, None)
    return placed
