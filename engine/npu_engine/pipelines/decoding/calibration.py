"""Times a decoder's real steps, and estimates any other step from those."""

import time
from collections.abc import Iterator
from itertools import islice
from statistics import median
from typing import Any

import numpy as np

from npu_engine.config import ModelConfig
from npu_engine.npu.buckets import decode_buckets
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.policy import Continue, Decision, Sample
from npu_engine.pipelines.decoding.sampler import SamplingPolicy
from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence
from npu_engine.runtime.job import Worker
from npu_engine.scheduling.scheduler import Span

_ROUNDS, _DECODE_STEPS = 5, 4
_DEPTH = 1024  # The context at which attention's cost is measured.
# What HTTP adds on the same cores, for each request and each streamed token.
_REQUEST_SECONDS, _TOKEN_SECONDS = 0.005, 0.0002


class _Endless(SamplingPolicy):
    params, seed = SamplingParams(temperature=0), 0

    def decide(self, sample: Sample) -> Decision:
        return Continue(sample.token)


class MeasuredClock:
    """A step's time is a part that depends on its rows, and one on how far back they attend."""

    request_seconds = _REQUEST_SECONDS

    def __init__(self, worker: Worker, config: ModelConfig, context: int, batch: int) -> None:
        """`batch` is the most short sequences that the worker has room for."""
        self._worker = worker
        depth = max(min(_DEPTH, context - _DECODE_STEPS - 1), 1)
        self._chunk = chunk = min(config.prefill_chunk_size, depth)
        self._batches = sorted({min(n, batch) for n in (3, 6, 12, *decode_buckets(config))})
        self._lengths = sorted({max(chunk // n, 1) for n in (16, 4, 2, 1)})
        # By turns, since a machine's speed drifts.
        rounds = [list(self._measure(depth - depth % chunk)) for _ in range(_ROUNDS)]
        self._decode_cost, self._prefill_cost, *times = map(median, zip(*rounds, strict=True))
        self._decodes, self._prefills = times[: len(self._batches)], times[len(self._batches) :]

    def step_seconds(self, spans: list[Span[Any]]) -> float:
        decoding = [end for sequence, _, end in spans if sequence.is_decoding]
        prompts = [(start, end) for sequence, start, end in spans if not sequence.is_decoding]
        seconds: float = sum(decoding) * self._decode_cost + len(decoding) * _TOKEN_SECONDS
        if not prompts:
            return seconds + float(np.interp(len(decoding), self._batches, self._decodes))
        rows = len(decoding) + sum(end - start for start, end in prompts)
        seconds += sum(start * (end - start) for start, end in prompts) * self._prefill_cost
        beyond = max(rows / self._chunk, 1)  # A mixed step may have more rows than a chunk.
        return float(seconds + beyond * np.interp(rows, self._lengths, self._prefills))

    def _measure(self, depth: int) -> Iterator[float]:
        """The two costs of one more position for a row, and then steps that have few positions."""
        chunks = depth // self._chunk
        deep = self._steps(1, depth, chunks + _DECODE_STEPS)
        decodes = [
            median(self._steps(n, 1, _DECODE_STEPS, skip=-(-n // self._chunk)))
            for n in self._batches
        ]
        prefills = [self._steps(1, length, 1)[0] for length in self._lengths]
        yield max(median(deep[chunks:]) - decodes[0], 0) / depth
        slope = np.polyfit(np.arange(chunks), deep[:chunks], 1)[0] if chunks > 2 else 0
        yield max(float(slope), 0) / self._chunk**2
        yield from (*decodes, *prefills)

    def _steps(self, sequences: int, length: int, count: int, skip: int = 0) -> list[float]:
        job = DecodeJob()
        job.sequences = [DecodeSequence([0] * length, _Endless()) for _ in range(sequences)]
        self._worker.add(job)
        seconds = list(islice(self._timed_steps(), skip, skip + count))
        self._worker.remove(job)
        return seconds

    def _timed_steps(self) -> Iterator[float]:
        while True:
            start = time.perf_counter()
            for _, part in self._worker.step(lambda: None):
                if part.error:
                    raise part.error
            yield time.perf_counter() - start
