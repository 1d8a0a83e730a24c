"""Compiles a tower's passes into programs, and runs them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, Segment
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.stack import Network


def compile_pass(network: Network, path: str, name: str, inputs: Mapping[str, Input]) -> Program:
    segment = Segment(network, f"tower.passes.{path}", inputs, ["features"], foreign=True)
    program = link(name, [segment], {"batch": 1, "tokens": 1}, pausing=True)
    return replace(program, rows=max(map(program.rows_of, program.instructions)))


def run_pass(
    program: LoadedProgram, inputs: Mapping[str, Tensor], rows: int | None = None
) -> Iterator[None]:
    for name, values in inputs.items():
        program.write(name, (values.float() if values.is_floating_point() else values).numpy())
    yield from program.run_in_segments(rows or program.rows)


def kv_dtype(float_format: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, float_format)
    return dtype


def load_processor(checkpoint: Checkpoint, *, for_audio: bool = False) -> Any:
    """Images take its Pillow path: torchvision does not import beside a CPU build of torch."""
    from transformers import AutoFeatureExtractor, AutoImageProcessor

    for name in ("preprocessor_config.json", "processor_config.json"):
        checkpoint.settings(name)  # So that an artifact keeps them.
    with checkpoint.reading("preprocessor_config.json"):
        if for_audio:
            return AutoFeatureExtractor.from_pretrained(checkpoint.folder, trust_remote_code=False)
        return AutoImageProcessor.from_pretrained(
            checkpoint.folder, backend="pil", trust_remote_code=False
        )
