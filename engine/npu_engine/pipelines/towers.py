"""Compiles a tower's passes into programs, and runs them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from torch import Tensor

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.stack import Network


def compile_pass(network: Network, path: str, name: str, inputs: Mapping[str, Input]) -> Program:
    segment = TracedModule(network, f"tower.passes.{path}", inputs, ["features"], foreign=True)
    program = link(name, [segment], {"batch": 1, "tokens": 1}, pausable=True)
    return replace(program, rows=max(map(program.rows_of, program.instructions)))


def run_pass(
    program: LoadedProgram, inputs: Mapping[str, Tensor], rows: int | None = None
) -> Iterator[None]:
    for name, values in inputs.items():
        program.write(name, (values.float() if values.is_floating_point() else values).numpy())
    yield from program.run_in_segments(rows or program.rows)
