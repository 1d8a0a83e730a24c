"""Runs Wav2Vec2 on one window: its front end a second at a time, and then a length bucket."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, TracedModule
from npu_engine.device.arrays import Array
from npu_engine.device.program import Program
from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import GLOBAL_TABLE
from npu_engine.models.encoder import Encoder
from npu_engine.models.spec import WaveformEmbedSpec
from npu_engine.pipelines.tracing import trace_body, vectors
from npu_engine.runtime.batching import BatchItem

FRONT_FRAMES = 50
BUCKETS = 4  # Each twice the last. Only the host's convolution spends time on padding.


@dataclass(eq=False)
class Waveform(BatchItem):
    """Its length is in frames, and its result is their logits."""

    samples: Array
    mean: Array  # Of what the first convolution takes at each place, as is the covariance.
    covariance: Array

    @classmethod
    def of(cls, samples: Array, spec: WaveformEmbedSpec) -> "Waveform":
        samples = np.pad(samples, (0, max(0, spec.samples_for(1) - len(samples))))
        spans = sliding_window_view(samples, spec.kernels[0])[:: spec.strides[0]].astype(float)
        mean = spans.mean(axis=0)
        covariance = np.einsum("ti,tj->ij", spans - mean, spans - mean) / len(spans)
        frames = (len(samples) - spec.samples_for(1)) // spec.hop + 1
        return cls(frames, samples, mean.astype(np.float32), covariance.astype(np.float32))


def compile_programs(encoder: Encoder, waveform: WaveformEmbedSpec) -> list[Program]:
    spec, kernel = encoder.spec, waveform.kernels[0]
    shapes = {
        "samples": (1, 1, waveform.samples_for(FRONT_FRAMES)),
        "mean": (1, kernel),
        "covariance": (1, kernel, kernel),
    }
    front = TracedModule(
        encoder, "front", {n: Input(s, torch.float32) for n, s in shapes.items()}, ["frames"]
    )
    body = trace_body(encoder, "body", {GLOBAL_TABLE: 1})
    readout = TracedModule(encoder, "readout", {"hidden": vectors(spec.width)}, ["logits"])
    given = {"frames": vectors(waveform.channels[-1]), "real": vectors(1)}
    segments = [TracedModule(encoder, "embed", given, ["embeddings"]), body, readout]
    lengths = [spec.context >> halvings for halvings in range(BUCKETS)]
    return [
        link("front", [front], {"batch": 1, "tokens": FRONT_FRAMES}),
        *(link(f"encode_{n}", segments, {"batch": 1, "tokens": n}, pausable=True) for n in lengths),
    ]


class WaveformRunner:
    batch_rows = batch_items = 1

    def __init__(self, programs: Mapping[str, LoadedProgram], waveform: WaveformEmbedSpec) -> None:
        self._front, self._waveform = programs["front"], waveform
        buckets = [program for name, program in programs.items() if name != "front"]
        self._buckets = sorted(buckets, key=lambda program: program.rows)

    def run(self, items: Sequence[Waveform]) -> Iterator[None]:
        (item,) = items
        length, front = item.length, self._front
        program = next(bucket for bucket in self._buckets if bucket.rows >= length)
        front.write("mean", item.mean[None])
        front.write("covariance", item.covariance[None])
        span = self._waveform.samples_for(FRONT_FRAMES)
        for first in range(0, length, FRONT_FRAMES):
            samples = item.samples[first * self._waveform.hop :][:span]
            front.write("samples", np.pad(samples, (0, span - len(samples)))[None, None])
            front.run(FRONT_FRAMES)
            program.write("frames", front.read("frames")[: length - first], first)
            yield
        program.write("real", (np.arange(program.rows) < length).astype(np.float32)[:, None])
        program.write("positions", np.arange(length, dtype=np.int32))
        program.write("kv_end", np.full(length, length - 1, np.int32))
        yield from program.run_in_segments(length)
        item.result = program.read("logits")[:length].copy()
